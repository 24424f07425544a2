"""How soon the drift check notices a change, and how often it speaks without one.

    python -m benchmarks.drift SET_DIR...

Each set is laid out as MVTec's are. The default detector is fitted on its first 100 training
images, and streams are drawn from the other good ones. Scores come through the feature cache.
A changed frame keeps its original's score and product, so only its pixels can give it away.
"""

import sys

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks import measure, sets
from oneclass import Detector
from oneclass.detector.drift import WINDOW
from oneclass.detector.pipeline import product_of
from oneclass.features.cache import FeatureCache
from oneclass.images import decoding
from oneclass.images.sources import as_sources
from oneclass.methods import inference
from oneclass.runtime import process

FRAMES, TRIALS, CHANGED_IMAGES, BAD_IMAGES = 5000, 20, 40, 50


def shifted(image):
    """Move the image right by a twentieth of its width, repeating its left edge."""
    columns = (np.arange(image.width) - image.width // 20).clip(0)
    return Image.fromarray(np.asarray(image)[:, columns])


CHANGES = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "shifted": shifted,
}


def observed(detector, images):
    """List what the check is told of each image: its appearance, product and score."""
    outputs = {*detector.model.reads, "appearance"}
    found = FeatureCache(None, max_gb=50).get(detector.extractor, images, outputs).features
    scores = inference.evaluate(detector.model, found)["score"].tolist()
    products = product_of(detector.model, found["embedding"]).tolist()
    return list(zip(found["appearance"].numpy(), products, scores, strict=True))


def changed(detector, images, frames):
    """Give the frames again for each kind of change."""
    found = {kind: [] for kind in CHANGES}
    for image, (_, product, score) in zip(images, frames, strict=True):
        picture = decoding.picture(image, detector.extractor.levels)
        sources = as_sources([change(picture) for change in CHANGES.values()])
        rows = detector.extractor.features(sources, ["appearance"])
        for kind, row in zip(CHANGES, rows, strict=True):
            found[kind].append((row["appearance"], product, score))
    return found


def notices(detector, stream):
    """List each notice's frame number and kinds."""
    detector.drift.reset()
    said = (detector.drift.observe(*frame) for frame in stream)
    return [(number, notice.kinds) for number, notice in enumerate(said, 1) if notice]


def drawn(frames, count, rng):
    return [frames[index] for index in rng.integers(len(frames), size=count)]


def delay(detector, good, moved, kind, rng):
    """Say in how many trials the change is named within a window, and after how many frames."""
    delays = []
    for _ in range(TRIALS):
        said = notices(detector, drawn(good, WINDOW, rng) + drawn(moved, WINDOW, rng))
        delays += [n - WINDOW for n, kinds in said if kind in kinds and n > WINDOW][:1]
    return f"{len(delays)}/{TRIALS}" + (f", by {max(delays)}" if delays else "")


def row(folder):
    data, rng = sets.Set.at(folder), np.random.default_rng(0)
    detector, images = Detector.fit(data.train[:100]), data.train[100:] + data.spare + data.good
    good = observed(detector, images)
    bad = observed(detector, sets.shuffled(data.bad, 0)[:BAD_IMAGES])
    some = rng.permutation(len(images))[:CHANGED_IMAGES]
    moved = changed(detector, [images[i] for i in some], [good[i] for i in some])
    mixed = sets.shuffled(drawn(good, FRAMES * 9 // 10, rng) + drawn(bad, FRAMES // 10, rng), 0)
    return [
        data.name,
        len(good),
        *(len(notices(detector, stream)) for stream in (drawn(good, FRAMES, rng), mixed, good)),
        *(delay(detector, good, moved[kind], kind, rng) for kind in CHANGES),
    ]


if __name__ == "__main__":
    process.prepare()
    counts = f"notices in {FRAMES} unchanged", "with 10% defects", "in the files' order"
    measure.show(["", "good images", *counts, *CHANGES], list(map(row, sys.argv[1:])))
