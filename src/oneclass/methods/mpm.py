import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod
from oneclass.methods.gaussian import principal_axes
from oneclass.models import Model
from oneclass.models.shallow import Hyperplane


class MPM(ClosedFormMethod):
    """The single-class minimax probability machine (Lanckriet et al., 2002).

    a = S⁻¹m / (ζ(ζ − κ)), with ζ = √(mᵀS⁻¹m) and κ = √(α/(1 − α)). Normal where aᵀx ≥ 1.
    """

    alpha: Annotated[float, Field(gt=0, lt=1)]
    components: PositiveInt
    ridge: NonNegativeFloat

    def solve(self, train: Features, backbone: Backbone) -> Model:
        mean, variances, axes = principal_axes(train, unit_length=False)
        variances, axes = variances[: self.components], axes[: self.components]
        ridge = self.ridge * variances.mean()
        if ridge > 0:
            # With few images, most of the mean lies outside the components. Along that part the
            # data does not vary at all, which makes it the best direction there is.
            outside = F.normalize(
                mean - (axes @ mean) @ axes, dim=0, eps=1e-6 * float(mean.norm()) + 1e-300
            )
            axes, variances = torch.cat([axes, outside[None]]), F.pad(variances, (0, 1))
        m = axes @ mean
        if not m.any():  # no spread, or none along the mean: the mean itself is the direction
            return Hyperplane(mean / (mean.square().sum() + 1e-30), rho=torch.ones(()))
        direction = m / (variances + ridge)
        zeta, kappa = (m @ direction).sqrt(), math.sqrt(self.alpha / (1 - self.alpha))
        # Where ζ ≤ κ no such half-space exists. The direction still ranks, so only κ gives way.
        a = direction / (zeta * (zeta - kappa if zeta > kappa else zeta))
        return Hyperplane(a @ axes, rho=torch.ones(()))
