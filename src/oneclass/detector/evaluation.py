"""How a detector does on images that are known to be good or bad."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from oneclass.detector.calibration import Calibration
from oneclass.detector.provenance import short_hash
from oneclass.detector.verdict import Outcome, Verdict
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.images.sources import FileImage, Source, VideoFrame
from oneclass.runtime import progress

_WORST = 12
_OTHER_RATES = 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3
_OTHER_RECALLS = 0.5, 0.8, 0.9, 0.95, 1.0
_IN_A_FILE = FileImage, VideoFrame

Inspect = Callable[[Iterable[Source]], Iterator[Outcome]]


@dataclass(frozen=True)
class Share:
    """A count out of a total."""

    count: int
    total: int

    @property
    def interval(self) -> list[float]:
        """The exact (Clopper-Pearson) 95% interval of the true share."""
        from scipy.stats import binomtest

        return list(map(float, binomtest(self.count, self.total).proportion_ci()))

    def __str__(self) -> str:
        low, high = self.interval
        share = self.count / self.total
        return f"{self.count} of {self.total} ({share:.0%}; 95% interval {low:.0%} to {high:.0%})"


@dataclass(frozen=True)
class Alternative:
    """What another threshold would give on the same images."""

    threshold: float
    false_alarm_rate: float  # as the detector would state it
    caught: int
    false_alarms: int


@dataclass
class Scored:
    """The outcomes of the good images, or of the bad ones."""

    sources: list[Source] = field(default_factory=list)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    flagged: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    mistakes: list[Verdict] = field(default_factory=list)  # only the worst, to bound the memory
    unreadable: list[UnreadableImage] = field(default_factory=list)

    @classmethod
    def of(cls, sources: Sequence[Source], inspect: Inspect, bad: bool) -> "Scored":
        """Score images of one kind, of which at least one must be readable."""
        kind, found, scores, flagged = "bad" if bad else "good", cls(), [], []
        with progress.bar(f"Scoring {kind} images", len(sources)) as bar:
            for outcome in inspect(sources):
                bar.update()
                if isinstance(outcome, UnreadableImage):
                    found.unreadable.append(UnreadableImage(outcome.name, outcome.reason))
                    continue
                found.sources.append(outcome.source)
                scores.append(outcome.score)
                flagged.append(outcome.anomalous)
                if outcome.anomalous != bad:
                    mistakes = [*found.mistakes, outcome]
                    mistakes.sort(key=lambda verdict: verdict.score, reverse=not bad)
                    found.mistakes = mistakes[:_WORST]
        if not scores:
            example = f" ({found.unreadable[0]})" if found.unreadable else ""
            raise OneClassError(f"There are no readable {kind} images{example}. Give some.")
        return replace(found, scores=np.array(scores), flagged=np.array(flagged))


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A detector's verdicts on good and bad images. Unreadable images are in no count."""

    calibration: Calibration
    good_images: Scored
    bad_images: Scored
    in_training_set: list[str] | None  # None if the detector doesn't know its training images
    listed_twice: int  # files among both the good and the bad, which count as good

    @property
    def good(self) -> int:
        return len(self.good_images.scores)

    @property
    def bad(self) -> int:
        return len(self.bad_images.scores)

    @property
    def caught(self) -> int:
        return int(self.bad_images.flagged.sum())

    @property
    def false_alarms(self) -> int:
        return int(self.good_images.flagged.sum())

    @property
    def unreadable(self) -> list[UnreadableImage]:
        return [*self.good_images.unreadable, *self.bad_images.unreadable]

    @property
    def auroc(self) -> float:
        from oneclass import metrics

        scores = torch.from_numpy(np.r_[self.good_images.scores, self.bad_images.scores])
        return metrics.auroc(scores, (torch.arange(len(scores)) >= self.good).long())

    @property
    def defects(self) -> dict[str, Share]:
        """The bad images caught in each folder."""
        folders = [_folder(source) for source in self.bad_images.sources]
        common = os.path.commonpath(set(folders) - {""} or {""})
        names = np.array([f[len(common) :].lstrip(os.sep) or os.path.basename(f) for f in folders])
        flagged = {str(name): self.bad_images.flagged[names == name] for name in np.unique(names)}
        return {name: Share(int(each.sum()), len(each)) for name, each in flagged.items()}

    @property
    def alternatives(self) -> list[Alternative]:
        """The present threshold, and those for usual rates and recalls, highest first."""
        good, bad = self.good_images.scores, self.bad_images.scores
        others = [self.calibration.at_rate(rate) for rate in _OTHER_RATES]
        for recall in _OTHER_RECALLS:
            try:
                others.append(self.calibration.at_recall(recall, bad))
            except OneClassError:  # out of these images' reach
                continue
        rates = {o.threshold: o.at_value(o.threshold).false_alarm_rate for o in others}
        rates[self.calibration.threshold] = self.calibration.false_alarm_rate
        return [
            Alternative(
                threshold, rate, int((bad > threshold).sum()), int((good > threshold).sum())
            )
            for threshold, rate in sorted(rates.items(), reverse=True)
        ]

    def as_dict(self) -> dict[str, Any]:
        """The figures, as JSON can hold them."""
        return {
            "auroc": self.auroc,
            "caught": self.caught,
            "bad": self.bad,
            "false_alarms": self.false_alarms,
            "good": self.good,
            "caught_interval": Share(self.caught, self.bad).interval,
            "false_alarms_interval": Share(self.false_alarms, self.good).interval,
            "threshold": self.calibration.threshold,
            "false_alarm_rate": self.calibration.false_alarm_rate,
            "defects": {
                name: {"caught": share.count, "bad": share.total, "interval": share.interval}
                for name, share in self.defects.items()
            },
            "thresholds": list(map(asdict, self.alternatives)),
            "in_training_set": self.in_training_set,
            "unreadable": {error.name: error.reason for error in self.unreadable},
        }

    def __repr__(self) -> str:
        return (
            f"<Caught {self.caught} of {self.bad} bad images, with {self.false_alarms} false "
            f"alarms among {self.good} good ones. AUROC {self.auroc:.4f}.>"
        )


def evaluate(
    inspect: Inspect,
    calibration: Calibration,
    training_hashes: Iterable[str] | None,
    good: Sequence[Source],
    bad: Sequence[Source],
) -> Evaluation:
    """Score both kinds. The bad folder may hold the good one, as MVTec's `test` does."""
    good_paths = {os.path.realpath(s.path) for s in good if isinstance(s, _IN_A_FILE)}
    only_bad = [
        s for s in bad if not (isinstance(s, _IN_A_FILE) and os.path.realpath(s.path) in good_paths)
    ]
    if bad and not only_bad:
        raise OneClassError("Every bad image is also among the good ones. Check the paths.")
    if not (good and bad):
        raise OneClassError(f"There are no {'bad' if good else 'good'} images. Give some.")
    scored = Scored.of(good, inspect, bad=False), Scored.of(only_bad, inspect, bad=True)
    seen = None
    if training_hashes is not None:
        hashes = set(training_hashes)
        seen = [s.name for kind in scored for s in kind.sources if short_hash(s) in hashes]
    return Evaluation(calibration, *scored, seen, len(bad) - len(only_bad))


def _folder(source: Source) -> str:
    return os.path.dirname(os.path.abspath(source.path)) if isinstance(source, _IN_A_FILE) else ""
