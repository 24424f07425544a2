"""StableAdamW (Wortsman et al., 2023), with AMSGrad's maximum as Dinomaly uses it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class StableAdamW(torch.optim.Optimizer):
    """AdamW that shortens a tensor's step where its gradient is larger than its history expects."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"])
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, gradient: Tensor, lr: float, decay: float) -> None:
        if not (state := self.state[weight]):
            state |= {name: torch.zeros_like(weight) for name in ("mean", "square", "peak")}
        state["step"] = step = state.get("step", 0) + 1
        state["mean"].lerp_(gradient, 1 - _BETAS[0])
        state["square"].mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
        torch.maximum(state["peak"], state["square"], out=state["peak"])
        expected = (state["peak"] / (1 - _BETAS[1] ** step)).sqrt_().add_(_EPSILON)
        surprise = ((gradient / expected).norm() / weight.numel() ** 0.5).clamp(min=1)
        weight.mul_(1 - lr * decay)
        weight.addcdiv_(state["mean"], expected.mul_(surprise), value=-lr / (1 - _BETAS[0] ** step))
