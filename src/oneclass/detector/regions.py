"""Where in an anomalous image the defects are, from its heat map."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

MOST_REGIONS = 20
_GRID = 256  # coarser heat maps are enlarged to about this, so that outlines are smooth
_TOUCHING = np.ones((3, 3))

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Region:
    """One connected hot area, in pixels of the upright original."""

    box: tuple[int, int, int, int]  # left, top, right, bottom; the last two are exclusive
    area: int
    score: float  # the heat map's peak in it


def find(
    heatmap: np.ndarray, pixel_threshold: float, size: Size
) -> tuple[tuple[Region, ...], np.ndarray]:
    """Find an anomalous image's regions, worst first, and their mask on a coarse grid.

    There is always one. The work is done on the grid, so it does not grow with `size`.
    """
    from scipy import ndimage

    heat = _on_grid(heatmap, size)
    pieces, _ = ndimage.label(_hot_parts(heat, pixel_threshold), _TOUCHING)
    windows = ndimage.find_objects(pieces)
    peaks = np.array([heat[w][pieces[w] == i].max() for i, w in enumerate(windows, 1)])
    worst = np.argsort(-peaks, kind="stable")[:MOST_REGIONS]
    ys, xs = _edges(heat.shape[0], size[1]), _edges(heat.shape[1], size[0])
    regions = []
    for index in worst:
        rows, columns = windows[index]
        box = xs[columns.start], ys[rows.start], xs[columns.stop], ys[rows.stop]
        area = np.diff(ys)[rows] @ (pieces[rows, columns] == index + 1) @ np.diff(xs)[columns]
        left, top, right, bottom = map(int, box)
        regions.append(Region((left, top, right, bottom), int(area), float(peaks[index])))
    return tuple(regions), np.isin(pieces, worst + 1)


def enlarged(mask: np.ndarray, size: Size) -> np.ndarray:
    """Enlarge a coarse mask to the original's pixels, in agreement with the boxes and areas."""
    ys, xs = _edges(mask.shape[0], size[1]), _edges(mask.shape[1], size[0])
    return mask.repeat(np.diff(xs), axis=1).repeat(np.diff(ys), axis=0)


def _edges(cells: int, pixels: int) -> np.ndarray:
    return np.linspace(0, pixels, cells + 1).round().astype(np.int64)


def _on_grid(heatmap: np.ndarray, size: Size) -> np.ndarray:
    factor = math.ceil(_GRID / max(heatmap.shape)) | 1  # odd, which keeps each cell's own value
    grid = min(factor * heatmap.shape[1], size[0]), min(factor * heatmap.shape[0], size[1])
    image = Image.fromarray(heatmap.astype(np.float32))
    # A defect may lie anywhere in a hot cell, so no part of a cell is cooler than its centre.
    ways = Image.Resampling.BILINEAR, Image.Resampling.NEAREST
    return np.maximum(*(np.asarray(image.resize(grid, way)) for way in ways))


def _hot_parts(heat: np.ndarray, pixel_threshold: float) -> np.ndarray:
    """Mark the upper half of each hill that passes the pixel threshold, and of the highest.

    A strong defect warms its surroundings, so all that is over the threshold would be too much.
    """
    from scipy import ndimage

    usual, highest = np.median(heat), heat.max()
    foot = np.clip(np.float32(pixel_threshold), usual, (usual + highest) / 2)
    hills, count = ndimage.label(heat >= foot, _TOUCHING)
    peaks = np.full(count + 1, foot)
    np.maximum.at(peaks, hills[hills > 0], heat[hills > 0])
    counts = (peaks > max(pixel_threshold, foot)) | (peaks == highest)
    return heat >= np.where(counts, (foot + peaks) / 2, np.inf)[hills]
