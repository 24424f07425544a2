"""A backbone's outputs for a list of images."""

import hashlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oneclass.backbones import Backbone, saliency, view
from oneclass.errors import UnreadableImage
from oneclass.features import appearance
from oneclass.features.disk_array import DiskArray
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import ArrayImage, Source
from oneclass.runtime import files, hardware, lanes

_ENOUGH_FOR_A_VIEW = 16  # images

Row = dict[str, np.ndarray]  # one image's outputs by name
Pixels = decoding.Decoded | UnreadableImage
_Batch = Iterator[tuple[Source, Pixels]]


@dataclass(frozen=True)
class Features:
    """Named arrays with one row per image. They may lie on disk; subsets copy nothing."""

    arrays: dict[str, np.ndarray | DiskArray]
    rows: np.ndarray

    @classmethod
    def of(cls, **arrays: np.ndarray) -> "Features":
        return cls(dict(arrays), np.arange(len(next(iter(arrays.values())))))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(self.arrays[name][self.rows])

    def subset(self, which: np.ndarray | slice) -> "Features":
        return replace(self, rows=self.rows[which])

    def with_columns(self, **columns: np.ndarray) -> "Features":
        """Add arrays that have a value for each of these images."""
        whole = {
            name: np.zeros(self.rows.max(initial=0) + 1, x.dtype) for name, x in columns.items()
        }
        for name, values in columns.items():
            whole[name][self.rows] = values
        return replace(self, arrays=self.arrays | whole)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.arrays[name].shape[1:]

    def batches(self, size: int) -> Iterator["Features"]:
        return (self.subset(slice(start, start + size)) for start in range(0, len(self), size))


def _suits_a_thread(source: Source) -> bool:
    """Handing over a small array costs more than resizing it."""
    return not isinstance(source, ArrayImage) or source.array.size > 2**16


@dataclass(frozen=True)
class Extractor:
    """Decodes images and runs them through a backbone."""

    backbone: Backbone
    levels: Levels
    region: np.ndarray | None = None  # True where an image counts; stretched to each one's size
    reduced_jpeg: bool = False  # see `decoding.pixels`

    @classmethod
    def suited_to(
        cls,
        training: Sequence[Source],
        backbone: Backbone,
        detail: view.Detail | None = None,
        region: np.ndarray | None = None,
    ) -> "Extractor":
        """Take the levels, the channels and, given a `detail`, the view from these images."""
        levels, channels, sizes = decoding.survey(training, region)
        backbone = backbone.with_spec(channels=backbone.spec.channels or channels)
        extractor = cls(backbone, levels, region)
        if not (detail and sizes and backbone.takes_any_shape):
            return extractor
        size, image_size = decoding.typical(sizes), backbone.spec.image_size
        planned = view.plan(detail, image_size, size, busy=1)
        if backbone.skips_patches:
            busy = extractor._with_view(view.plan("normal", 224, size, 1))._busy_share(training)
            planned = view.plan(detail, image_size, size, busy)
        extractor = extractor._with_view(planned)
        if detail == "fast":
            extractor = replace(extractor, backbone=extractor.backbone.shallower())
        pixels = math.prod(planned.looks[-1].size)
        extractor.backbone.enlargement = math.sqrt(pixels / math.prod(size))
        return extractor

    def _with_view(self, planned: view.View) -> "Extractor":
        return replace(self, backbone=self.backbone.with_spec(view=planned))

    def _busy_share(self, training: Sequence[Source]) -> float:
        """Measure how much of a rather full image is not empty."""
        sample = training[:: -(-len(training) // _ENOUGH_FOR_A_VIEW)]
        rows = self.rows(sample, lambda x: {"busy": saliency.busy_shares(x, view.PATCH)})
        shares = [row["busy"] for _, row in rows if not isinstance(row, UnreadableImage)]
        return float(np.quantile(shares, 0.75)) if shares else 1

    @property
    def digest(self) -> str:
        """A hash of all that decides an image's features."""
        backbone, region = self.backbone, self.region
        mask = None if region is None else [region.shape, hashlib.sha256(region.data).hexdigest()]
        arithmetic = backbone.precision, backbone.device.type
        return files.fingerprint(
            [backbone.digest, arithmetic, asdict(self.levels), mask, self.reduced_jpeg]
        )

    def pixels(self, source: Source) -> Pixels:
        """Decode one image into the backbone's input, or return why that failed."""
        spec = self.backbone.spec
        assert spec.channels is not None
        look = spec.input_size, spec.channels, spec.interpolation
        try:
            return decoding.pixels(source, self.levels, *look, self.reduced_jpeg, self.region)
        except UnreadableImage as error:
            return error

    @property
    def lanes(self) -> int:
        """How many batches are computed at once."""
        on_cpu = self.backbone.network is not None and self.backbone.device.type == "cpu"
        return lanes.count() if on_cpu else 1

    def _decoding(self, threads: ThreadPoolExecutor, batch: Sequence[Source]) -> _Batch:
        """Have threads start on a batch. Whoever reads it waits for them."""
        mapping = threads.map if all(map(_suits_a_thread, batch)) else map
        return zip(batch, mapping(self.pixels, batch), strict=True)

    def rows(
        self,
        sources: Iterable[Source],
        compute: Callable[[Tensor], Mapping[str, Tensor]],
        alone_on_all_threads: bool = True,
    ) -> Iterator[tuple[Source, Row | UnreadableImage]]:
        """Give each source, in order, its row of what `compute` makes of a batch, or its error.

        A lone batch is quicker on all threads than in a lane, but may round differently.
        """

        def of_batch(batch: _Batch) -> list[tuple[Source, Row | UnreadableImage]]:
            decoded = list(batch)
            good = [item for _, item in decoded if not isinstance(item, UnreadableImage)]
            rows = self.compute(good, compute) if good else iter(())
            return [(s, x if isinstance(x, UnreadableImage) else next(rows)) for s, x in decoded]

        with ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            batched = itertools.batched(sources, self.backbone.batch_size)
            batches: Iterator[_Batch] = (self._decoding(decoders, batch) for batch in batched)
            first = list(itertools.islice(batches, 2))
            alone = alone_on_all_threads and len(first) == 1
            batches = itertools.chain(first, batches)
            for rows in lanes.in_order(of_batch, batches, 1 if alone else self.lanes):
                yield from rows

    def features(
        self, sources: Iterable[Source], outputs: Collection[str]
    ) -> Iterator[Row | UnreadableImage]:
        """Give each source's backbone outputs, the same to the last bit whatever the others are."""

        def in_a_full_batch(pixels: Tensor) -> dict[str, Tensor]:  # kernels round by batch size
            filled = torch.arange(self.backbone.batch_size) % len(pixels)
            pixels = pixels[filled]
            found = self.backbone(pixels, [name for name in outputs if name != "appearance"])
            if "appearance" in outputs:  # the one output that must know the region
                found["appearance"] = appearance.measure(pixels, self.region)
            return found

        return (row for _, row in self.rows(sources, in_a_full_batch, False))

    def compute(
        self, decoded: list[decoding.Decoded], compute: Callable[[Tensor], Mapping[str, Tensor]]
    ) -> Iterator[Row]:
        """Give each decoded image its row of what `compute` makes of them as one batch."""
        stacked = torch.from_numpy(np.stack([item.pixels for item in decoded]))
        stacked = stacked.to(self.backbone.device)
        with torch.no_grad(), hardware.repeatable():
            found = compute(stacked.permute(0, 3, 1, 2) / 255)
        arrays = {name: value.cpu().contiguous().numpy() for name, value in found.items()}
        arrays["size"] = np.array([item.size for item in decoded])  # the originals' (width, height)
        return ({name: array[i] for name, array in arrays.items()} for i in range(len(decoded)))
