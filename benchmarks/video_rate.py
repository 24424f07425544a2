"""Whether the false-alarm rate holds when a detector is fitted on a video.

python -m benchmarks.video_rate GOOD_DIR... [--draws 3] [--image-size 224]

It films 24 of each folder's parts in four ways, fits on the film, and scores a film of other parts.
"""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks import measure
from oneclass import Detector
from oneclass.images.sources import as_sources

PARTS, NEW_PARTS, FRAMES_EACH = 24, 60, 4


def standing(parts, rng):
    return [part for part in parts for _ in range(FRAMES_EACH)]


def shaking(parts, rng):
    reach = len(parts[0]) // 35
    return [np.roll(x, rng.integers(-reach, reach + 1, 2), (0, 1)) for x in standing(parts, rng)]


def turning(parts, rng):
    angles = rng.uniform(-30, 0, (len(parts), 1)) + 6 * np.arange(FRAMES_EACH)
    return [
        np.asarray(Image.fromarray(x).rotate(angle, Image.BICUBIC, fillcolor=tuple(x[0, 0])))
        for x, angle in zip(standing(parts, rng), angles.ravel(), strict=True)
    ]


def sliding(parts, rng):
    belt, side = np.concatenate(parts, 1), len(parts[0])
    lefts = np.arange(0, belt.shape[1] - side, 1.07 * side / FRAMES_EACH).astype(int)
    return [belt[:, left : left + side] for left in lefts]


def film(path, frames, rng):
    """Write H.264, with a sensor's noise and a lamp's flicker."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, options={"crf": "18", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            seen = frame * rng.uniform(0.98, 1.02) + rng.normal(0, 2, frame.shape)
            picture = av.VideoFrame.from_ndarray(seen.clip(0, 255).astype(np.uint8), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def trial(parts, motion, seed, image_size, scratch):
    """Return how many frames set the threshold, the rate stated, and the share flagged."""
    rng = np.random.default_rng(seed)
    parts = rng.permutation(parts)
    video = film(scratch / "good.mp4", motion(parts[:PARTS], rng), rng)
    detector = Detector.fit(video, settings={"backbone.image_size": image_size})
    new = list(as_sources(film(scratch / "new.mp4", motion(parts[PARTS:], rng), rng)))
    sample = np.sort(rng.permutation(len(new))[:NEW_PARTS])
    flagged = detector.predict([new[index] for index in sample])
    return len(detector.calibration.scores), detector.false_alarm_rate, flagged.mean()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=224)
    options = parser.parse_args()
    side, rows = 2 * options.image_size, []
    products = [
        [np.asarray(Image.open(path).convert("RGB").resize((side, side))) for path in paths]
        for paths in (sorted(folder.iterdir())[: PARTS + NEW_PARTS] for folder in options.folders)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for motion in (standing, shaking, turning, sliding):
            found = [
                trial(parts, motion, seed, options.image_size, Path(scratch))
                for parts in products
                for seed in range(options.draws)
            ]
            count, stated, flagged = np.mean(found, 0)
            rows.append([motion.__name__, f"{count:.0f}", f"{stated:.1%}", f"{flagged:.1%}"])
    measure.show([f"{PARTS} parts", "count as", "stated", "flagged"], rows)


if __name__ == "__main__":
    main()
