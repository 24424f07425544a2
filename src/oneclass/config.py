"""From the YAML files in `conf/` to checked objects. Nothing here touches Hydra's global state."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import ConfigDict, Field, PositiveFloat, TypeAdapter, ValidationError

from oneclass import plugins
from oneclass.errors import OneClassError, first_line, unknown

Config = dict[str, Any]

_PACKAGED = Path(__file__).resolve().parent / "conf"
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).resolve().parents[2] / "conf"
_GROUPS = ("method", "backbone", "dataset", "protocol", "trainer", "logger")
_NOT_ARGUMENTS = ("_target_", "protocol", "resnet_size")  # the last two are for other groups
_CHECKS = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings outside any group. `conf/config.yaml` explains them."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    targets: list[str | int] | str | int | None
    precision: Literal["auto", "float32", "bfloat16", "int8"]
    save_detectors: bool
    save_maps: bool = False
    false_alarm_rate: Annotated[float, Field(ge=1e-9, lt=1)]
    output_dir: Path | None
    overwrite: bool
    cache_dir: Path | None
    cache_max_gb: PositiveFloat
    svm_subsample: int | None = None  # an experiment's default for every SVM's `subsample`
    capsnet_defaults: dict[str, float] | None = None  # and its defaults for CapsNet

    @classmethod
    def of(cls, config: Config) -> "Options":
        return call(cls, {key: value for key, value in config.items() if key not in _GROUPS}, "")

    @property
    def target_names(self) -> list[str] | None:
        if self.targets is None:
            return None
        return list(map(str, self.targets if isinstance(self.targets, list) else [self.targets]))


def resolved(config: DictConfig) -> Config:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except MissingMandatoryValue as error:
        raise OneClassError(f"{error.full_key} is not set. Add {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        raise OneClassError(f"{error.full_key}: {first_line(error)}") from None


def build(node: Mapping[str, Any], where: str, **extra: Any) -> Any:
    """Call the node's `_target_` with its other keys."""
    settings = {key: value for key, value in node.items() if key not in _NOT_ARGUMENTS}
    if "_target_" not in node:
        raise OneClassError(f"{where}._target_ is not set. Name its class in the YAML file.")
    try:
        target = pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise OneClassError(
            f"{where}._target_={node['_target_']} can't be found ({first_line(error)}). "
            "Check its spelling, and name its module with --plugin."
        ) from error
    return call(target, settings | extra, f"{where}.")


def call[T](target: Callable[..., T], settings: Mapping[str, Any], prefix: str) -> T:
    """Call `target` once each setting has been checked against its parameter's annotation."""
    is_class = inspect.isclass(target)
    parameters = inspect.signature(
        target.__init__ if is_class else target, eval_str=True
    ).parameters
    checked = {}
    for key, value in settings.items():
        if key not in parameters:
            raise unknown("setting", prefix + key, (prefix + p for p in parameters if p != "self"))
        if isinstance(value, dict) and "_target_" in value:
            value = build(value, prefix + key)
        checked[key] = _checked(value, parameters[key].annotation, prefix + key)
    for key, parameter in parameters.items():
        required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if required and key not in checked:
            raise OneClassError(f"{prefix}{key} is not set. Add {key} to the YAML file.")
    return target(**checked)


def _checked(value: Any, annotation: Any, name: str) -> Any:
    if annotation is inspect.Parameter.empty:
        return value
    if inspect.isclass(annotation) and isinstance(value, annotation):
        return value
    adapter: TypeAdapter[Any] = TypeAdapter(annotation, config=_CHECKS)
    errors = []
    for reading in (value, str(value)) if isinstance(value, int | float) else (value,):
        try:  # a folder named 2024 arrives as a number
            return adapter.validate_python(reading)
        except ValidationError as error:
            errors.append(error.errors()[0]["msg"])
    raise OneClassError(f"{name}={value} won't do. {errors[0].replace('Input', 'It', 1)}.")


def folders() -> list[Path]:
    """List the folders of YAML files: ours, and then those of plug-ins."""
    return list(dict.fromkeys([FOLDER, *plugins.conf_folders()]))


def choices(group: str) -> list[str]:
    return sorted({path.stem for folder in folders() for path in (folder / group).glob("*.yaml")})


def refuse_namesakes(group: str, name: str) -> None:
    """Refuse a choice that two folders offer, since either might be meant."""
    if len(found := _files(group, name)) > 1:
        raise OneClassError(
            f"{found[0]} and {found[1]} are both {group}={name}. Rename the second."
        )


def _files(group: str, name: str) -> list[Path]:
    return [path for folder in folders() if (path := folder / group / f"{name}.yaml").is_file()]


def malformed(error: yaml.YAMLError) -> OneClassError:
    return OneClassError(f"A YAML file is malformed: {' '.join(str(error).split())}. Correct it.")


def _load(group: str, name: str, chosen: dict[str, str]) -> DictConfig:
    """Load one choice of a group, over the choices of that group which its `defaults` name.

    An entry such as `override /backbone@_global_.backbone: resnet18` changes `chosen`.
    """
    if name not in choices(group):
        raise unknown(group, name, choices(group))
    refuse_namesakes(group, name)
    (path,) = _files(group, name)
    try:
        own = OmegaConf.load(path)
    except yaml.YAMLError as error:
        raise malformed(error) from error
    if not isinstance(own, DictConfig):
        raise OneClassError(f"{path} holds a list. Write its settings as key: value.")
    merged = OmegaConf.create()
    for entry in own.pop("defaults", ["_self_"]):
        if not isinstance(entry, str):
            chosen.update(
                {key.partition("@")[0].removeprefix("override /"): entry[key] for key in entry}
            )
            continue
        base, _, key = entry.partition("@")
        part = own if base == "_self_" else _load(group, base, chosen)
        merged.merge_with({key: part} if key else part)
    return merged


def compose(method: str, backbone: str | None, settings: Mapping[str, Any]) -> Config:
    """The config of a detector, as Hydra would compose it. It works inside a user's Hydra app."""
    config = OmegaConf.load(FOLDER / "config.yaml")
    assert isinstance(config, DictConfig)
    del config["hydra"]
    entries = (entry for entry in config.pop("defaults") if entry != "_self_")
    default = {group: name for entry in entries for group, name in entry.items()}
    config.method = _load("method", method, default)
    config.backbone = _load("backbone", backbone or default["backbone"], default)
    config.trainer = _load("trainer", default["trainer"], default)
    for key, value in settings.items():
        if key in _GROUPS or (isinstance(value, str) and "${" in value):
            raise OneClassError(f"{key}={value} won't do. Give a plain value, as in method.k=3.")
        OmegaConf.update(config, key, value)
    return resolved(config)
