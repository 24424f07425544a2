"""The default detector's threshold on training folders as people collect them.

    python -m benchmarks.detector_quality SET_DIR OTHER_SET_DIR [DRAWS]
    python -m benchmarks.detector_quality --clean SET_DIR...

Each set is laid out as MVTec's are. The first form spoils folders of the first set's good images,
and sets each beside the same folder unspoilt. The second counts what clean folders lose.
"""

import sys
from dataclasses import dataclass

import numpy as np
from PIL import Image

from benchmarks import measure, sets
from oneclass import Detector
from oneclass.images.sources import as_sources
from oneclass.runtime import process


def pixels(image):
    return np.asarray(Image.open(image.path).convert("RGB"))


def frames(image, count, moving):
    """Frames of a video, with a sensor's noise. The same image always gives the same ones."""
    noise, still = np.random.default_rng(int(image.digest[:8], 16)), pixels(image)
    shifted = (np.roll(still, index * moving, axis=1) for index in range(count))
    return [(x + noise.normal(0, 1.5, x.shape)).clip(0, 255).astype(np.uint8) for x in shifted]


@dataclass
class Folder:
    parts: list  # the product's own good images: the clean folder
    added: list = ()
    labels: list | None = None
    new: list | None = None  # good images to test on, if not the product's own
    instead: list | None = None  # of the parts


def folders(good, other, bad):
    """Make each kind of folder. The first 60 good images and 3 bad ones are never tested on."""
    mixed = [*good[60:], *other[60:]]
    yield "30 good images", Folder(good[:30])
    yield "and one of another product", Folder(good[:30], other[:1])
    yield "and a black frame", Folder(good[:30], [0 * pixels(good[0])])
    yield "and a defective one", Folder(good[:30], bad[:1])
    yield "and four of another product", Folder(good[:30], other[:4])
    yield "60 and three defective ones", Folder(good[:60], bad[:3])
    yield "10 among 30 of another product", Folder(good[:10], other[:30], new=mixed)
    labels = ["own"] * 10 + ["other"] * 30
    yield "the same with classes", Folder(good[:10], other[:30], labels, mixed)
    yield "20 and their mirror images", Folder(good[:20], [pixels(x)[:, ::-1] for x in good[:20]])
    yield "20 and their quarter turns", Folder(good[:20], [np.rot90(pixels(x)) for x in good[:20]])
    for parts, count, moving in ((20, 4, 1), (8, 12, 0)):
        video = [frame for x in good[:parts] for frame in frames(x, count, moving)]
        new = [frames(x, 1, 0)[0] for x in good[60:]]
        yield f"{parts} parts, {count} frames each", Folder(good[:parts], new=new, instead=video)


def flagged(detector, images):
    return np.mean(sets.details(detector, list(as_sources(images)))["score"] > detector.threshold)


def spoilt(own, other, draws=10):
    own, other, found = sets.Set.at(own), sets.Set.at(other), {}
    for seed in range(int(draws)):
        good, others = (sets.shuffled((s.train + s.spare)[:100], seed) for s in (own, other))
        bad, clean = sets.shuffled(own.bad, seed), {}
        for name, folder in folders(good, others, bad):
            if (size := len(folder.parts)) not in clean:
                clean[size] = flagged(Detector.fit(folder.parts), bad[3:])
            images = [*(folder.instead or folder.parts), *folder.added]
            detector = Detector.fit(images, folder.labels)
            alarms, caught = flagged(detector, folder.new or good[60:]), flagged(detector, bad[3:])
            found.setdefault(name, []).append(
                [detector.false_alarm_rate, alarms, caught, clean[size]]
            )
    rows = []
    for name, figures in found.items():
        stated, alarms, caught, clean = np.array(figures).T
        shares = (
            stated.mean(),
            alarms.mean(),
            alarms.max(),
            clean.mean(),
            caught.mean(),
            caught.min(),
        )
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    header = ["stated", "false alarms", "worst draw", "caught if clean", "caught", "worst draw"]
    measure.show([own.name, *header], rows)


def clean(*folders):
    rows = []
    for data in map(sets.Set.at, folders):
        detector = Detector.fit(images := data.train + data.spare)
        counts = len(images), len(detector.set_aside), len(detector.calibration.scores)
        rows.append([data.name, *counts])
    measure.show(["", "good images", "set aside", "counted, with copies as one"], rows)


if __name__ == "__main__":
    process.prepare()
    clean(*sys.argv[2:]) if sys.argv[1] == "--clean" else spoilt(*sys.argv[1:])
