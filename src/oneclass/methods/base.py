"""The method contract. A method's fields are its settings, as its YAML gives them.

Nothing here imports Lightning, which takes as long as fitting `auto` on fifty images.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, dataclass_transform

from pydantic import Field

from oneclass import config
from oneclass.backbones import Backbone
from oneclass.backbones.view import Detail
from oneclass.features import Features
from oneclass.methods.context import Training
from oneclass.models import Model

Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1)]


@dataclass_transform(kw_only_default=True, eq_default=False)
class Method:
    closed_form: ClassVar[bool] = False  # if so, it is cheap to fit again, and gets cross-fitted
    most_folds: ClassVar[int] = 10  # of that cross-fitting
    learns_from_defects: ClassVar[bool] = False  # drawn ones, and any that the user has

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False, kw_only=True)

    @property
    def reads(self) -> tuple[str, ...]:
        """The backbone outputs that it needs."""
        return ("embedding",)

    @property
    def standardises(self) -> bool:
        """Whether its model joins scores on a scale taken from held-out images."""
        return False

    @property
    def view_detail(self) -> Detail | None:
        """How closely the backbone looks, if the view is planned from the images and no square."""
        return None

    def own_backbone(self) -> Backbone | None:
        """What takes the place of the configured backbone, if it learns from pixels."""
        return None

    def backbone_from(self, composed: config.Config) -> Backbone:
        """Build the backbone that it reads."""
        return self.own_backbone() or config.build(composed["backbone"], "backbone")

    def check_size(self, images: int) -> None:
        """Refuse more training images than it can hold, before any is read."""

    def remark(self, classes: int) -> str | None:
        """What the user should know about fitting it on so many normal classes."""
        return None

    def shown(self, drawn: Sequence[Features]) -> "Method":
        """Return a method that also learns from images with drawn defects, of these kinds."""
        raise NotImplementedError

    def taught_by(self, defects: Features) -> "Method":
        """Return a method that also learns from the features of known bad images."""
        raise NotImplementedError

    def prepared_for(self, train: Features, backbone: Backbone) -> "Method":
        """Return a method that has done what its fits on parts of `train` can share."""
        return self

    def fit(self, train: Features, training: Training) -> Model:
        """`train` has the outputs in `reads`, and each image's class number as `label`."""
        raise NotImplementedError

    def fitted(self, train: Features, training: Training) -> Model:
        """Fit a fresh copy from the seed, so that no earlier target or fold leaves a trace."""
        with training.seeded():
            model = replace(self).fit(train, training)  # type: ignore[type-var]
        return model.to(training.settings.device).eval().requires_grad_(False)


class ClosedFormMethod(Method):
    closed_form = True

    def solve(self, train: Features, backbone: Backbone) -> Model:
        raise NotImplementedError

    def fit(self, train: Features, training: Training) -> Model:
        return self.solve(train, training.backbone)
