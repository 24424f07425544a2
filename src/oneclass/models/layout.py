"""Compare what is where in an image with what is where in good images."""

from torch import Tensor

from oneclass.models.base import Model
from oneclass.runtime.kernels import linear


class Layout(Model):
    """Rebuilds the overview as one weighted sum of good images' overviews, and maps the error.

    A part that is missing, misplaced or of the wrong kind is made of familiar patches, but no
    single sum explains both it and the rest. `axes` spans the sums, as in `Gaussians`.
    """

    reads = ("overview",)
    channels: Tensor  # reduces each patch
    mean: Tensor
    axes: Tensor
    whitening: Tensor  # of a patch's error, by that of good images

    def __init__(self, channels: Tensor, mean: Tensor, axes: Tensor, whitening: Tensor) -> None:
        super().__init__(channels=channels, mean=mean, axes=axes, whitening=whitening)

    def forward(self, overview: Tensor) -> Tensor:
        offsets = linear(overview.float(), self.channels) - self.mean
        rebuilt = linear(offsets.flatten(1), self.axes) @ self.axes
        return linear(offsets - rebuilt.view_as(offsets), self.whitening).norm(dim=3)
