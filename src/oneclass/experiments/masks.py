"""Heat maps against ground-truth masks."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy import ndimage

from oneclass.errors import OneClassError
from oneclass.images.masks import read_mask
from oneclass.images.sources import Source
from oneclass.metrics import PixelCounts

Masks = Source | Sequence[Source] | None  # of one image; its defects are their union
_MOST_PIXELS = 2**23  # above MVTec AD 2's largest; a larger mask is reduced


def pixel_metrics(heatmaps: Iterable[np.ndarray], masks: Sequence[Masks]) -> dict[str, float]:
    """Compute `pixel_auroc`, `pixel_ap`, `pixel_f1_max` and `aupro` over all pixels of all images.

    Each heat map covers its whole image, and is enlarged to the size of its mask. An image without
    a mask has no defect, and is taken to be of the masks' most common size.
    """
    maps = [np.asarray(heatmap, np.float32) for heatmap in heatmaps]
    own = [[mask] if isinstance(mask, Source) else mask or [] for mask in masks]
    pairs = list(zip(maps, own, strict=True))
    counts = PixelCounts(lowest=min(float(heatmap.min()) for heatmap in maps))
    shapes: Counter[tuple[int, ...]] = Counter()
    for heatmap, sources in pairs:
        if sources:
            defects = _reduced(union_of(sources))
            shapes[defects.shape] += 1
            regions, _ = ndimage.label(defects, structure=np.ones((3, 3)))
            counts.add(_enlarged(heatmap, defects.shape), regions)
    if not counts.regions:
        example = "".join([f", such as {sources[0].name}" for sources in own if sources][:1])
        raise OneClassError(
            f"Every mask is blank{example}. Paint the defects white on black, or take the masks "
            "away to go without pixel metrics."
        )
    ((usual, _),) = shapes.most_common(1)
    for heatmap, sources in pairs:
        if not sources:
            counts.add(_enlarged(heatmap, usual), np.zeros(usual, np.int32))
    return counts.summarise()


def union_of(sources: Sequence[Source]) -> np.ndarray:
    """Read the masks of one image as one."""
    union = read_mask(sources[0])
    for source in sources[1:]:
        if (mask := read_mask(source)).shape != union.shape:
            raise OneClassError(
                f"{source.name} and {sources[0].name} are masks of one image but differ in size. "
                "Save both at the image's size."
            )
        union = union | mask
    return union


def _reduced(mask: np.ndarray) -> np.ndarray:
    """Shrink a huge mask. A block with any defect in it stays one, so that no speck is lost."""
    if (step := math.ceil(math.sqrt(mask.size / _MOST_PIXELS))) > 1:
        for axis in (0, 1):
            mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], step), axis)
    return mask


def _enlarged(heatmap: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    cells = torch.tensor(heatmap)[None, None]
    return torch.nn.functional.interpolate(cells, shape, mode="bilinear")[0, 0].numpy()
