"""Match mask files to their images by name."""

from collections import Counter, defaultdict
from pathlib import Path

from oneclass.errors import OneClassError
from oneclass.images.sources import IMAGE_SUFFIXES, FileImage, Source
from oneclass.runtime import files


def pair_masks(images: list[Source], parent: Path, folder: Path) -> dict[Source, list[Source]]:
    """Find the masks in `folder` of the images in `parent`.

    Those of `a/b.png` are `a/b.png` or `a/b_mask.png`, else all in `a/b/` as in MVTec LOCO, else
    the one called `b` anywhere if no other image is.
    """
    keys: dict[Source, Path] = {
        image: _without_suffix(Path(image.path).relative_to(parent))
        for image in images
        if isinstance(image, FileImage)
    }
    paths, names = Counter(keys.values()), Counter(key.name for key in keys.values())
    by_path: dict[Path, list[Source]] = defaultdict(list)
    by_folder: dict[Path, list[Source]] = defaultdict(list)
    by_name: dict[str, list[Source]] = defaultdict(list)
    for path in files.walk(folder, IMAGE_SUFFIXES) if folder.is_dir() else ():
        mask, key = FileImage(path, path), _without_suffix(Path(path).relative_to(folder))
        by_path[key].append(mask)
        by_folder[key.parent].append(mask)
        if key.parent not in paths:  # `b/000.png` is a mask of image b, not of one called 000
            by_name[key.name].append(mask)
    paired = {}
    for image, key in keys.items():
        if paths[key] > 1:
            raise OneClassError(f"{image.name} would share its mask with another image. Rename it.")
        only = by_name[key.name] if len(by_name[key.name]) == names[key.name] == 1 else []
        if not (masks := by_path[key] or by_folder[key] or only):
            raise OneClassError(
                f"{image.name} has no mask. Add {folder / key}_mask.png, or take all masks "
                "away to go without pixel metrics."
            )
        paired[image] = masks
    return paired


def _without_suffix(path: Path) -> Path:
    return Path(str(path.with_suffix("")).lower().removesuffix("_mask"))
