"""The default detector's false-alarm rate over many splits, and what hidden defects cost it.

    python -m benchmarks.detector_quality SET_DIR...

Each set is laid out as MVTec's are. Features come from the cache, so each image is computed once.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import measure
from oneclass import Detector, config
from oneclass.features.cache import FeatureCache
from oneclass.images.sources import as_sources
from oneclass.methods import inference

SPLITS, SIZES, DRAWS = 20, (19, 59), 5


def scores(detector, images):
    options = config.Options.of(config.compose("auto", None, {}))
    cache = FeatureCache(options.cache_dir, options.cache_max_gb)
    found = cache.get(detector.extractor, images, detector.model.reads)
    return inference.evaluate(detector.model, found.features)["score"].numpy()


def shuffled(images, seed):
    return [images[i] for i in np.random.default_rng(seed).permutation(len(images))]


def false_alarms(good, size):
    rates = []
    for seed in range(SPLITS):
        images = shuffled(good, seed)
        detector = Detector.fit(images[:size], settings={"seed": seed})
        rates.append(np.mean(scores(detector, images[size : size + 50]) > detector.threshold))
    return f"{np.mean(rates):.1%} ± {np.std(rates, ddof=1) / SPLITS**0.5:.1%}"


def with_hidden_defects(train, good, defective):
    """The defects that go into training are left out of both test sets."""
    count, clean, pairs, listed = len(train) // 20, Detector.fit(train), [], []
    unspoilt = dict(zip(good + defective, scores(clean, good + defective), strict=True))
    for seed in range(DRAWS):
        order = shuffled(defective, seed)
        hidden, test = order[:count], good + order[count:]
        spoilt = Detector.fit(shuffled(train, seed)[count:] + hidden)
        labels = np.arange(len(test)) >= len(good)
        pairs.append(
            [roc_auc_score(labels, s) for s in ([unspoilt[t] for t in test], scores(spoilt, test))]
        )
        top = {name for name, _ in spoilt.least_typical[:count]}
        listed.append(np.mean([image.name in top for image in hidden]))
    before, after = np.array(pairs).T
    return (
        f"{before.mean():.3f} → {after.mean():.3f}",
        f"{(before - after).max():.3f}",
        f"{np.mean(listed):.0%}",
    )


def main(*sets):
    rows = []
    for folder in map(Path, sets):
        train, good = (list(as_sources(folder / part)) for part in ("train/good", "test/good"))
        defective = list(
            as_sources(p for p in sorted((folder / "test").iterdir()) if p.name != "good")
        )
        alarms = [false_alarms(train + good, size) for size in SIZES]
        rows.append([folder.name, *alarms, *with_hidden_defects(train, good, defective)])
    header = [f"false alarms, {size} images" for size in SIZES]
    measure.show(
        ["", *header, "AUROC, clean → 5% defective", "worst fall", "defects in the top 5%"], rows
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
