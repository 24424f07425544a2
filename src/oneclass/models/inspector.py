"""The default model: patches, layout, the whole image and its exposure, joined into one score."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.models.base import Details, Model
from oneclass.models.layout import Layout
from oneclass.models.memory import PatchMemory
from oneclass.models.products import PerProduct, Products
from oneclass.runtime.resampling import resized

PARTS = ("patch", "layout", "whole")
REASONS = ("darker than the good images", "brighter than the good images")
# Of the logarithms of the parts and of the three colours' means, among good images of one product.
_USUAL_SPREADS = (0.1, 0.15, 0.15, 0.03, 0.03, 0.03)
_EXPOSURE_SPREADS, _EXPOSURE_LEEWAY = 5, math.log(1.3)  # it must pass both
_EXPOSURE_STEEPNESS = 40  # standard deviations of the score for a factor of e
_NEARLY_BLACK = 0.02
_WORST_CELLS = 3  # of the layout


class Inspector(PerProduct):
    """Joins the parts by a soft maximum, so that any can raise the alarm and mild doubts add up.

    `looks` has the rows, columns and number of patches of each close look, the finest last.
    `offsets` are added to the parts, in standard deviations.
    """

    reads = ("embedding", "close_patches", "close_places", "overview", "exposure")
    batch_size = 2
    whole: Model
    patch: PatchMemory
    layout: Layout
    looks: list[list[int]]
    worst: int
    offsets: Tensor
    accepted_exposures: Tensor

    def __init__(
        self,
        products: Products,
        whole: Model,
        patch: PatchMemory,
        layout: Layout,
        looks: list[list[int]],
        worst: int,
        offsets: Tensor,
        accepted_exposures: Tensor,
    ) -> None:
        super().__init__(
            products,
            columns=len(_USUAL_SPREADS),
            whole=whole,
            patch=patch,
            layout=layout,
            looks=looks,
            worst=worst,
            offsets=offsets,
            accepted_exposures=accepted_exposures,
        )

    def measure(self, *inputs: Tensor) -> Details:
        embedding, patches, places, overview, exposure = inputs
        residuals, accepted = self.patch(patches)
        distances = residuals.norm(dim=2)
        # Less their usual level, which rises with any harmless change of the whole image.
        patch_map = self._on_grid(distances, places) - distances.mean(1)[:, None, None] / 2
        layout_map = self.layout(overview)
        flat = layout_map.flatten(1)
        layout_map = layout_map - flat.topk(flat.shape[1] // 2 + 1).values[:, -1, None, None]
        if len(self.accepted_exposures):
            excused = F.max_pool2d(self._on_grid(accepted, places)[:, None], 5, 1, 2)
            layout_map = layout_map * (1 - resized(excused, layout_map.shape[1:])[:, 0])
        whole = self.whole.details(embedding)
        return {name: whole[name] for name in whole.keys() & {"label"}} | {
            "product": self.products(embedding),
            "patch_map": patch_map,
            "layout_map": layout_map,
            "whole": whole["score"],
            "exposure": exposure,
        }

    def _on_grid(self, values: Tensor, places: Tensor) -> Tensor:
        """Lay the patches' values out on the finest grid, averaged over the looks that saw them."""
        counts, maps = [count for *_, count in self.looks], []
        for (rows, columns, _), own, where in zip(
            self.looks, values.split(counts, 1), places.split(counts, 1), strict=True
        ):
            own = torch.stack([own, torch.ones_like(own)], 1)
            grid = own.new_zeros(own.shape[0], 2, rows * columns)
            grid = grid.scatter(2, where[:, None].expand(-1, 2, -1), own)
            maps.append(resized(grid.unflatten(2, (rows, columns)), self.looks[-1][:2]))
        total, seen = torch.stack(maps).sum(0).unbind(1)
        return total / seen.clamp(min=1)

    def columns(self, measured: Mapping[str, Tensor]) -> Tensor:
        patch = _worst(measured["patch_map"], self.worst)
        layout = _worst(measured["layout_map"], _WORST_CELLS)
        parts = torch.stack([patch, layout, measured["whole"]], 1).clamp(min=1e-4)
        return torch.cat([parts.log(), _log_exposure(measured["exposure"])], 1)

    def expected_spread(self, own: Tensor) -> Tensor:
        return own.new_tensor(_USUAL_SPREADS)

    def join(self, measured: Mapping[str, Tensor]) -> Details:
        (centre, spread), columns, count = self.scale(measured), self.columns(measured), len(PARTS)
        offsets = self.offsets.to(columns.device)
        parts = ((columns - centre) / spread)[:, :count]
        exposure, brighter = self._exposure(*(x[:, count:] for x in (columns, centre, spread)))
        doubts = torch.cat([parts + offsets, exposure[:, None]], 1)

        def standardised(index: int) -> Tensor:
            heat = measured[f"{PARTS[index]}_map"].clamp(min=1e-4).log()
            z = (heat - centre[:, index, None, None]) / spread[:, index, None, None]
            return ((z + offsets[index]) / 10).exp()[:, None]  # 1 at a good image's worst spot

        patch, layout = standardised(0), standardised(1)
        return {
            "score": doubts.logsumexp(1),
            **dict(zip(PARTS, parts.unbind(1), strict=True)),
            "heatmap": patch.maximum(resized(layout, patch.shape[2:]))[:, 0],
            "reason": torch.where(exposure > 3, brighter.long(), -1),  # an index into REASONS
            **{name: measured[name] for name in measured.keys() & {"label"}},
        }

    def _exposure(self, values: Tensor, centre: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """Score how far any colour is beyond the good images' range, and say if it is brighter."""
        leeway = (_EXPOSURE_SPREADS * spread).clamp(min=_EXPOSURE_LEEWAY)
        beyond = ((values - centre).abs() - leeway).amax(1)
        if len(self.accepted_exposures):
            accepted = _log_exposure(self.accepted_exposures.to(values.device))
            nearest = (values[:, None] - accepted).abs().amax(2).amin(1)
            beyond = beyond.minimum(nearest - _EXPOSURE_LEEWAY)
        return _EXPOSURE_STEEPNESS * beyond, (values - centre).sum(1) > 0


def _worst(heat: Tensor, count: int) -> Tensor:
    heat = heat.flatten(1)
    return heat.topk(min(count, heat.shape[1])).values.mean(1)


def _log_exposure(means: Tensor) -> Tensor:
    return (means + _NEARLY_BLACK).log()
