"""The text and the page of `oneclass evaluate`."""

from decimal import ROUND_CEILING, Context
from pathlib import Path

from oneclass.detector import Detector, Evaluation
from oneclass.detector.evaluation import Share
from oneclass.reporting import pages
from oneclass.reporting.cards import cards
from oneclass.reporting.histogram import Histogram
from oneclass.reporting.tables import Table
from oneclass.runtime import files

# A threshold is often a good image's very score, which a figure that is rounded down would flag.
_ROUNDED_UP = Context(prec=6, rounding=ROUND_CEILING)


def headlines(evaluation: Evaluation) -> dict[str, str]:
    """The main figures by name."""
    return {
        "Caught": str(Share(evaluation.caught, evaluation.bad)),
        "False alarms": str(Share(evaluation.false_alarms, evaluation.good)),
        "AUROC": f"{evaluation.auroc:.4f}",
    }


def cautions(evaluation: Evaluation) -> list[str]:
    """What the reader must know to trust the figures."""
    said = []
    if (seen := evaluation.in_training_set) is None:
        said.append("This detector keeps no hashes of its images, so it can't know them again.")
    elif seen:
        said.append(
            f"{len(seen)} image(s) were in the training set, such as {seen[0]}. They score too "
            "low, so these figures won't hold for new images. Leave them out."
        )
    if evaluation.auroc < 0.5:
        said.append("The bad images score lower than the good ones. Are the two swapped?")
    if evaluation.listed_twice:
        said.append(f"{evaluation.listed_twice} file(s) are both good and bad, and count as good.")
    return said + [f"Not counted: {error}" for error in evaluation.unreadable]


def tables(evaluation: Evaluation) -> dict[str, Table]:
    """The tables by title."""
    thresholds = [
        [
            f"{float(_ROUNDED_UP.create_decimal(repr(other.threshold))):.6g}",
            f"{other.false_alarm_rate:.1%}",
            f"{other.caught} of {evaluation.bad}",
            f"{other.false_alarms} of {evaluation.good}",
            "now" if other.threshold == evaluation.calibration.threshold else "",
        ]
        for other in evaluation.alternatives
    ]
    header = ["threshold", "stated rate", "caught", "false alarms", ""]
    note = "To set one: oneclass threshold DETECTOR --value THRESHOLD -o NEW"
    found = {"Other thresholds": Table(header, thresholds, [note])}
    if defects := [[name, str(share)] for name, share in evaluation.defects.items() if name]:
        found = {"By folder": Table(["folder", "caught"], defects)} | found
    return found


def write_page(path: Path, evaluation: Evaluation, detector: Detector) -> list[str]:
    """Write the page, and return a message for each picture that it lacks."""
    good, bad = evaluation.good_images, evaluation.bad_images
    histogram = Histogram(evaluation.calibration)
    histogram.add("good", good.scores)
    histogram.add("bad", bad.scores)
    misses, false_alarms = cards(bad.mistakes, detector), cards(good.mistakes, detector)
    page = pages.render(
        "evaluation.html",
        detector=detector,
        evaluation=evaluation,
        headlines=headlines(evaluation),
        cautions=cautions(evaluation),
        tables=tables(evaluation),
        chart=histogram.chart(),
        misses=misses,
        false_alarms=false_alarms,
    )
    files.write_text(path, page)
    return [card.failure for card in misses + false_alarms if card.failure]
