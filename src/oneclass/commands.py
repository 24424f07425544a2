"""What `oneclass fit`, `score`, `export` and `compare` do."""

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oneclass import files, process, progress
from oneclass.cli import FORMATS
from oneclass.errors import OneClassError, UnreadableImage

if TYPE_CHECKING:
    from oneclass.detector import Detector
    from oneclass.sources import Source

_LISTED = 10


def _check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Before the work, not after. A slip such as `--csv *.png` must not cost an image."""
    if path.is_dir():
        raise OneClassError(
            f"{path} is a folder. Name a file, such as {path / ('out' + suffixes[0])}."
        )
    if path.exists() and path.suffix.lower() not in suffixes:
        raise OneClassError(
            f"{path} exists and is not a {suffixes[0]} file, so it stays. Choose another name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise OneClassError(f"Can't write into {path.parent}. Choose another folder.")


def _holds_other_weights(path: Path) -> bool:
    """`model.safetensors` is also what the model hub calls every network."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return "oneclass" not in (file.metadata() or {})
    except SafetensorError:
        return False  # a damaged detector is there to be replaced


def _images_in(paths: list[str]) -> "Iterator[tuple[str, Source]]":
    """Each image with the argument that it came from. A shell glob brings litter along."""
    from oneclass.sources import IMAGE_SUFFIXES, as_sources

    def wanted(path: str) -> bool:
        if os.path.isdir(path):
            return not files.is_litter(os.path.basename(path)) and any(
                files.walk(path, IMAGE_SUFFIXES)
            )
        image = path.lower().endswith(IMAGE_SUFFIXES) and not files.is_litter(
            os.path.basename(path)
        )
        return image or not os.path.exists(path)  # a mistyped name must be reported

    kept = list(filter(wanted, paths)) if len(paths) > 1 else paths
    if not kept:
        raise OneClassError(f"There are no images in {paths[0]} or the other paths. Check them.")
    if ignored := len(paths) - len(kept):
        first = next(path for path in paths if not wanted(path))
        progress.say(f"Ignoring {ignored} path(s) without images, such as {_printable(first)}")
    return ((path, source) for path in kept for source in as_sources(path))


def _detector_class() -> "type[Detector]":
    process.prepare()
    # timm imports W&B wherever it is installed. That takes a second, and nothing is logged here.
    hidden = sys.modules.setdefault("wandb", None) is None  # type: ignore[arg-type]
    try:
        import timm  # noqa: F401
    finally:
        if hidden:
            del sys.modules["wandb"]
    from oneclass.detector import Detector

    return Detector


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise OneClassError(f"--set {text}: write KEY=VALUE, as in --set seed=1.")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value


def fit(arguments: Namespace) -> None:
    for path in arguments.images:
        if not os.path.exists(os.path.expanduser(path)):
            raise OneClassError(f"There is no folder or image {path}. Check the path.")
    _check_output(arguments.output, (".safetensors",))
    if arguments.output.exists() and _holds_other_weights(arguments.output):
        raise OneClassError(
            f"{arguments.output} holds weights and is not a detector, so it stays. "
            "Choose another name with -o."
        )
    settings = dict(map(_setting, arguments.set))
    if arguments.weights:
        settings["backbone.weights"] = arguments.weights
    detectors = _detector_class()

    found = list(_images_in(arguments.images))
    labels = None
    if arguments.classes:
        labels = [
            Path(root, *Path(os.path.relpath(s.name, root)).parent.parts[:1]) for root, s in found
        ]
    detector = detectors.fit(
        [source for _, source in found],
        labels,
        method=arguments.method,
        backbone=arguments.backbone,
        false_alarm_rate=arguments.false_alarm_rate,
        settings=settings,
    )
    detector.save(arguments.output)

    ranking, readable = detector.least_typical, len(found) - len(detector.skipped)
    copies = (
        f" ({readable - len(ranking)} exact copies left out)" if readable > len(ranking) else ""
    )
    print(f"Fitted {detector.method} on {len(ranking)} images{copies}.")
    print(detector.calibration)
    print("Least like the rest. If any is defective, remove it and fit again:")
    for name, value in ranking[: min(max(_LISTED, len(ranking) // 20), 50, len(ranking) // 2)]:
        print(f"  {value:9.4f}  {_printable(name)}")
    print(f"Saved {arguments.output}")


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def score(arguments: Namespace) -> None:
    for path, suffixes in (
        (arguments.csv, (".csv", ".txt")),
        (arguments.report, (".html", ".htm")),
    ):
        if path:
            _check_output(path, suffixes)
    detectors = _detector_class()
    from oneclass.reporting import gallery, tables

    detector = detectors.load(arguments.detector)
    heatmaps = arguments.heatmaps and gallery.HeatmapFolder(arguments.heatmaps, detector)
    page = arguments.report and gallery.Gallery(detector)
    sources = (s for _, s in _images_in(arguments.images) if not (heatmaps and heatmaps.holds(s)))
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        writer = arguments.csv and stack.enter_context(tables.csv_writer(arguments.csv))
        bar = stack.enter_context(progress.bar("Scoring", None, disable=not writer))
        if writer:
            writer.writerow(["image", "score", "anomalous", "error", "p_value"])
        else:
            print(f"{'score':>10}  {'p-value':>7}  {'verdict':9}  image")
        for outcome in detector.inspect(sources):
            if isinstance(outcome, UnreadableImage):
                name, kind = outcome.name, "error"
                row = ["", "", tables.spreadsheet_text(outcome.reason), ""]
                line = f"{'':10}  {'':7}  {'error':9}  {outcome}"
            else:
                name, kind = outcome.source.name, "anomalous" if outcome.anomalous else "normal"
                row = [
                    f"{outcome.score:.9g}",
                    str(int(outcome.anomalous)),
                    "",
                    f"{outcome.p_value:.6g}",
                ]
                line = f"{outcome.score:10.4f}  {outcome.p_value:7.4f}  {kind:9}  {name}"
                if heatmaps:
                    heatmaps.add(outcome)
            if writer:
                writer.writerow([tables.spreadsheet_path(name), *row])
            if not writer or kind == "error":
                print(_printable(line))
            if page:
                page.add(outcome)
            counts[kind] += 1
            bar.update()
    if page:
        files.write_text(arguments.report, page.render(counts))
    scored = counts["anomalous"] + counts["normal"]
    progress.say(f"{counts['anomalous']} of {scored} images are anomalous. {detector.calibration}")
    if counts["error"]:
        raise OneClassError(f"{counts['error']} image(s) could not be read, and have no verdict.")


def export(arguments: Namespace) -> None:
    output = arguments.output or arguments.detector.with_suffix(".onnx")
    _check_output(output, (".onnx",))
    detectors = _detector_class()

    detector = detectors.load(arguments.detector, accelerator="cpu")
    detector.export(output)
    spec = detector.extractor.backbone.spec
    shape = f"(batch, {spec.channels}, {spec.image_size}, {spec.image_size})"
    print(
        f"Saved {output}. Input `image`: float32 {shape} in [0, 1], "
        f"the whole image resized ({spec.interpolation})."
    )


def compare(arguments: Namespace) -> None:
    from oneclass.reporting import compare

    output, chosen = arguments.output, arguments.format
    if output:
        _check_output(output, tuple(FORMATS))
        if not (chosen := chosen or FORMATS.get(output.suffix.lower())):
            raise OneClassError(
                f"{output}: end the name in {', '.join(FORMATS)}, or give --format."
            )
    table = compare.table(arguments.folders, arguments.metric)
    if output:
        files.write_text(output, table.render(chosen) + "\n")
    print(table.render("text" if output else chosen or "text"))
