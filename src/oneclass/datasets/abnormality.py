"""Abnormality-1001 (Saleh et al., 2013), with normal objects cut from PASCAL VOC 2012."""

import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from filelock import FileLock

from oneclass.datasets.base import ImageDataModule, Split
from oneclass.datasets.download import download, unpack
from oneclass.errors import OneClassError, first_line
from oneclass.images.sources import IMAGE_SUFFIXES, FileImage, Source, images_in
from oneclass.runtime import environment, files

_SPELLINGS = {
    "airplane": ("airplane", "aeroplane"),
    "boat": ("boat",),
    "car": ("car",),
    "chair": ("chair",),
    "motorbike": ("motorbike", "motorcycle"),
    "sofa": ("sofa",),
}
_VOC_URL = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
_VOC_CHECKSUM = "md5:6cd6e144f989b92b3379bac3b3de84fd"
_LAYOUT = (
    "Get Abnormality-1001 from http://paul.rutgers.edu/~babaks/abnormality_detection.html and set "
    "dataset.root=DIR, laid out as DIR/Abnormal_Object_Dataset/<class>/*.jpg for airplane, boat, "
    "car, chair, motorbike and sofa. The normal images are from PASCAL VOC 2012: it is downloaded, "
    "or read from dataset.voc_root=DIR with DIR/JPEGImages/ and DIR/Annotations/."
)


@dataclass(eq=False, kw_only=True)
class Abnormality1001(ImageDataModule):
    voc_root: Path | None = None

    folder_name = "abnormality1001"

    def prepare_data(self) -> None:
        self._abnormal_root()  # before two gigabytes are fetched in vain
        self._voc()

    def setup(self, stage: str) -> None:
        self._abnormal = self._abnormal_root()
        self._crops = _crops(self._voc())
        self._sizes: dict[str, int] = {}
        self.train_classes = self.test_classes = list(_SPELLINGS)

    def _abnormal_root(self) -> Path:
        inner = files.subfolders(self.folder).values() if self.folder.is_dir() else ()
        for folder in (self.folder, *inner):
            if any(files.child(folder, *spellings) for spellings in _SPELLINGS.values()):
                return folder
        raise OneClassError(f"The abnormal images are not in {self.folder}. {_LAYOUT}")

    def _voc(self) -> Path:
        if self.voc_root:
            if found := _voc_in(self.voc_root.expanduser()):
                return found
            raise OneClassError(
                f"dataset.voc_root: {self.voc_root} has no JPEGImages/ and Annotations/. "
                "Name the folder that has them, or leave it out to download PASCAL VOC 2012."
            )
        folder = environment.data_dir() / "voc"
        return _voc_in(self.folder) or _voc_in(folder) or _fetch_voc(folder)

    def split(self, name: str) -> Split:
        folder = files.child(self._abnormal, *_SPELLINGS[name])
        if not (abnormal := images_in(folder, self.folder) if folder else []):
            raise OneClassError(
                f"{self._abnormal} has no folder of images for class {name!r}. "
                "Add it, or leave the class out with targets=[...]."
            )
        photographs = list(self._crops[name].values())
        if len(photographs) < 2:
            raise OneClassError(
                f"Class {name!r} is in {len(photographs)} VOC photograph(s), too few to split. "
                "Check dataset.voc_root, or leave the class out with targets=[...]."
            )
        # Whole photographs go to one side: two crops of one would share its background.
        # At most half of them are for testing, which only matters with a part of VOC.
        order = self.shuffled(len(photographs), f"split/{name}").tolist()
        test: list[Source] = []
        while len(test) < len(abnormal) and len(order) > (len(photographs) + 1) // 2:
            test += photographs[order.pop()]
        count = min(len(test), len(abnormal))
        train = [crop for index in sorted(order) for crop in photographs[index]]
        self._sizes[name] = len(abnormal) + sum(map(len, photographs))
        return Split(train, test[:count], self.sample(abnormal, count, f"balance/{name}"))

    def class_sizes(self) -> dict[str, int]:
        return self._sizes  # before balancing, which leaves out a few crops that the seed picks


def _voc_in(folder: Path) -> Path | None:
    for inner in ("", "VOC2012", "VOCdevkit/VOC2012", "voc"):
        if all(files.child(folder / inner, part) for part in ("JPEGImages", "Annotations")):
            return folder / inner
    return None


def _fetch_voc(folder: Path) -> Path:
    archive = download(_VOC_URL, _VOC_CHECKSUM, folder)
    with FileLock(folder / ".unpack.lock"):
        if not (folder / "VOCdevkit").exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch, files.writing_to(folder):
                unpack(archive, Path(scratch))
                os.rename(Path(scratch, "VOCdevkit"), folder / "VOCdevkit")
    return folder / "VOCdevkit" / "VOC2012"


def _crops(voc: Path) -> dict[str, dict[str, list[Source]]]:
    """List VOC's objects by class and photograph, less those marked as difficult."""
    pictures, annotations = files.child(voc, "JPEGImages"), files.child(voc, "Annotations")
    assert pictures and annotations
    paths = {Path(path).stem: path for path in files.walk(pictures, IMAGE_SUFFIXES)}
    classes = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
    crops: dict[str, dict[str, list[Source]]] = {name: defaultdict(list) for name in _SPELLINGS}
    for annotation in files.walk(annotations, (".xml",)):
        stem = Path(annotation).stem
        path = paths.get(stem, str(pictures / f"{stem}.jpg"))  # if missing, reported as unreadable
        try:
            for number, item in enumerate(ElementTree.parse(annotation).iterfind("object")):
                name = classes.get(item.findtext("name", "").strip().lower())
                if name and item.findtext("difficult", "0").strip() != "1":
                    left, top, right, bottom = (
                        round(float(item.findtext(f"bndbox/{edge}", f"no {edge}")))
                        for edge in ("xmin", "ymin", "xmax", "ymax")
                    )
                    box = left - 1, top - 1, right, bottom  # VOC counts from 1, ends included
                    crops[name][stem].append(FileImage(f"{Path(path).name}#{number}", path, box))
        except (ElementTree.ParseError, ValueError, OverflowError) as error:
            raise OneClassError(
                f"{annotation} is not a VOC annotation ({first_line(error)}). Repair or remove it."
            ) from error
    return crops
