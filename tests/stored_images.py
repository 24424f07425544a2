"""The fixed images behind the detectors in `tests/stored/`. Changing them breaks those tests."""

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images


def frames():
    """Sixteen good frames of one scene, then a good one, a scratched one and another scene."""
    china, flower = map(Image.fromarray, load_sample_images().images)
    corners = [(120 + 5 * (i % 4), 60 + 3 * i) for i in range(18)]
    *good, scratched = (china.crop((x, y, x + 300, y + 200)) for x, y in corners)
    ImageDraw.Draw(scratched).line((270, 10, 298, 45), fill="black", width=5)
    return [*good, scratched, flower]


def as_twelve_bits(image):
    return np.asarray(image.convert("L")).astype(np.uint16) * 8 + 1000


def as_large_jpeg(image, folder):
    """Large enough to be decoded at a reduced size."""
    image.resize((1920, 1280), Image.Resampling.BICUBIC).save(folder / "large.jpg", quality=90)
    return folder / "large.jpg"
