"""The encoder and decoder that the methods which learn from pixels share."""

import torch
from torch import Tensor, nn


def normalised_error(x: Tensor, rebuilt: Tensor) -> Tensor:
    """Compute the error ‖x − x′‖²/‖x‖. ‖x‖ counts as at least 1, so black stays finite."""
    return (x - rebuilt).square().flatten(1).sum(1) / x.flatten(1).norm(dim=1).clamp(min=1)


def _quarter(size: int) -> int:
    return -(-size // 4)


class Encoder(nn.Module):
    """Two 5×5 convolutions, each halving the image, then a linear layer.

    `lenet` is Deep SVDD's form: max pooling, batch norm, and nothing that can add a constant.
    """

    def __init__(
        self, channels: int, size: int, widths: list[int], outputs: int, lenet: bool = False
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in zip([channels, widths[0]], widths, strict=True):
            layers += [nn.Conv2d(before, after, 5, 1 if lenet else 2, padding=2, bias=not lenet)]
            if lenet:
                layers += [nn.BatchNorm2d(after, eps=1e-4, affine=False)]
                layers += [nn.MaxPool2d(2, ceil_mode=True)]
            layers += [nn.LeakyReLU(0.01 if lenet else 0.2)]
        self.convolutions = nn.Sequential(*layers)
        self.head = nn.Linear(widths[1] * _quarter(size) ** 2, outputs, bias=not lenet)
        self.to(memory_format=torch.channels_last)

    def hidden(self, x: Tensor) -> Tensor:
        return self.convolutions(x).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(x))


class Decoder(nn.Module):
    """A linear layer, then two transposed convolutions, each doubling the image. Gives logits."""

    def __init__(
        self, channels: int, size: int, widths: list[int], inputs: int, batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.size = size
        side = _quarter(size)
        norm = nn.BatchNorm2d if batch_norm else nn.Identity
        self.layers = nn.Sequential(
            nn.Linear(inputs, widths[1] * side**2),
            nn.Unflatten(1, (widths[1], side, side)),
            norm(widths[1]),
            nn.ReLU(),
            nn.ConvTranspose2d(widths[1], widths[0], 4, stride=2, padding=1),
            norm(widths[0]),
            nn.ReLU(),
            nn.ConvTranspose2d(widths[0], channels, 4, stride=2, padding=1),
        )

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z)[..., : self.size, : self.size]
