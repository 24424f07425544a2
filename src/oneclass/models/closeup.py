"""Judge the patches of one close look."""

from torch import Tensor

from oneclass.models.base import Model
from oneclass.models.likeness import Likeness
from oneclass.models.memory import PatchMemory

_BOOST = 0.2  # of a distance, for each standard deviation of likeness to a defect


class Closeup(Model):
    """What is known of good and defective patches at one scale.

    Its look takes `count` patches from a `grid` of rows and columns. Two scales share nothing,
    since what is rare or tells a defect at one is not so at the other.
    """

    memory: PatchMemory
    likeness: Likeness
    grid: list[int]
    count: int

    def __init__(
        self, memory: PatchMemory, likeness: Likeness, grid: list[int], count: int
    ) -> None:
        super().__init__(memory=memory, likeness=likeness, grid=grid, count=count)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the whitened residuals, a factor on their lengths, and how accepted each is."""
        residuals, accepted = self.memory(patches)
        # Being unlike the drawn defects must not excuse another kind.
        return residuals, 1 + _BOOST * self.likeness(residuals, patches).clamp(min=-1), accepted
