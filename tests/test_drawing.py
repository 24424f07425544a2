"""The defects that the default method draws on good images."""

import numpy as np
import pytest

from oneclass import backbones
from oneclass.detector import drawing
from oneclass.features import Extractor
from oneclass.images.sources import ArrayImage


@pytest.mark.parametrize("kind", drawing.KINDS)
@pytest.mark.parametrize("channels", [1, 3])
def test_defects_are_small_repeatable_and_on_the_object(kind, channels):
    image = np.full((448, 448, channels), 90, np.uint8)
    image[:224, :224] = np.random.default_rng(0).integers(0, 256, (224, 224, channels))
    source, before = ArrayImage("part", image), image.copy()
    extractor = Extractor.suited_to([source], backbones.pixels(448))
    first, again, other = (
        drawing.with_defects(source, extractor, kind, np.random.default_rng(seed)).array
        for seed in (0, 0, 1)
    )
    assert np.array_equal(image, before)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    changed = (first != image).any(2)
    assert 0.001 < changed.mean() < 0.05
    assert not changed[260:].any() and not changed[:, 260:].any()
