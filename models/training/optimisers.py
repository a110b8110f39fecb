"""The optimiser and its learning rate."""

import math
from typing import Any

import torch
from torch import nn

from iebench.models.config import Config


def build_optimiser(method: nn.Module, config: Config) -> torch.optim.Optimizer:
    trained = [weights for weights in method.parameters() if weights.requires_grad]
    matrices = [weights for weights in trained if weights.ndim > 1]
    vectors = [weights for weights in trained if weights.ndim <= 1]
    if config.optimiser == "lars":
        return _lars(matrices, vectors, config)
    vector_decay = config.weight_decay if config.decay_vectors else 0.0
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": vector_decay}]
    if config.optimiser == "sgd":
        return torch.optim.SGD(groups, config.lr, momentum=config.sgd_momentum, weight_decay=config.weight_decay)
    kind = torch.optim.AdamW if config.optimiser == "adamw" else torch.optim.Adam
    return kind(groups, config.lr, weight_decay=config.weight_decay, fused=trained[0].device.type != "mps")


def _lars(matrices: list[nn.Parameter], vectors: list[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    """timm's, with a hook for two rules of weight decay."""
    from timm.optim import Lars

    @torch.no_grad()
    def adjust_decay(*arguments: object) -> None:
        # timm scales every group that has a decay, and vectors must not be scaled.
        for weights in vectors if config.decay_vectors else []:
            if weights.grad is not None:
                weights.grad.add_(weights, alpha=config.weight_decay)
        # A matrix has a gradient of 0 in a residual branch that starts at zero. This cancels its unscaled decay.
        for weights in matrices:
            if weights.grad is not None:
                weights.grad.copy_(torch.where(weights.grad.any(), weights.grad, -config.weight_decay * weights))

    groups = [{"params": matrices, "weight_decay": config.weight_decay, "always_adapt": True}, {"params": vectors}]
    optimiser = Lars(groups, config.lr, momentum=config.sgd_momentum, trust_coeff=config.lars_trust, eps=0.0)
    optimiser.register_step_pre_hook(adjust_decay)
    return optimiser


def restore_optimiser(optimiser: torch.optim.Optimizer, moments: dict[int, Any]) -> None:
    """Load the `state` of an earlier `state_dict`, which may come from another kind of device."""
    optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
    for weights, state in optimiser.state.items():
        for name in state.keys() & {"exp_avg", "exp_avg_sq", "momentum_buffer"}:
            # A fused step walks the memory of weights and moments together, so their layouts must agree.
            state[name] = torch.empty_like(weights).copy_(state[name])


def learning_rate(config: Config, epoch: int) -> float:
    """Constant within an epoch: a linear warm-up, then constant or half a cosine."""
    if epoch < config.warmup_epochs:
        return config.warmup_lr + (config.lr - config.warmup_lr) * epoch / config.warmup_epochs
    if config.schedule == "constant":
        return config.lr
    progress = (epoch - config.warmup_epochs) / (config.epochs - config.warmup_epochs)
    return config.final_lr + (config.lr - config.final_lr) * (1 + math.cos(math.pi * progress)) / 2
