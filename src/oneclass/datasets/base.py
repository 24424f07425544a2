"""What every dataset shares: seeded splits and subsets, listed one class at a time."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt
from pytorch_lightning import LightningDataModule

from oneclass.errors import OneClassError
from oneclass.images.sources import Source
from oneclass.runtime import environment

NOVEL_PER_CLASS = 50


@dataclass
class Split:
    """All the images of one class."""

    train: Sequence[Source] = ()
    test: Sequence[Source] = ()
    abnormal: Sequence[Source] = ()  # for the `paired` and `multi_class` protocols


@dataclass(eq=False, kw_only=True)
class ImageDataModule(LightningDataModule):
    """A subclass names its classes in `setup` and lists one class's images in `split`."""

    root: Path | None = None
    max_train: PositiveInt | None = None
    max_test: PositiveInt | None = None
    seed: int = 0
    train_classes: list[str] = field(init=False, default_factory=list)
    test_classes: list[str] = field(init=False, default_factory=list)
    masks: dict[Source, list[Source]] = field(init=False, default_factory=dict)  # by image

    folder_name: ClassVar[str] = ""  # under the data folder, where no root is given
    public: ClassVar[bool] = False  # whether its images may go to W&B unasked

    def __post_init__(self) -> None:
        super().__init__()
        self._splits: dict[str, Split] = {}

    @property
    def folder(self) -> Path:
        return self.root.expanduser() if self.root else environment.data_dir() / self.folder_name

    def split(self, name: str) -> Split:
        raise NotImplementedError

    def train(self, name: str) -> list[Source]:
        return self.sample(self._split(name).train, self.max_train, f"train/{name}")

    def test(self, name: str) -> list[Source]:
        return self.sample(self._split(name).test, self.max_test, f"test/{name}")

    def abnormal(self, name: str) -> list[Source]:
        if not (images := self._split(name).abnormal):
            raise OneClassError(
                f"Class {name!r} has no abnormal images of its own, which this protocol needs. "
                "Use protocol=one_vs_rest."
            )
        return self.sample(images, self.max_test, f"abnormal/{name}")

    def novel(self, name: str) -> list[Source]:
        split = self._split(name)
        limit = min(NOVEL_PER_CLASS, self.max_test or NOVEL_PER_CLASS)
        return self.sample([*split.train, *split.test], limit, f"novel/{name}")

    def class_sizes(self) -> dict[str, int]:
        """Count the images of each class read so far, whatever the seed and the subset."""
        splits = sorted(self._splits.items())
        return {
            name: len(split.train) + len(split.test) + len(split.abnormal) for name, split in splits
        }

    def _split(self, name: str) -> Split:
        if name not in self._splits:
            self._splits[name] = self.split(name)
        return self._splits[name]

    def shuffled(self, count: int, purpose: str) -> np.ndarray:
        """An order that depends on the seed and the purpose, and not on which targets run."""
        salt = zlib.crc32(purpose.encode(errors="backslashreplace"))
        return np.random.default_rng([self.seed, salt]).permutation(count)

    def sample[T](self, items: Sequence[T], limit: int | None, purpose: str) -> list[T]:
        if limit is None or limit >= len(items):
            return list(items)
        return [items[i] for i in sorted(self.shuffled(len(items), purpose)[:limit])]

    def divide(self, name: str, images: Sequence[Source], train_share: float) -> Split:
        if len(images) < 2:
            raise OneClassError(
                f"Class {name!r} has {len(images)} image(s), too few to split into training and "
                "test images. Add images or remove the class."
            )
        order = self.shuffled(len(images), f"split/{name}")
        count = min(max(round(train_share * len(images)), 1), len(images) - 1)
        train, test = (
            [images[i] for i in np.sort(part).tolist()] for part in np.split(order, [count])
        )
        return Split(train, test)
