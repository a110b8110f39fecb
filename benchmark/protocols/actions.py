"""What an encoder is told about the step from one observation to another."""

import numpy as np
import torch
from torch import Tensor, nn

from iebench.benchmark import poses
from iebench.benchmark.protocols.encoder import SCENE_ACTIONS, action_of, offers
from iebench.benchmark.protocols.scores import Array

_PARTS = {
    "rotation": poses.relative_quaternion,
    "translation": poses.relative_translation,
    "colour": poses.relative_colour,
}


def actions_between(encoder: nn.Module, first: Array, second: Array) -> Tensor:
    """Float32 actions from the factors of two observations: latents, augmentation parameters or positions."""
    action = action_of(encoder)
    first, second = np.array(first, dtype=np.float64), np.array(second, dtype=np.float64)
    if action == "none":
        return torch.zeros(*first.shape[:-1], 0)
    if action not in SCENE_ACTIONS:
        return torch.from_numpy(second - first).float()
    if offers(encoder, "actions_between"):
        return getattr(encoder, "actions_between")(torch.from_numpy(first), torch.from_numpy(second)).float()  # noqa: B009
    return torch.from_numpy(np.concatenate([_PARTS[part](first, second) for part in action.split("+")], -1)).float()
