"""Datasets that are folders of images."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from oneclass.datasets.base import ImageDataModule, Split
from oneclass.datasets.masks import pair_masks
from oneclass.errors import OneClassError
from oneclass.images.sources import IMAGE_SUFFIXES, Source, images_in
from oneclass.runtime import files


def class_folders(folder: Path) -> dict[str, Path]:
    """The subfolders of `folder` that hold images."""
    found = files.subfolders(folder).items()
    return {name: path for name, path in found if any(files.walk(path, IMAGE_SUFFIXES))}


@dataclass(eq=False, kw_only=True)
class Folder(ImageDataModule):
    """`root/<class>/`, split by seed, or `root/{train,test}/<class>/`."""

    train_share: ClassVar[float] = 0.8
    layout: ClassVar[str] = (
        "Set dataset.root=DIR, laid out as DIR/<class>/ or DIR/{train,test}/<class>/."
    )

    def setup(self, stage: str) -> None:
        if not (self.root or self.folder_name):
            raise OneClassError(f"dataset.root is not set. {self.layout}")
        if not self.folder.is_dir():
            raise OneClassError(f"There is no folder {self.folder}. {self.layout}")
        train, test = files.child(self.folder, "train"), files.child(self.folder, "test")
        # One class may well be called "train". Only the two together mean a ready split.
        self._presplit = bool(train and test)
        self._train = self._classes(train if train and test else self.folder)
        self._test = self._classes(test) if train and test else self._train
        # train/Good and test/good are one class.
        spelling = {name.casefold(): name for name in self._train}
        self._test = {
            name if name in self._train else spelling.get(name.casefold(), name): path
            for name, path in self._test.items()
        }
        self.train_classes, self.test_classes = list(self._train), list(self._test)

    def _classes(self, folder: Path) -> dict[str, Path]:
        if not (found := class_folders(folder)):
            raise OneClassError(f"{folder} has no class folders with images. {self.layout}")
        for name, path in files.subfolders(folder).items():
            if not any(path.iterdir()):
                raise OneClassError(f"The folder of class {name!r}, {path}, is empty. Remove it.")
        return found

    def split(self, name: str) -> Split:
        if not self._presplit:
            return self.divide(name, self._images(self._train, name), self.train_share)
        others = self._test.keys() - self._train.keys() if len(self._train) == 1 else set()
        abnormal = [image for kind in sorted(others) for image in self._images(self._test, kind)]
        return Split(self._images(self._train, name), self._images(self._test, name), abnormal)

    def _images(self, folders: dict[str, Path], name: str) -> list[Source]:
        return images_in(folders[name], self.folder) if name in folders else []


@dataclass(eq=False, kw_only=True)
class FounderType200(Folder):
    """One folder of 6,763 characters per font (Liu et al., 2017), each split in half."""

    folder_name = "foundertype200"
    train_share = 0.5
    layout = (
        "FounderType-200 comes from the authors of 'Incremental Kernel Null Space Discriminant "
        "Analysis for Novelty Detection' (Liu et al., 2017). Set dataset.root=DIR, laid out as "
        "DIR/<font>/<images>. dataset=fonts runs the same protocol without it."
    )

    def novel(self, name: str) -> list[Source]:
        images = super().novel(name)
        del self._splits[name]  # 50 of its 6,763 images are all that is ever needed
        return images


@dataclass(eq=False, kw_only=True)
class MVTec(ImageDataModule):
    """MVTec AD, LOCO AD, AD 2 or 3D-AD's colour images, each in its own layout.

    `root` is one category, or the folder of them all.
    """

    folder_name = "mvtec"

    def setup(self, stage: str) -> None:
        root = self.folder
        found = {root.resolve().name: root, **(files.subfolders(root) if root.is_dir() else {})}
        self._categories = {
            name: path for name, path in found.items() if files.child(path, "train")
        }
        if not self._categories:
            raise OneClassError(
                f"MVTec AD is not in {root}. Get it from "
                "https://www.mvtec.com/company/research/datasets/mvtec-ad and set "
                "dataset.root=DIR, laid out as "
                "DIR/<category>/{train/good,test/<kind>,ground_truth/<kind>}/."
            )
        self.train_classes = self.test_classes = list(self._categories)

    def split(self, name: str) -> Split:
        category = self._categories[name]
        train = files.child(category, "train") or category / "train"
        test = files.child(category, "test", "test_public") or category / "test"
        truth = files.child(category, "ground_truth") or files.child(test, "ground_truth")
        normal, abnormal = [], []
        for kind, folder in class_folders(test).items():
            if folder == truth:
                continue
            colour = _colour_folder(folder)
            images = images_in(colour or folder, self.folder)
            if kind.casefold() == "good":
                normal += images
                continue
            abnormal += images
            own = files.child(folder, "gt") if colour else None
            if masks := own or (truth and (files.child(truth, kind) or truth / kind)):
                self.masks |= pair_masks(images, colour or folder, masks)
        colour = _colour_folder(files.child(train, "good") or train)
        return Split(images_in(colour or train, self.folder), normal, abnormal)


def _colour_folder(folder: Path) -> Path | None:
    """Find `rgb` in a folder of MVTec 3D-AD, beside its point clouds and masks."""
    names = {name.casefold() for name in files.subfolders(folder)}
    return files.child(folder, "rgb") if names <= {"rgb", "xyz", "gt"} else None
