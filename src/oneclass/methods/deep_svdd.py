from typing import TYPE_CHECKING, Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from oneclass.backbones import Backbone
from oneclass.errors import OneClassError
from oneclass.features import Features
from oneclass.methods import inference
from oneclass.methods.base import Share
from oneclass.methods.generative import Widths
from oneclass.methods.lightning import Batch, PixelMethod
from oneclass.models import autoencoders
from oneclass.models.coders import Decoder
from oneclass.runtime import distributed


class DeepSVDD(PixelMethod):
    """Deep SVDD: a network that maps normal images close to one point (Ruff et al., 2018).

    The loss is the mean of d = ‖φ(x) − c‖², or the soft boundary R² + mean(max(0, d − R²))/ν.
    The first steps train φ as an autoencoder's encoder. Then c is fixed at its mean output.
    """

    objective: Literal["one_class", "soft_boundary"]
    nu: Share
    widths: Widths
    latent: PositiveInt
    weight_decay: NonNegativeFloat
    pretraining_share: Annotated[float, Field(ge=0, lt=1)]
    pretraining_lr: NonNegativeFloat
    contrast_norm: bool

    if TYPE_CHECKING:
        model: autoencoders.DeepSVDD

    def build(self, train: Features, backbone: Backbone) -> autoencoders.DeepSVDD:
        shape = train.shape("pixels")[0], self.image_size, self.widths, self.latent
        model = autoencoders.DeepSVDD(*shape, self.contrast_norm)
        self.decoder = Decoder(*shape, batch_norm=True)
        prepared = (model.prepare(batch["pixels"]) for batch in train.batches(1024))
        model.bounds = torch.stack(
            torch.cat([torch.stack(x.aminmax()) for x in prepared]).aminmax()
        )
        return model

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )

    def training_step(self, batch: Batch) -> Tensor:
        x, optimizer = batch["pixels"], self.trainer.optimizers[0]
        switch = int(self.pretraining_share * self.total_steps)
        pretraining = self.global_step < switch
        optimizer.param_groups[0]["lr"] = self.pretraining_lr if pretraining else self.lr
        if pretraining:
            x = self.model.prepare(x)
            return (
                (self.decoder(self.model.encoder(x)).sigmoid() - x)
                .square()
                .flatten(1)
                .sum(1)
                .mean()
            )
        if self.global_step == switch:
            self._fix_centre()
            optimizer.state.clear()  # Adam's moments belong to the other loss
        distances = self.model.squared_distance(x)
        if self.objective == "one_class":
            return distances.mean()
        squared_radius = distances.detach().quantile(1 - self.nu)
        return squared_radius + (distances - squared_radius).relu().mean() / self.nu

    def _recompute_batch_norm(self) -> None:
        """Recompute batch norm's statistics, which lag behind the weights and shift the scores."""
        norms = [m for m in self.model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        sample = self.training_set.subset(slice(None, None, -(-len(self.training_set) // 4096)))
        with torch.no_grad():
            self.model.train().embed(sample["pixels"].to(self.model.centre.device))
        self.model.eval()

    def _fix_centre(self) -> None:
        self._recompute_batch_norm()
        mean = inference.apply(self.model.embed, self.model, self.training_set).mean(0)
        # At c = 0, zero weights would be a perfect and useless solution.
        centre = torch.where(mean < 0, mean.clamp(max=-0.1), mean.clamp(min=0.1))
        self.model.centre.copy_(centre)
        distributed.copy_from_first([self.model.centre])
        self.model.train()

    def finish(self) -> autoencoders.DeepSVDD:
        self._recompute_batch_norm()
        codes = inference.apply(self.model.embed, self.model, self.training_set)
        if codes.std(0, correction=0).norm() <= 1e-5 * self.model.centre.norm().item():
            raise OneClassError(
                "Deep SVDD collapsed: it maps every training image to the same point. Check that "
                "the images differ, or lower method.lr, method.weight_decay or the steps."
            )
        if self.objective == "soft_boundary":
            distances = (codes - self.model.centre.cpu()).square().sum(1)
            self.model.squared_radius.copy_(distances.quantile(1 - self.nu))
        return self.model
