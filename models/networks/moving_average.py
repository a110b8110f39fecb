"""Target networks that trail an online one."""

import copy
import math
from typing import TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)


def frozen_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


def momentum_at(progress: float, initial: float) -> float:
    """Rises along half a cosine from `initial` to 1 as `progress` goes from 0 to 1."""
    return 1 - (1 - initial) * (1 + math.cos(math.pi * progress)) / 2


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, momentum: float) -> None:
    """Average the parameters only: the target keeps batch-norm statistics of its own."""
    torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), 1 - momentum)
