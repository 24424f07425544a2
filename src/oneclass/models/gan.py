"""A GAN, and two ways to score an image by searching for it among what the GAN can draw."""

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from oneclass.models.autoencoders import Reconstructing
from oneclass.models.base import Details, Model
from oneclass.models.coders import Decoder, Encoder


class GAN(Model):
    latent: int

    def __init__(self, channels: int, size: int, widths: list[int], latent: int) -> None:
        super().__init__(channels=channels, size=size, widths=widths, latent=latent)
        self.generator = Decoder(channels, size, widths, latent, batch_norm=True)
        self.discriminator = Encoder(channels, size, widths, 1)

    def draw(self, z: Tensor) -> Tensor:
        return self.generator(z).sigmoid()


class LatentSearch(Reconstructing):
    """Scores an image by searching the GAN for it, alone and from the same fixed starts."""

    exportable = False
    gan: GAN
    starts: Tensor
    steps: int
    lr: float

    def search(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, and the generated images that come closest."""
        raise NotImplementedError

    def details(self, *inputs: Tensor) -> Details:
        scores, drawings = [], []
        # The search needs gradients, also inside a caller's `no_grad` or `inference_mode`.
        with torch.inference_mode(False), torch.enable_grad():
            for x in inputs[0].split(self.batch_size):
                # A search magnifies rounding, and kernels round by batch size: so it never varies.
                filler = x.new_zeros(self.batch_size - len(x), *x.shape[1:])
                score, drawing = self.search(torch.cat([x, filler]).contiguous())
                scores.append(score.detach()[: len(x)])
                drawings.append(drawing.detach()[: len(x)])
        return {"score": torch.cat(scores), "reconstruction": torch.cat(drawings)}


class AnoGAN(LatentSearch):
    """Searches the latent space for the closest generated image (Schlegl et al., 2017).

    The score is the minimum over z of (1 − λ)·Σ|x − G(z)| + λ·Σ|f(x) − f(G(z))|.
    """

    batch_size = 64
    feature_weight: float

    def __init__(
        self, gan: GAN, starts: Tensor, steps: int, lr: float, feature_weight: float
    ) -> None:
        super().__init__(gan=gan, starts=starts, steps=steps, lr=lr, feature_weight=feature_weight)

    def search(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.gan.discriminator.hidden
        wanted = features(x).detach()

        def loss(drawn: Tensor) -> Tensor:
            residual = (x - drawn).abs().flatten(1).sum(1)
            feature_error = (wanted - features(drawn)).abs().sum(1)
            return (1 - self.feature_weight) * residual + self.feature_weight * feature_error

        # Each image sets out from the start that looks most like it.
        gallery = self.gan.draw(self.starts).detach().flatten(1)
        z = self.starts[torch.cdist(x.flatten(1), gallery, p=1).argmin(1)].requires_grad_()
        optimizer = torch.optim.Adam([z], self.lr, fused=True)
        for step in range(self.steps):
            optimizer.param_groups[0]["lr"] = self.lr * (1 - step / self.steps)  # so z settles
            (z.grad,) = torch.autograd.grad(loss(self.gan.draw(z)).sum(), z)
            optimizer.step()
        drawn = self.gan.draw(z)
        return loss(drawn), drawn


class ADGAN(LatentSearch):
    """Searches from each start by a few steps on z and on a copy of the generator.

    The score is the mean final squared error over the starts (Deecke et al., 2018).
    """

    batch_size = 16
    generator_lr: float

    def __init__(
        self, gan: GAN, starts: Tensor, steps: int, lr: float, generator_lr: float
    ) -> None:
        super().__init__(gan=gan, starts=starts, steps=steps, lr=lr, generator_lr=generator_lr)

    def search(self, x: Tensor) -> tuple[Tensor, Tensor]:
        errors, drawings = zip(*(self._from(start, x) for start in self.starts), strict=True)
        closest = torch.stack(errors).argmin(0)
        return torch.stack(errors).mean(0), torch.stack(drawings)[closest, torch.arange(len(x))]

    def _from(self, start: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        def per_image(tensor: Tensor) -> Tensor:
            return tensor.detach().expand(len(x), *tensor.shape).clone().requires_grad_()

        def draw(weights: dict[str, Tensor], z: Tensor) -> Tensor:
            return functional_call(generator, weights, z[None])[0].sigmoid()

        generator = self.gan.generator
        z = per_image(start)
        weights = {name: per_image(value) for name, value in generator.named_parameters()}
        optimizer = torch.optim.Adam([z], self.lr, betas=(0.5, 0.999), fused=True)
        optimizer.add_param_group({"params": list(weights.values()), "lr": self.generator_lr})
        for _ in range(self.steps):
            optimizer.zero_grad()
            (x - vmap(draw)(weights, z)).square().sum().backward()
            optimizer.step()
        with torch.no_grad():
            drawn = vmap(draw)(weights, z)
            return (x - drawn).square().flatten(1).sum(1), drawn
