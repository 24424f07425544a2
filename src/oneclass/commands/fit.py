import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from oneclass.commands.paths import check_output, images_in, printable
from oneclass.errors import OneClassError

_LISTED = 10


def run(arguments: Namespace) -> None:
    for path in arguments.images:
        if not os.path.exists(os.path.expanduser(path)):
            raise OneClassError(f"There is no folder or image {path}. Check the path.")
    check_output(arguments.output, (".safetensors",))
    if arguments.output.exists() and _holds_other_weights(arguments.output):
        raise OneClassError(
            f"{arguments.output} holds weights and is not a detector, so it stays. "
            "Choose another name with -o."
        )
    settings = dict(map(_setting, arguments.set))
    if arguments.weights:
        settings["backbone.weights"] = arguments.weights
    from oneclass.detector import Detector

    found = list(images_in(arguments.images))
    labels = None
    if arguments.classes:
        labels = [
            Path(root, *Path(os.path.relpath(s.name, root)).parent.parts[:1]) for root, s in found
        ]
    detector = Detector.fit(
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
        print(f"  {value:9.4f}  {printable(name)}")
    print(f"Saved {arguments.output}")


def _holds_other_weights(path: Path) -> bool:
    """`model.safetensors` is also what the model hub calls every network."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return "oneclass" not in (file.metadata() or {})
    except SafetensorError:
        return False  # a damaged detector is there to be replaced


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise OneClassError(f"--set {text}: write KEY=VALUE, as in --set seed=1.")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value
