"""Draw defects on good images, to show a model how they differ from harmless rarities."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image

from oneclass.backbones import saliency
from oneclass.backbones.view import PATCH
from oneclass.errors import UnreadableImage
from oneclass.features import Extractor
from oneclass.images.sources import ArrayImage, Source

_PER_IMAGE = 8
_REACH = 35  # pixels from its centre that a defect may cover
_APART = 4  # patches between two defects

Random = np.random.Generator


def _size(random: Random, least: float, most: float) -> float:
    return least * (most / least) ** random.random()


def _ripples(random: Random, across: int) -> np.ndarray:
    """Make smooth noise over a defect's window."""
    coarse = Image.fromarray(random.standard_normal((across, across), np.float32))
    return np.asarray(coarse.resize((2 * _REACH, 2 * _REACH), Image.Resampling.BICUBIC))


def _axes(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Give each pixel of the window its place along and across a random direction."""
    y, x = np.mgrid[-_REACH:_REACH, -_REACH:_REACH]
    turned = (x + 1j * y) * np.exp(2j * math.pi * random.random())
    return turned.real, turned.imag


def _line(random: Random) -> np.ndarray:
    along, across = _axes(random)
    across = across + 1.5 * _ripples(random, 8) + random.uniform(-0.02, 0.02) * along**2
    width = _size(random, 0.5, 2) * (1 + 0.4 * _ripples(random, 10))
    return (width + 0.5 - abs(across)).clip(0, 1) * (_size(random, 8, 33) - abs(along)).clip(0, 1)


def _blob(random: Random, radius: float) -> np.ndarray:
    (along, across), stretch = _axes(random), _size(random, 1, 2)
    edge = radius * (1 + 0.25 * _ripples(random, 14))
    return (edge + 0.5 - np.hypot(along / stretch, across * stretch)).clip(0, 1)


def _shaded(window: np.ndarray, shape: np.ndarray, random: Random) -> np.ndarray:
    """Darken the shape or, mostly on a dark ground, brighten it."""
    darker = random.random() < 0.25 + 0.8 * window[_REACH, _REACH].mean()
    strength = random.uniform(0.3, 0.9) * (1 + 0.25 * _ripples(random, 30)) * shape
    return window + strength[..., None] * (-window if darker else 0.6 * (1 - window))


def _scratch(window: np.ndarray, random: Random) -> np.ndarray:
    return _shaded(window, _line(random), random)


def _spot(window: np.ndarray, random: Random) -> np.ndarray:
    return _shaded(window, _blob(random, _size(random, 2, 9)), random)


def _graft(window: np.ndarray, random: Random) -> np.ndarray:
    """Fill a blob with what lies beside it, which makes nicks, burrs and breaks in a pattern."""
    shift = _size(random, 4, 25) * np.exp(2j * math.pi * random.random())
    beside = np.roll(window, (round(shift.imag), round(shift.real)), (0, 1))
    return window + _blob(random, _size(random, 4, 14))[..., None] * (beside - window)


Kind = Callable[[np.ndarray, Random], np.ndarray]
KINDS: Sequence[Kind] = (_scratch, _spot, _graft)


def _places(pixels: np.ndarray, random: Random) -> list[np.ndarray]:
    """Choose pixels that lie apart, and rather where there is something to see."""
    contrast = saliency.contrast(torch.from_numpy(pixels).permute(2, 0, 1)[None], PATCH)[0].numpy()
    lots = (contrast + 1e-3) / random.exponential(size=contrast.shape)
    places: list[np.ndarray] = []
    while len(places) < _PER_IMAGE and lots.any():
        cell = np.array(np.unravel_index(lots.argmax(), lots.shape))
        lots[*(slice(max(i - _APART + 1, 0), i + _APART) for i in cell)] = 0
        places.append(PATCH * cell + random.integers(PATCH, size=2))
    return places


def with_defects(source: Source, extractor: Extractor, kind: Kind, random: Random) -> Source:
    """Make a copy of an image, as the backbone sees it, with several defects of one kind."""
    decoded = extractor.pixels(source)
    if isinstance(decoded, UnreadableImage):
        raise decoded
    pixels, margin = decoded.pixels / np.float32(255), (_REACH, _REACH)
    canvas = np.pad(pixels, (margin, margin, (0, 0)), "symmetric")
    whole_patches = pixels[: len(pixels) // PATCH * PATCH, : pixels.shape[1] // PATCH * PATCH]
    for y, x in _places(whole_patches, random):
        window = canvas[y : y + 2 * _REACH, x : x + 2 * _REACH]
        window[:] = kind(window, random).clip(0, 1)
    drawn = canvas[_REACH:-_REACH, _REACH:-_REACH]
    return ArrayImage(source.name, (255 * drawn).round().astype(np.uint8))


def drawn(images: Sequence[Source], extractor: Extractor, kind: Kind, count: int) -> list[Source]:
    """Draw on so many images. Most stay the same as a folder grows, and so are in the cache."""
    number = KINDS.index(kind)
    lots = np.random.default_rng(number).random(max(len(images), count))
    return [
        with_defects(images[i % len(images)], extractor, kind, np.random.default_rng([number, i]))
        for i in lots.argsort()[:count].tolist()
    ]
