"""OC-SVM, BSVM and SVDD. PyTorch builds the kernel matrix, and libsvm solves the dual."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.errors import OneClassError
from oneclass.features import Features
from oneclass.methods.base import ClosedFormMethod, Share
from oneclass.models import Model
from oneclass.models.shallow import Hyperplane, RBFMachine, Sphere, squared_distances

_TOLERANCE = 1e-5


class KernelMethod(ClosedFormMethod):
    """A method that holds the kernel matrix of its training images."""

    subsample: PositiveInt | None

    max_images: ClassVar[int] = 20_000  # a kernel matrix of 3.2 GB

    def features(self, train: Features) -> Tensor:
        if self.subsample and self.subsample < len(train):
            train = train.subset(torch.randperm(len(train))[: self.subsample].numpy())
        return train["embedding"].double()

    def check_size(self, images: int) -> None:
        if min(images, self.subsample or images) > self.max_images:
            raise OneClassError(
                f"A kernel SVM can hold {self.max_images:,} training images here, and got "
                f"{images:,}. Take a subset (dataset.max_train per class, or the method's "
                "`subsample`), or use method=mahalanobis."
            )


def _one_class_dual(kernel: Tensor, nu: float) -> Tensor:
    """Find the α that minimises αᵀKα, with Σα = 1 and 0 ≤ α ≤ 1/(νn). Overwrites `kernel`."""
    from sklearn.svm import OneClassSVM

    count = len(kernel)
    # With Σα fixed, neither an offset nor a factor moves the optimum. They make libsvm's absolute
    # tolerance mean the same for features of any scale.
    kernel -= kernel.mean()
    scale = max(float(kernel.max()), -float(kernel.min()))
    if scale == 0 or nu >= 1:
        return torch.full((count,), 1 / count, dtype=torch.float64)
    svm = OneClassSVM(kernel="precomputed", nu=nu, tol=_TOLERANCE, max_iter=1000 * count + 10**5)
    svm.random_state = 0  # unused, but it would be drawn from the caller's NumPy generator
    svm.fit(kernel.div_(scale).numpy())
    alpha = np.zeros(count)
    alpha[svm.support_] = svm.dual_coef_[0]
    return torch.from_numpy(alpha / alpha.sum())


def _on_boundary(values: Tensor, alpha: Tensor, nu: float) -> Tensor:
    """Find the score at the boundary, which is that of the free support vectors."""
    inside = alpha == 0
    outside = alpha * nu * len(alpha) > 1 - 1e-9
    if (free := ~inside & ~outside).any():
        return values[free].mean()
    return (values[outside].min() + values[inside if inside.any() else outside].max()) / 2


class OCSVM(KernelMethod):
    """The one-class SVM: the widest margin between data and origin (Schölkopf et al., 2001)."""

    kernel: Literal["auto", "linear", "rbf"]
    nu: Share
    width: PositiveFloat
    gamma: PositiveFloat | None

    def solve(self, train: Features, backbone: Backbone) -> Model:
        x = self.features(train)
        if self.kernel == "linear" or (self.kernel == "auto" and backbone.network is not None):
            alpha = _one_class_dual(x @ x.T, self.nu)
            weight = alpha @ x
            return Hyperplane(weight, rho=-_on_boundary(-x @ weight, alpha, self.nu))
        gamma = self.gamma or 1 / (self.width**2 * float(x.var(0, correction=0).sum()) or 1)
        alpha = _one_class_dual(squared_distances(x, x).mul_(-gamma).exp_(), self.nu)
        support = alpha > 0
        model = RBFMachine(x[support], alpha[support], torch.ones(()), gamma)
        scores = torch.cat([model(chunk) for chunk in x.float().split(1024)])
        model.rho = (-_on_boundary(scores, alpha, self.nu)).exp()
        return model


class BSVM(KernelMethod):
    """A linear two-class SVM between normal features and as many draws of N(0, σ²) noise."""

    C: PositiveFloat
    sigma: PositiveFloat

    max_images = KernelMethod.max_images // 2

    def solve(self, train: Features, backbone: Backbone) -> Model:
        from sklearn.svm import SVC

        normal = self.features(train)
        x = torch.cat([self.sigma * torch.randn_like(normal), normal])
        svm = SVC(
            kernel="precomputed",
            C=self.C,
            tol=_TOLERANCE,
            max_iter=1000 * len(x) + 10**5,
            random_state=0,
        )
        svm.fit((x @ x.T).numpy(), np.repeat([0, 1], len(normal)))
        weight = torch.from_numpy(svm.dual_coef_[0]) @ x[svm.support_]
        return Hyperplane(weight, rho=torch.tensor(-svm.intercept_[0]))


class SVDD(KernelMethod):
    """The smallest sphere around the data, with slack C = 1/(νn) (Tax and Duin, 2004).

    Its dual maximises Σ αᵢ‖xᵢ‖² − ‖Σ αᵢxᵢ‖². As Σα = 1, that is ½ Σ αᵢαⱼ‖xᵢ − xⱼ‖²: the
    one-class dual with the negated squared distances for a kernel.
    """

    nu: Share

    def solve(self, train: Features, backbone: Backbone) -> Model:
        relu = bool(backbone.tail.widths)  # fc7's own; elsewhere it would only throw features away
        x = self.features(train)
        x = x.relu() if relu else x
        alpha = _one_class_dual(squared_distances(x, x).neg_(), self.nu)
        centre = alpha @ x
        return Sphere(centre, _on_boundary((x - centre).square().sum(1), alpha, self.nu), relu)
