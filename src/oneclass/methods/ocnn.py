from typing import TYPE_CHECKING

from pydantic import PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.features import Features
from oneclass.methods import inference
from oneclass.methods.base import Share
from oneclass.methods.lightning import Batch, GradientMethod
from oneclass.models import shallow


class OCNN(GradientMethod):
    """OC-NN: a one-class SVM's loss on a network of one hidden layer (Chalapathy et al., 2018).

    The loss is ½‖w‖² + ½‖V‖² + mean(max(0, r − y))/ν − r, with r the ν-quantile of y = wᵀg(Vx).
    With a linear or ReLU g the loss has no lower bound, so the number of steps is fixed.
    """

    activation: shallow.Activation
    hidden: PositiveInt
    nu: Share

    if TYPE_CHECKING:
        model: shallow.OCNN

    def build(self, train: Features, backbone: Backbone) -> shallow.OCNN:
        return shallow.OCNN(train.shape("embedding")[0], self.hidden, self.activation)

    def training_step(self, batch: Batch) -> Tensor:
        y = self.model.normality(batch["embedding"])
        r = y.detach().quantile(self.nu)
        decay = (self.model.w.weight.square().sum() + self.model.V.weight.square().sum()) / 2
        return decay + (r - y).relu().mean() / self.nu - r

    def finish(self) -> shallow.OCNN:
        y = inference.apply(self.model.normality, self.model, self.training_set)
        self.model.r.copy_(y.quantile(self.nu))
        return self.model
