"""Seeded pictures of parts, and the settings that fit on them quickly."""

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from oneclass import Detector

SIDE = 84
_PHOTOS = dict(zip(("temple", "flower"), load_sample_images().images, strict=True))


def fit(images, *labels, size=56, settings=None, **options):
    """The default method and backbone, on few patches."""
    settings = {"backbone.image_size": size, "precision": "float32"} | (settings or {})
    return Detector.fit(images, *labels, settings=settings, **options)


def _exposed(image, rng):
    """Add a camera's noise, and a lamp's flicker."""
    values = np.asarray(image) * rng.uniform(0.96, 1.04)
    return (values + rng.normal(0, 2, values.shape)).clip(0, 255).astype(np.uint8)


def frames(scene, count, seed=0):
    """Frames of the "temple" or the "flower", from a camera that shakes."""
    rng, photo = np.random.default_rng(seed), Image.fromarray(_PHOTOS[scene])
    steps = np.c_[divmod(rng.permutation(36)[:count], 6)]  # apart, or two would be copies
    corners = np.array([190, 100]) + (3 * steps + rng.uniform(0, 1, (count, 2)))
    crops = (photo.resize((SIDE, SIDE), box=(x, y, x + 252, y + 252)) for x, y in corners)
    return [_exposed(crop, rng) for crop in crops]


def marked(frame, box=(54, 10, 72, 28), colour=(0, 60, 255)):
    image = Image.fromarray(frame)
    ImageDraw.Draw(image).ellipse(box, fill=colour)
    return np.asarray(image)


def strip(seed, spot_at=None):
    """A line-scan image of cloth, 16 times as long as it is wide, with a spot of five pixels."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:56, :896] + rng.uniform(0, 8, (2, 1, 1))
    cloth = 150 + 12 * np.sin(x * np.pi / 4) * np.sin(y * np.pi / 4)
    if spot_at is not None:
        cloth[25:30, spot_at : spot_at + 5] = 50
    return _exposed(cloth, rng)


CHIPS = [(14, 14), (70, 14), (42, 42), (14, 70), (70, 70)]


def board(seed, missing=None):
    """A circuit board with five equal chips. Without one, it shows only familiar things."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (112, 112), (20, 110, 60))
    draw = ImageDraw.Draw(image)
    for index, corner in enumerate(CHIPS):
        x, y = corner + rng.integers(-1, 2, 2)
        if index != missing:
            draw.rectangle((x, y, x + 24, y + 20), fill=(30, 30, 35), outline="silver", width=2)
    return _exposed(image, rng)
