"""Changes from one view to the next, and actions, which are lists of them.

A change is declared once, in `CHANGES`. Training inputs, probe targets, the `rel_*` keys of loaded items and the
names in results and help follow from that entry. Every factor is also a change, under its own name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from iebench.benchmark import poses
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.latents import FACTORS, LATENT_NAMES, further_factors, group
from iebench.benchmark.poses import Array

Mode = Literal["poses", "augmentations", "saccades"]
"""Where the views of a sample come from: renderings of one object, augmentations of an image, or its patches."""


def difference(first: Array, second: Array) -> Array:
    return second - first


def _parameters(start: int, stop: int, augmentations: Array) -> Array:
    return augmentations[..., start:stop]


def _shorter_turn(first: Array, second: Array) -> Array:
    return (second - first + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Change:
    """`size` numbers that `join` makes from the values of two views."""

    name: str
    size: int
    columns: tuple[str, ...] = ()
    """The factors that it is a change in. Without any, a view's factors are its value as they stand."""
    of_view: Callable[[Array], Array] | None = None
    """A view's value, from its latents or parameters. By default it is the `columns` themselves."""
    join: Callable[[Array, Array], Array] = difference
    mode: Mode = "poses"
    key: str | None = None
    """Its key in a loaded item, if it has one."""
    probe: str | None = None
    """What its metrics begin with, if that is not its name."""
    linear: bool = False
    """Whether its published probe is a linear layer, and not an MLP."""

    @property
    def metric(self) -> str:
        return self.probe or self.name

    def value(self, factors: ArrayLike, names: Sequence[str] = LATENT_NAMES) -> Array:
        """(..., size), from views' factors (..., P), whose columns are `names`."""
        values = np.asarray(factors, dtype=np.float64)
        if self.of_view:
            return self.of_view(values)
        if absent := [column for column in self.columns if column not in names]:
            raise InputError(f"The dataset does not store {absent[0]}. Use one in which that factor varies.")
        return values[..., [names.index(column) for column in self.columns]] if self.columns else values

    def between(self, first: ArrayLike, second: ArrayLike, names: Sequence[str] = LATENT_NAMES) -> Array:
        return self.join(self.value(first, names), self.value(second, names))


CHANGES = {
    change.name: change
    for change in [
        Change("rotation", 4, group("rotation"), poses.quaternion, poses.quaternion_between, key="rel_quaternion"),
        Change("translation", 3, group("translation"), key="rel_translation"),
        Change(
            "base-translation",
            3,
            group("translation"),
            partial(poses.translation, frame="base"),
            key="rel_translation_base",
            probe="translation_base",
        ),
        Change("colour", 2, group("colour"), linear=True),
        Change("augmentation", 18, mode="augmentations"),
        Change("crop", 4, of_view=partial(_parameters, 0, 4), mode="augmentations"),
        Change("jitter", 4, of_view=partial(_parameters, 10, 14), mode="augmentations"),
        Change("blur", 1, of_view=partial(_parameters, 16, 17), mode="augmentations", linear=True),
        Change("saccade", 2, mode="saccades", probe="position"),
    ]
}
MATRICES: dict[str, Callable[[ArrayLike, ArrayLike], Array]] = {
    "rotation": poses.relative_rotation,
    "rotation+translation": partial(poses.relative_matrix, frame="object"),
    "rotation+base-translation": partial(poses.relative_matrix, frame="base"),
}
"""The actions that are also a pose matrix, (..., 3, 3) or (..., 4, 4), of two sets of latents."""
DEFAULT_ACTIONS: dict[Mode, str] = {"poses": "rotation", "augmentations": "augmentation", "saccades": "saccade"}
AUGMENTATION_GROUPS = ("crop", "jitter", "blur")
"""The changes that are some of an augmentation's 18 parameters."""


def change_named(name: str) -> Change:
    if choose("change", name, [*CHANGES, *FACTORS]) in CHANGES:
        return CHANGES[name]
    return Change(name, 1, (name,), join=_shorter_turn if FACTORS[name].is_angle else difference, key=f"rel_{name}")


def scene_changes(names: Sequence[str] | None = None) -> list[Change]:
    """The changes between renderings whose latents are `names`; by default, all that there can be."""
    changes = map(change_named, [*CHANGES, *further_factors()])
    return [each for each in changes if each.mode == "poses" and set(each.columns) <= set(names or FACTORS)]


@dataclass(frozen=True)
class Action:
    """Changes joined by `+`, or `none`. Its vector is theirs, in that order."""

    name: str

    def __post_init__(self) -> None:
        names = [] if self.name == "none" else str(self.name).split("+")
        if not set(names) <= {*CHANGES, *FACTORS}:
            known = ", ".join([*CHANGES, "none"])
            raise InputError(f"Unknown action {self.name!r}. Choose from: {known}, or a factor. Join several with +.")
        if len(set(names)) < len(names) or len({change.mode for change in self.changes}) > 1:
            raise InputError(
                f"The action {self.name!r} cannot be. Join different changes between renderings, or augmentations."
            )

    @property
    def changes(self) -> list[Change]:
        return [] if self.name == "none" else [change_named(name) for name in self.name.split("+")]

    @property
    def size(self) -> int:
        return sum(change.size for change in self.changes)

    @property
    def mode(self) -> Mode | None:
        return next((change.mode for change in self.changes), None)

    def between(self, first: Array, second: Array, names: Sequence[str] = LATENT_NAMES) -> Array:
        """(..., size), from two sets of views' factors (..., P)."""
        return np.concatenate([first[..., :0], *(change.between(first, second, names) for change in self.changes)], -1)
