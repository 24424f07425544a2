"""Public datasets of small images that come as arrays."""

import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from oneclass.datasets import formats
from oneclass.datasets.base import ImageDataModule, Split
from oneclass.datasets.download import download
from oneclass.datasets.folder import Folder
from oneclass.errors import OneClassError
from oneclass.images.sources import ArrayImage, Source
from oneclass.runtime import files

Labelled = tuple[np.ndarray, np.ndarray]  # images, and the number of each one's class


def _of_class(labelled: Labelled, number: int, prefix: str) -> list[Source]:
    images, labels = labelled
    return [ArrayImage(f"{prefix}{i}", images[i]) for i in np.flatnonzero(labels == number)]


@dataclass(eq=False, kw_only=True)
class Digits(ImageDataModule):
    """The 1,797 handwritten digits that ship with scikit-learn, split 80/20."""

    public = True

    def setup(self, stage: str) -> None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        self._labelled = (digits.images * (255 / 16)).round().astype(np.uint8), digits.target
        self.train_classes = self.test_classes = list("0123456789")

    def split(self, name: str) -> Split:
        return self.divide(name, _of_class(self._labelled, int(name), "digits/"), 0.8)


@dataclass(eq=False, kw_only=True)
class Downloaded(ImageDataModule):
    """Reads the files under `root` as they are, or downloads them where no root is given."""

    public = True
    classes: ClassVar[Sequence[str]]
    url: ClassVar[str]
    checksums: ClassVar[dict[str, str]]  # by file name

    def read(self) -> tuple[Labelled, Labelled]:
        raise NotImplementedError

    def find(self, name: str) -> Path | None:
        """A file, compressed or not, also in the subfolders that torchvision and tar make."""
        plain = name.removesuffix(".gz")
        spellings = plain, plain.replace("-idx", ".idx"), name
        inner = [self.folder / type(self).__name__ / "raw", self.folder / "raw"]
        inner += [self.folder / f"cifar-10-batches-{kind}" for kind in ("py", "bin")]
        for folder in (self.folder, *inner, self.folder / self.folder_name):
            for spelling in spellings:
                if (path := files.child(folder, spelling)) and path.is_file():
                    return path
        return None

    def path(self, name: str) -> Path:
        if path := self.find(name):
            return path
        if self.root and not self.folder.is_dir():
            raise OneClassError(
                f"dataset.root: there is no folder {self.folder}. "
                "Check the path, or leave dataset.root out to download the data."
            )
        if self.root:
            raise OneClassError(
                f"{name} is not in {self.folder}. Put it there (from {self.url}), "
                "or leave dataset.root out to download it."
            )
        return download(self.url + name, self.checksums[name], self.folder)

    def prepare_data(self) -> None:
        for name in self.checksums:
            self.path(name)

    def setup(self, stage: str) -> None:
        self._train, self._test = self.read()
        self.train_classes, self.test_classes = (
            [name for number, name in enumerate(self.classes) if number in labels]
            for _, labels in (self._train, self._test)
        )

    def labelled(self, images: np.ndarray, labels: np.ndarray, origin: Path) -> Labelled:
        if len(images) != len(labels) or not 0 <= labels.min() <= labels.max() < len(self.classes):
            raise OneClassError(
                f"The {len(labels)} labels in {origin} don't fit {len(images)} images of "
                f"{len(self.classes)} classes. Download the dataset's files again."
            )
        return images, labels

    def split(self, name: str) -> Split:
        number = self.classes.index(name)
        return Split(
            _of_class(self._train, number, "train/"), _of_class(self._test, number, "test/")
        )


class MNIST(Downloaded):
    folder_name = "mnist"
    classes: ClassVar[Sequence[str]] = tuple("0123456789")
    url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    }

    def read(self) -> tuple[Labelled, Labelled]:
        train_images, train_labels, test_images, test_labels = map(self.path, self.checksums)
        return self._read(train_images, train_labels), self._read(test_images, test_labels)

    def _read(self, images: Path, labels: Path) -> Labelled:
        return self.labelled(formats.read_idx(images, 3), formats.read_idx(labels, 1), labels)


class FashionMNIST(MNIST):
    folder_name = "fashion_mnist"
    classes = (
        *("t_shirt", "trouser", "pullover", "dress", "coat"),
        *("sandal", "shirt", "sneaker", "bag", "ankle_boot"),
    )
    url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }


_NORB_TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training"
_NORB_TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing"


class SmallNORB(Downloaded):
    """One view of each stereo pair, cut to the middle two thirds as Sabour et al. do."""

    folder_name = "smallnorb"
    classes = ("animal", "human", "airplane", "truck", "car")
    url = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
    checksums: ClassVar[dict[str, str]] = {
        f"{_NORB_TRAIN}-dat.mat.gz": "sha256:"
        "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        f"{_NORB_TRAIN}-cat.mat.gz": "sha256:"
        "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
        f"{_NORB_TEST}-dat.mat.gz": "sha256:"
        "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        f"{_NORB_TEST}-cat.mat.gz": "sha256:"
        "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    }

    def read(self) -> tuple[Labelled, Labelled]:
        return self._read(_NORB_TRAIN), self._read(_NORB_TEST)

    def _read(self, stem: str) -> Labelled:
        labels = self.path(f"{stem}-cat.mat.gz")
        pairs = formats.read_norb(self.path(f"{stem}-dat.mat.gz"), 4)
        edge, end = pairs.shape[2] // 6, pairs.shape[2] - pairs.shape[2] // 6
        views = pairs[:, 0, edge:end, edge:end].copy()
        return self.labelled(views, formats.read_norb(labels, 1), labels)


class CIFAR10(Downloaded):
    """The archive, its unpacked batches (pickled or binary), or folders of images."""

    folder_name = "cifar10"
    classes = (
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    )
    url = "https://www.cs.toronto.edu/~kriz/"
    _archive = "cifar-10-python.tar.gz"
    _batches = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
    checksums: ClassVar[dict[str, str]] = {_archive: "md5:c58f30108f718f92721af3b95e74349a"}
    _images: Folder | None = None

    def _unpacked(self) -> list[Path]:
        found = [self.find(name) or self.find(f"{name}.bin") for name in self._batches]
        return [path for path in found if path] if all(found) else []

    def _packed(self) -> Path:
        return self.find("cifar-10-binary.tar.gz") or self.path(self._archive)

    def prepare_data(self) -> None:
        if not (files.child(self.folder, "train") or self._unpacked()):
            self._packed()

    def setup(self, stage: str) -> None:
        if not files.child(self.folder, "train"):
            return super().setup(stage)
        self._images = Folder(root=self.folder, seed=self.seed)
        self._images.setup(stage)
        self.train_classes, self.test_classes = (
            self._images.train_classes,
            self._images.test_classes,
        )

    def split(self, name: str) -> Split:
        return self._images.split(name) if self._images else super().split(name)

    def read(self) -> tuple[Labelled, Labelled]:
        batches = {}
        for path in self._unpacked():
            with formats.reading(path, "CIFAR-10"), path.open("rb") as file:
                batches[path.stem] = formats.read_cifar_batch(file, path.suffix == ".bin")
        if not batches:
            with formats.reading(path := self._packed(), "CIFAR-10"), tarfile.open(path) as archive:
                for member in archive:
                    name = Path(member.name)
                    if name.stem in self._batches and (part := archive.extractfile(member)):
                        batches[name.stem] = formats.read_cifar_batch(part, name.suffix == ".bin")
                if missing := set(self._batches) - batches.keys():
                    raise ValueError(f"it lacks {min(missing)}")
        *train, test = (batches[name] for name in self._batches)
        images, labels = map(np.concatenate, zip(*train, strict=True))
        return self.labelled(images, labels, self.folder), self.labelled(*test, self.folder)
