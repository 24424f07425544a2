"""Sets in MVTec's layout, and scoring them through the feature cache."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oneclass.features.cache import FeatureCache
from oneclass.images.sources import FileImage, as_sources
from oneclass.methods import inference


@dataclass(eq=False)
class Set:
    name: str
    train: list
    spare: list
    good: list
    bad: list
    masks: dict  # by bad image

    @classmethod
    def at(cls, folder):
        folder = Path(folder)

        def images(*parts):
            return list(as_sources(part for part in parts if any(part.glob("*"))))

        bad = images(*(p for p in sorted((folder / "test").iterdir()) if p.name != "good"))
        masks = {}
        for image in bad:
            path = Path(image.path)
            mask = folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
            if mask.exists():
                masks[image] = FileImage(mask.name, str(mask))
        good = (images(folder / part / "good") for part in ("train", "spare", "test"))
        return cls(folder.name, *good, bad, masks)


def details(detector, images):
    """As `detector.inspect` computes them, but each image goes through the backbone only once."""
    found = FeatureCache(None, max_gb=50).get(detector.extractor, images, detector.model.reads)
    return {k: v.numpy() for k, v in inference.evaluate(detector.model, found.features).items()}


def shuffled(images, seed):
    return [images[i] for i in np.random.default_rng(seed).permutation(len(images))]
