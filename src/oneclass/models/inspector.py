"""The default model: patches, layout, the whole image and its exposure, joined into one score."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Details, Model
from oneclass.models.closeup import Closeup
from oneclass.models.exposure import Exposure
from oneclass.models.layout import Layout
from oneclass.models.products import PerProduct, Products
from oneclass.runtime.resampling import resized

PARTS = ("patch", "layout", "whole", "area")
REASONS = ("darker than the good images", "brighter than the good images")
# Of the parts' logarithms, among good images of one product.
_USUAL_SPREADS = 0.25, 0.35, 0.2, 0.08
_AREA = 0.05  # of the patches, whose mean distance shows a large defect
_WORST_CELLS = 5  # of the layout
_SURROUNDINGS = 7  # patches across


class Inspector(PerProduct):
    """Joins the parts by a soft maximum, so that any can raise the alarm and mild doubts add up.

    There is one of the `closeups` for each close look, the finest last.
    `offsets` are added to the parts. They and the maximum's `softness` are in standard deviations.
    """

    reads = ("embedding", "close_patches", "close_places", "overview", "exposure")
    batch_size = 2
    extra_columns = 0  # that a subclass standardises
    whole: Model
    closeups: Sequence[Closeup]
    layout: Layout
    worst: int
    softness: float
    offsets: Tensor
    exposure: Exposure

    def __init__(
        self,
        products: Products,
        whole: Model,
        closeups: Sequence[Closeup],
        layout: Layout,
        exposure: Exposure,
        worst: int,
        softness: float,
        offsets: Tensor,
    ) -> None:
        super().__init__(
            products,
            columns=len(PARTS) + self.extra_columns,
            whole=whole,
            closeups=closeups,
            layout=layout,
            worst=worst,
            softness=softness,
            offsets=offsets,
            exposure=exposure,
        )

    def measure(self, *inputs: Tensor) -> Details:
        embedding, patches, places, overview, means = inputs
        judged = [closeup(own) for closeup, own in self._by_look(patches)]
        residuals, boost, accepted = (torch.cat(x, 1) for x in zip(*judged, strict=True))
        distances = residuals.norm(dim=2)
        patch_map = _above_surroundings(self._on_grid(distances, places))
        patch_map = patch_map * self._on_grid(boost, places)
        layout_map = self.layout(overview)
        # A part that lies a little askew is wrong at all its edges, and a defect in one place.
        flat = layout_map.flatten(1)
        usual = flat.topk(min(max(flat.shape[1] // 8, 2 * _WORST_CELLS), flat.shape[1])).values
        layout_map = layout_map - usual[:, -1, None, None]
        if len(self.exposure.accepted):
            excused = F.max_pool2d(self._on_grid(accepted, places)[:, None], 5, 1, 2)
            layout_map = layout_map * (1 - resized(excused, layout_map.shape[1:])[:, 0])
        whole, product = self.whole.details(embedding), self.products(embedding)
        exposure, brighter = self.exposure(means, product)
        return self.evidence(patches, residuals) | {
            **{name: whole[name] for name in whole.keys() & {"label"}},
            "product": product,
            "patch_map": patch_map,
            "layout_map": layout_map,
            "whole": whole["score"],
            "area": _worst(distances, math.ceil(_AREA * distances.shape[1])),
            "exposure": exposure,
            "reason": torch.where(exposure > 2, brighter.long(), -1),  # an index into REASONS
        }

    def evidence(self, patches: Tensor, residuals: Tensor) -> Details:
        """Keep whatever more a subclass needs of the patches."""
        return {}

    def _by_look(self, values: Tensor) -> Iterator[tuple[Closeup, Tensor]]:
        """Pair each look with its own part of (batch, patches, ...) values."""
        counts = [closeup.count for closeup in self.closeups]
        return zip(self.closeups, values.split(counts, 1), strict=True)

    def _on_grid(self, values: Tensor, places: Tensor) -> Tensor:
        """Lay the patches' values out on the finest grid, averaged over the looks that saw them."""
        maps = []
        for (closeup, own), (_, where) in zip(*map(self._by_look, (values, places)), strict=True):
            own = torch.stack([own, torch.ones_like(own)], 1)
            grid = own.new_zeros(own.shape[0], 2, math.prod(closeup.grid))
            grid = grid.scatter(2, where[:, None].expand(-1, 2, -1), own)
            maps.append(resized(grid.unflatten(2, closeup.grid), self.closeups[-1].grid))
        total, seen = torch.stack(maps).sum(0).unbind(1)
        return total / seen.clamp(min=1)

    def columns(self, measured: Mapping[str, Tensor]) -> Tensor:
        patch = _worst(measured["patch_map"], self.worst)
        layout = _worst(measured["layout_map"], _WORST_CELLS)
        return (
            torch.stack([patch, layout, measured["whole"], measured["area"]], 1)
            .clamp(min=1e-4)
            .log()
        )

    def expected_spread(self, own: Tensor) -> Tensor:
        extra = super().expected_spread(own[len(PARTS) :])
        return torch.cat([own.new_tensor(_USUAL_SPREADS), extra])

    def combine(self, standardised: Tensor, exposure: Tensor) -> Tensor:
        """Turn the standardised columns and the exposure's score into the image's."""
        parts = standardised + self.offsets.to(standardised.device)
        doubts = torch.cat([parts, exposure[:, None]], 1)
        return self.softness * (doubts / self.softness).logsumexp(1)

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        centre, spread = self.scale(measured)
        columns = (self.columns(measured) - centre) / spread

        def heat_of(index: int) -> Tensor:
            heat = measured[f"{PARTS[index]}_map"].clamp(min=1e-4).log()
            z = (heat - centre[:, index, None, None]) / spread[:, index, None, None]
            return (z / 10).exp()[:, None]  # 1 at a good image's worst spot

        patch, layout = heat_of(0), heat_of(1)
        return {
            "score": self.combine(columns, measured["exposure"]),
            **dict(zip(PARTS, columns.unbind(1), strict=False)),
            "heatmap": patch.maximum(resized(layout, patch.shape[2:]))[:, 0],
            **{name: measured[name] for name in measured.keys() & {"label", "reason"}},
        }


def _above_surroundings(heat: Tensor) -> Tensor:
    """Take off half the mean around each cell, which a rare but harmless area raises too."""
    both = torch.stack([heat, (heat > 0).float()], 1)
    total, seen = F.avg_pool2d(both, _SURROUNDINGS, 1, _SURROUNDINGS // 2).unbind(1)
    return heat - total / seen.clamp(min=1e-3) / 2


def _worst(heat: Tensor, count: int) -> Tensor:
    heat = heat.flatten(1)
    return heat.topk(min(count, heat.shape[1])).values.mean(1)
