"""Turn a dataset's classes into one-class tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oneclass.datasets.base import ImageDataModule
from oneclass.errors import OneClassError, unknown
from oneclass.experiments.folder import SHARED_MODEL
from oneclass.images.sources import Source


@dataclass(frozen=True)
class Task:
    target: str
    train: dict[str, list[Source]]  # the normal classes
    normal: list[Source]  # test images
    anomalous: list[Source]
    normal_labels: list[int] | None = None  # indices into `train`, where it has several classes
    shared_model: str | None = None  # its name, if the tasks have one model between them

    @property
    def model_name(self) -> str:
        return self.shared_model or self.target


Protocol = Callable[[ImageDataModule, Sequence[str] | None], list[Task]]


def one_vs_rest(data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    """The target is normal, and every other test class is anomalous."""
    return [
        Task(t, {t: data.train(t)}, data.test(t), _tests(data, data.test_classes, but=t))
        for t in _chosen(targets, data.train_classes)
    ]


def leave_one_out(data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    """The target is anomalous, and every other training class is normal."""
    offered = [name for name in data.test_classes if set(data.train_classes) - {name}]
    found = []
    for target in _chosen(targets, offered):
        train = {name: data.train(name) for name in data.train_classes if name != target}
        tests = [data.test(name) for name in train]
        normal = [image for images in tests for image in images]
        labels = [label for label, images in enumerate(tests) for _ in images]
        found.append(Task(target, train, normal, data.test(target), labels))
    return found


def paired(data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    """The target is normal, and has abnormal images of its own."""
    return [
        Task(t, {t: data.train(t)}, data.test(t), data.abnormal(t))
        for t in _chosen(targets, data.train_classes)
    ]


def multi_class(data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    """One model learns every class, without labels. Each target is tested as in `paired`."""
    chosen = _chosen(targets, data.train_classes)
    classes = {name: data.train(name) for name in data.train_classes}
    _require_training_images(classes)
    train = {"": [image for images in classes.values() for image in images]}
    return [
        Task(t, train, data.test(t), data.abnormal(t), shared_model=SHARED_MODEL) for t in chosen
    ]


def novel_set(data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    """The first half of the classes are targets. One set drawn from the rest is anomalous."""
    half = (len(data.train_classes) + 1) // 2
    chosen = _chosen(targets, data.train_classes[:half])
    novel = [image for name in data.train_classes[half:] for image in data.novel(name)]
    return [Task(t, {t: data.train(t)}, data.test(t), novel) for t in chosen]


BY_NAME: dict[str, Protocol] = {
    p.__name__: p for p in (one_vs_rest, leave_one_out, paired, multi_class, novel_set)
}


def tasks(protocol: Protocol, data: ImageDataModule, targets: Sequence[str] | None) -> list[Task]:
    found = protocol(data, targets)
    for task in found:
        _require_training_images(task.train)
        require_both_kinds(task.target, len(task.normal), len(task.anomalous))
        unmasked = [image for image in task.anomalous if image not in data.masks]
        if 0 < len(unmasked) < len(task.anomalous):  # its defect would count as good pixels
            raise OneClassError(
                f"{unmasked[0].name} has no mask, though other abnormal images have. Add it, or "
                "take all masks away to go without pixel metrics."
            )
    return found


def _require_training_images(classes: dict[str, list[Source]]) -> None:
    for name, images in classes.items():
        if not images:
            raise OneClassError(f"Class {name!r} has no training images. Add some or remove it.")


def require_both_kinds(target: str, normal: int, anomalous: int) -> None:
    if not (normal and anomalous):
        raise OneClassError(
            f"The test set of {target!r} has one class only: {normal} normal and {anomalous} "
            "anomalous readable images. AUROC needs both, so add test images of the other kind; "
            "with normal images alone, use `oneclass fit`."
        )


def _tests(data: ImageDataModule, classes: Sequence[str], but: str) -> list[Source]:
    return [image for name in classes if name != but for image in data.test(name)]


def _chosen(targets: Sequence[str] | None, offered: list[str]) -> list[str]:
    if not offered:
        raise OneClassError("The dataset has one class only. This protocol needs at least two.")
    if targets is None:
        return offered
    if not targets:
        raise OneClassError("targets is empty. Name some classes, or leave it out to run them all.")
    spellings = {name.casefold(): name for name in offered} | {name: name for name in offered}
    # Hydra reads targets=[007] as the number 7.
    spellings = {name.lstrip("0") or "0": name for name in offered if name.isdigit()} | spellings
    chosen = []
    for target in targets:
        if (name := spellings.get(target, spellings.get(target.casefold()))) is None:
            raise unknown("class in targets", target, offered)
        chosen.append(name)
    return list(dict.fromkeys(chosen))
