"""Layer-wise adaptive rate scaling (You, Gitman and Ginsburg, 2017), as self-supervised methods use it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.linalg import vector_norm


class Lars(torch.optim.Optimizer):
    """SGD with momentum, in which a matrix's gradient g becomes (g + decay w) trust |w| / (|g| + decay |w|).

    Biases and the weights of norms are not scaled. A matrix for which |w| or |g| is 0 keeps its g.
    """

    def __init__(self, groups: Any, lr: float, *, momentum: float, weight_decay: float, trust: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            decay = group["weight_decay"]
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                update = weights.grad.add(weights, alpha=decay)
                if weights.ndim > 1:
                    size, slope = vector_norm(weights), vector_norm(weights.grad)
                    scale = group["trust"] * size / (slope + decay * size)
                    # Chosen on the device, which an `if` would wait for.
                    update = torch.where((size > 0) & (slope > 0), update * scale, weights.grad)
                if (velocity := self.state[weights].get("momentum_buffer")) is None:
                    velocity = self.state[weights]["momentum_buffer"] = update
                else:
                    velocity.mul_(group["momentum"]).add_(update)
                weights.sub_(velocity, alpha=group["lr"])
        return loss
