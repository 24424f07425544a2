"""Boundaries around whole-image features."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneclass.models.base import Details, Model
from oneclass.runtime.kernels import linear

Activation = Literal["linear", "sigmoid", "relu"]


def squared_distances(x: Tensor, points: Tensor) -> Tensor:
    """Compute the squared distance from every row of `x` to every row of `points`."""
    centre = points.mean(0)  # far from the origin, the three terms would cancel
    x, points = x - centre, points - centre
    lengths = x.square().sum(1, keepdim=True) + points.square().sum(1)
    return linear(x, points).mul_(-2).add_(lengths).clamp_(min=0)


class Hyperplane(Model):
    """A linear boundary. The score ρ − wᵀx is positive on the anomalous side."""

    weight: Tensor
    rho: Tensor

    def __init__(self, weight: Tensor, rho: Tensor) -> None:
        super().__init__(weight=weight, rho=rho)

    def forward(self, x: Tensor) -> Tensor:
        # Summed in float64: the terms are large beside the differences between images.
        return (self.rho - (x.double() * self.weight).sum(1)).float()


class RBFMachine(Model):
    """A one-class SVM with an RBF kernel. The score is log ρ − log Σ αᵢ exp(−γ‖x − xᵢ‖²).

    It ranks as the SVM's ρ − Σ αᵢ k(x, xᵢ) does, but distant images don't all tie at ρ.
    """

    support: Tensor
    alpha: Tensor
    rho: Tensor
    gamma: float

    def __init__(self, support: Tensor, alpha: Tensor, rho: Tensor, gamma: float) -> None:
        super().__init__(support=support, alpha=alpha, rho=rho, gamma=gamma)

    def forward(self, x: Tensor) -> Tensor:
        exponents = self.alpha.log() - self.gamma * squared_distances(x, self.support)
        top = exponents.amax(1, keepdim=True)
        return self.rho.log() - top[:, 0] - (exponents - top).exp().sum(1).log()


class Sphere(Model):
    """A spherical boundary. The score is ‖x − c‖² − R²."""

    centre: Tensor
    squared_radius: Tensor
    relu: bool

    def __init__(self, centre: Tensor, squared_radius: Tensor, relu: bool) -> None:
        super().__init__(centre=centre, squared_radius=squared_radius, relu=relu)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu() if self.relu else x
        return (x - self.centre).square().sum(1) - self.squared_radius


class Gaussians(Model):
    """The Mahalanobis distance of x/‖x‖ to the nearest class, under S + ridge·I.

    With S = Σ λ vvᵀ, that inverse is (I − Σ λ/(λ + ridge) vvᵀ)/ridge. `axes` holds each class's
    √(λ/(λ + ridge))·v, so few images of many dimensions need no dim × dim matrix.
    """

    means: Tensor  # (classes, dim)
    axes: Tensor  # (classes, rank, dim)
    ridge: float
    labels: list[int]  # each mean's class: one without readable images has no mean

    def __init__(
        self, means: Tensor, axes: Tensor, ridge: float, labels: list[int] | None = None
    ) -> None:
        labels = labels or list(range(len(means)))
        super().__init__(means=means, axes=axes, ridge=ridge, labels=labels)

    def details(self, *inputs: Tensor) -> Details:
        offsets = F.normalize(inputs[0], dim=1) - self.means[:, None]
        squared = offsets.square().sum(2) - (offsets @ self.axes.mT).square().sum(2)
        least, nearest = squared.min(0)
        label = nearest.new_tensor(self.labels)[nearest]
        return {"score": (least.clamp(min=0) / self.ridge).sqrt(), "label": label}

    def forward(self, x: Tensor) -> Tensor:
        return self.details(x)["score"]


class OCNN(Model):
    """A network of one hidden layer. The score is r − wᵀg(Vx) (Chalapathy et al., 2018)."""

    activation: Activation
    r: Tensor

    def __init__(self, dim: int, hidden: int, activation: Activation) -> None:
        super().__init__(dim=dim, hidden=hidden, activation=activation)
        self.V = nn.Linear(dim, hidden, bias=False)
        self.g = {"linear": nn.Identity, "sigmoid": nn.Sigmoid, "relu": nn.ReLU}[activation]()
        self.w = nn.Linear(hidden, 1, bias=False)
        self.register_buffer("r", torch.zeros(()))

    def normality(self, x: Tensor) -> Tensor:
        return self.w(self.g(self.V(x)))[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        return self.r - self.normality(x)
