"""`oneclass fit`: make a detector from good images."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oneclass.commands import paths
from oneclass.commands.paths import images_in
from oneclass.errors import OneClassError
from oneclass.runtime.progress import printable

if TYPE_CHECKING:
    from oneclass.images.sources import Source

_LISTED = 10


def run(arguments: Namespace) -> None:
    paths.require_existing(
        [*arguments.images, *(arguments.accept or []), *(arguments.defects or [])]
    )
    paths.check_output(arguments.output, paths.DETECTOR)
    paths.refuse_other_weights(arguments.output)
    settings = dict(map(_setting, arguments.set))
    if arguments.weights:
        settings["backbone.weights"] = arguments.weights
    from oneclass.detector import Detector

    found = list(images_in(arguments.images))
    labels = _class_names(found) if arguments.classes else None
    detector = Detector.fit(
        [source for _, source in found],
        labels,
        method=arguments.method,
        backbone=arguments.backbone,
        false_alarm_rate=arguments.false_alarm_rate,
        settings=settings,
        detail=arguments.detail,
        region=arguments.region,
        accept=_sources(arguments.accept),
        defects=_sources(arguments.defects),
        note=arguments.note,
    )
    detector.save(arguments.output)

    ranking, facts = detector.least_typical, detector.provenance
    extras = {"accepted": facts.accepted, "known to be bad": facts.defects}
    more = "".join(f", {count} {kind}" for kind, count in extras.items() if count)
    print(f"Fitted {detector.method} on {len(ranking)} good image(s){more}.")
    if (view := detector.extractor.backbone.spec.view) and facts.image_size:
        print(view.describe(facts.image_size))
    print(detector.calibration)
    if len(ranking) > 1:
        print("Least like the rest. If any is defective, remove it and fit again:")
    for name, value in ranking[: min(max(_LISTED, len(ranking) // 20), 50, len(ranking) // 2)]:
        print(f"  {value:9.4f}  {printable(name)}")
    print(f"Saved {arguments.output}")


def _sources(given: list[str] | None) -> "list[Source] | None":
    return [source for _, source in images_in(given)] if given else None


def _class_names(found: "list[tuple[str, Source]]") -> list[str]:
    """Name each image's class: the subfolder of the folder given, or else the image's own folder.

    Where all have one name, as in `*/train/good`, the first names above it that differ are taken.
    """
    folders = []
    for given, source in found:
        folder = Path(os.path.abspath(source.name)).parent
        if (root := Path(os.path.abspath(os.path.expanduser(given)))).is_dir():
            folder = root.joinpath(*folder.relative_to(root).parts[:1])
        folders.append(folder)
    while len(set(folders)) > 1 and len({folder.name for folder in folders}) == 1:
        folders = [folder.parent for folder in folders]
    return [folder.name for folder in folders]


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise OneClassError(f"--set {text}: write KEY=VALUE, as in --set seed=1.")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value
