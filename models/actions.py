"""Actions: what a method is told about the change from one view to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from iebench.benchmark import poses
from iebench.benchmark.errors import choose

Mode = Literal["poses", "augmentations", "saccades"]
"""Where the views of a sample come from: renderings of one object, augmentations of an image, or its patches."""

CHANGE_SIZES = {"rotation": 4, "translation": 3, "base-translation": 3, "colour": 2, "augmentation": 18, "saccade": 2}

SCENE_CHANGES: dict[str, Callable[[Any, Any], Any]] = {
    "rotation": poses.relative_quaternion,
    "translation": partial(poses.relative_translation, frame="object"),
    "base-translation": partial(poses.relative_translation, frame="base"),
    "colour": poses.relative_colour,
}
_MATRICES: dict[str, Callable[[Any, Any], Any]] = {
    "rotation": poses.relative_rotation,
    "rotation+translation": partial(poses.relative_matrix, frame="object"),
    "rotation+base-translation": partial(poses.relative_matrix, frame="base"),
}
MATRIX_ACTIONS = tuple(_MATRICES)
ACTIONS = (*MATRIX_ACTIONS, *(f"{name}+colour" for name in MATRIX_ACTIONS), "augmentation", "saccade", "none")
DEFAULT_ACTIONS: dict[Mode, str] = {"poses": "rotation", "augmentations": "augmentation", "saccades": "saccade"}


def mode_of(change: str) -> Mode:
    """The mode whose views differ by this change."""
    return "poses" if change in SCENE_CHANGES else "augmentations" if change == "augmentation" else "saccades"


@dataclass(frozen=True)
class Action:
    """Changes joined by `+`. Its vector is theirs, in that order."""

    name: str

    def __post_init__(self) -> None:
        choose("action", self.name, ACTIONS)

    @property
    def changes(self) -> list[str]:
        return [] if self.name == "none" else self.name.split("+")

    @property
    def size(self) -> int:
        return sum(CHANGE_SIZES[change] for change in self.changes)

    def vectors(self, first: Tensor, second: Tensor) -> Tensor:
        """(..., size) between two sets of latents (..., 10)."""
        parts = [_between(SCENE_CHANGES[change], first, second) for change in self.changes]
        return torch.cat([first[..., :0].float(), *parts], dim=-1)

    def matrices(self, first: Tensor, second: Tensor) -> Tensor:
        """(..., 3, 3) or (..., 4, 4) between two sets of latents, for one of `MATRIX_ACTIONS`."""
        return _between(_MATRICES[self.name], first, second)


def scene_changes(first: Tensor, second: Tensor) -> dict[str, Tensor]:
    return {name: _between(change, first, second) for name, change in SCENE_CHANGES.items()}


def _between(change: Callable[[Any, Any], Any], first: Tensor, second: Tensor) -> Tensor:
    return torch.from_numpy(change(first.cpu().numpy(), second.cpu().numpy())).float().to(first.device)
