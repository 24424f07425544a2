"""Decide from the good images at what shape and scale a backbone looks at an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Detail = Literal["fast", "normal", "fine"]
Grid = tuple[int, int]  # rows, columns

PATCH = 14  # pixels
# Numbers of patches, in those of `backbone.image_size` squared.
_CLOSE = {"fast": (0.5625,), "normal": (1.75,), "fine": (1.75, 4)}  # of each look
_OVERVIEW = {"fast": 0.25, "normal": 0.5625, "fine": 1}
# A first look at all patches gives the overview too, and gets what that saves.
_DENSE = {"fast": 0.77, "normal": 2.25, "fine": 2.25}
_ZOOM_STEP, _MOST_STEPS = 1.47, 7  # steps, so that a few more images seldom change the view
_TILE = 640  # patches at most, since attention takes their number squared
_COARSEST = 8  # frames that would shrink by more than this get further tiles
_FEWEST_ROWS = 4  # and so do strips that would be thinner
_MOST_EXTRA = 4


@dataclass(frozen=True)
class Look:
    """One pass of the network over the busiest `patches` of a grid, in tiles of equal size."""

    grid: Grid
    patches: int
    tiles: int = 1

    @property
    def size(self) -> tuple[int, int]:
        return PATCH * self.grid[0], PATCH * self.grid[1]

    @property
    def is_dense(self) -> bool:
        return self.patches == self.grid[0] * self.grid[1]


@dataclass(frozen=True)
class View:
    """Close looks, the finest last, and a coarse overview of the whole image."""

    looks: Sequence[Look]
    overview: Grid

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "View":
        looks = [Look(**look | {"grid": tuple(look["grid"])}) for look in stored["looks"]]
        return cls(looks, tuple(stored["overview"]))

    def describe(self, original: Sequence[int]) -> str:
        """Say in a line how images of this (width, height) are looked at."""
        look = self.looks[-1]
        (height, width), (rows, columns) = look.size, look.grid
        scale = math.sqrt(width * height / original[0] / original[1])
        part = "all" if look.is_dense else f"the busiest {look.patches / rows / columns:.0%}"
        coarser = ", and at a coarser scale" if len(self.looks) > 1 or not look.is_dense else ""
        return (
            f"It looks at {width}×{height} pixels ({scale:.0%} of the original's width): "
            f"{part} of each image in {look.tiles} tile(s){coarser}."
        )


def grid_of(patches: float, aspect: float) -> Grid:
    """Lay about so many patches out at this ratio of width to height."""
    short = max(round(math.sqrt(patches / max(aspect, 1 / aspect))), 1)
    long = max(int(patches / short), 1)
    if 0.97 < aspect < 1.03:
        return short, short
    return (short, long) if aspect > 1 else (long, short)


def plan(detail: Detail, image_size: int, original: Sequence[int], busy: float) -> View:
    """Plan the view of images of this (width, height), of which a share `busy` is not empty."""
    base, aspect = max(round(image_size / PATCH), 1) ** 2, original[0] / original[1]
    native = original[0] * original[1] / PATCH**2
    # Enlarged by more than this, an image shows nothing new.
    useful = max(base, 2 * native)
    steps = round(-0.85 * math.log(max(busy, 1e-3), _ZOOM_STEP))
    zoom = _ZOOM_STEP ** min(steps, _MOST_STEPS)
    budgets = [base * share for share in _CLOSE[detail]]
    if dense := zoom == 1 or useful <= base * _DENSE[detail]:
        zoom, budgets[0] = 1, base * _DENSE[detail]
    if detail != "fast":
        wanted = max(native / _COARSEST**2, _FEWEST_ROWS**2 * max(aspect, 1 / aspect))
        extra = min(wanted / (zoom * budgets[0]), _MOST_EXTRA)
        budgets = [budget * max(round(extra), 1) for budget in budgets]
    looks = [_look(min(zoom * budget, useful), budget, aspect) for budget in budgets]
    overview = grid_of(base * (min(_DENSE[detail], 1) if dense else _OVERVIEW[detail]), aspect)
    return View(list(dict.fromkeys(looks)), overview)


def _look(cells: float, budget: float, aspect: float) -> Look:
    rows, columns = grid_of(cells, aspect)
    tiles = math.ceil(min(budget, rows * columns) / _TILE)
    if rows * columns > 1.1 * budget:
        return Look((rows, columns), max(int(budget / tiles), 1) * tiles, tiles)
    if columns >= rows:
        columns -= columns % tiles
    else:
        rows -= rows % tiles
    return Look((rows, columns), rows * columns, tiles)
