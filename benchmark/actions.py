"""Changes from one view to the next, and actions, which are lists of them.

A change is declared once, in `CHANGES`. Training inputs, probe targets, the `rel_*` keys of loaded items and the
names in results and help follow from that entry. Every factor is also a change, under its own name, and a
table's factor comes before anything else of that name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from iebench.benchmark import poses
from iebench.benchmark.columns import Column, Columns, has_rotation, own_factors, scene_names, scene_values
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.latents import FACTORS, LATENT_NAMES, further_factors, group, seeded_digest
from iebench.benchmark.poses import Array

Mode = Literal["poses", "augmentations", "saccades"]
"""Where the views of a sample come from: renderings of one object, augmentations of an image, or its patches."""

_CODE_SIZE = 32


def difference(first: Array, second: Array) -> Array:
    return second - first


def _parameters(start: int, stop: int, augmentations: Array) -> Array:
    return augmentations[..., start:stop]


def shorter_turn(first: Array, second: Array) -> Array:
    return (second - first + np.pi) % (2 * np.pi) - np.pi


def _one_hot(count: int, places: Array) -> Array:
    return (places == np.arange(count)).astype(np.float64)


@lru_cache(maxsize=1 << 16)
def _code(level: str | int) -> Array:
    """A unit vector of seeded signs. Like one-hot vectors, any two are about equally far apart."""
    bits = np.unpackbits(np.frombuffer(seeded_digest(_CODE_SIZE // 8, "category", level), np.uint8))
    return (2.0 * bits - 1) / np.sqrt(_CODE_SIZE)


def _codes(levels: Sequence[str], places: Array) -> Array:
    distinct, which = np.unique(places.astype(np.int64).ravel(), return_inverse=True)
    codes = np.array([_code(levels[place] if levels else place) for place in distinct.tolist()])
    return codes.reshape(-1, _CODE_SIZE)[which].reshape(*places.shape[:-1], _CODE_SIZE)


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
    encode: Callable[[Array], Array] | None = None
    """From the `columns` to a view's value, where they are not that themselves."""
    on_circle: bool = False
    """Whether it is an angle that is probed and scored as a point of the circle."""
    source: Column | None = None
    """The column of a user's table that it is a change in."""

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
        values = values[..., [names.index(column) for column in self.columns]] if self.columns else values
        return self.encode(values) if self.encode else values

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


def _of_factor(name: str, kind: str, source: Column | None = None) -> Change:
    """A category's numbers have no order, so its change is the difference of two vectors that stand for its levels."""
    change = Change(name, 1, (source.key if source else name,), key=f"rel_{name}", source=source)
    if kind == "angle":
        return replace(change, join=shorter_turn, on_circle=bool(source) or name not in LATENT_NAMES)
    if kind != "category":
        return change
    levels = source.levels if source else ()
    if 0 < len(levels) <= _CODE_SIZE:
        return replace(change, size=len(levels), encode=partial(_one_hot, len(levels)))
    return replace(change, size=_CODE_SIZE, encode=partial(_codes, levels))


def change_named(name: str, columns: Columns = None) -> Change:
    own = own_factors(columns)
    if choose("change", name, [*own, *CHANGES, *FACTORS]) in own:
        return _of_factor(name, own[name].kind, own[name])
    if name in CHANGES:
        return CHANGES[name]
    return _of_factor(
        name, "category" if FACTORS[name].is_category else "angle" if FACTORS[name].is_angle else "number"
    )


def scene_changes(names: Sequence[str] | None = None, columns: Columns = None) -> list[Change]:
    """The changes between views whose stored latents are `names`; by default, all that renderings can have."""
    if columns is not None:
        own = [change_named(name, columns) for name in own_factors(columns)]
        return [CHANGES["rotation"]] * has_rotation(columns) + own
    changes = map(change_named, [*CHANGES, *further_factors()])
    return [each for each in changes if each.mode == "poses" and set(each.columns) <= set(names or FACTORS)]


def relative_fields(stored: Array, names: Sequence[str], columns: Columns) -> dict[str, Array]:
    """The `rel_*` keys of loaded items, from the stored latents (N, V, P) of their views."""
    values, known = scene_values(stored, columns), scene_names(names, columns)
    first, second = values[:, :-1], values[:, 1:]
    fields = {each.key: each.between(first, second, known) for each in scene_changes(names, columns) if each.key}
    return fields | ({"rel_matrix": poses.relative_matrix(first, second, "base")} if has_rotation(columns) else {})


def is_stored(change: Change, names: Sequence[str], columns: Columns) -> bool:
    """Whether a dataset has what this change is made from, with the same meaning."""
    if change.source:
        return change.source in (columns or ())
    if columns is not None:
        return change.of_view is poses.quaternion and has_rotation(columns)
    return set(change.columns) <= set(names)


@dataclass(frozen=True)
class Action:
    """Changes joined by `+`, or `none`. Its vector is theirs, in that order."""

    name: str
    columns: Columns = None
    """Of the table whose factors it may name."""

    def __post_init__(self) -> None:
        names, own = [] if self.name == "none" else str(self.name).split("+"), own_factors(self.columns)
        if not set(names) <= {*own, *CHANGES, *FACTORS}:
            changes = CHANGES if self.columns is None else [each.name for each in scene_changes(None, self.columns)]
            known = ", ".join([*changes, "none"]) + ", or a factor" * (self.columns is None)
            raise InputError(f"Unknown action {self.name!r}. Choose from: {known}. Join several with +.")
        if len(set(names)) < len(names) or len({change.mode for change in self.changes}) > 1:
            raise InputError(
                f"The action {self.name!r} cannot be. Join different changes between renderings, or augmentations."
            )

    @property
    def changes(self) -> list[Change]:
        return [] if self.name == "none" else [change_named(name, self.columns) for name in self.name.split("+")]

    @property
    def has_matrix(self) -> bool:
        """Whether it is one of `MATRICES`, and not a table's factor that is called so."""
        return self.name in MATRICES and not any(change.source for change in self.changes)

    @property
    def size(self) -> int:
        return sum(change.size for change in self.changes)

    @property
    def mode(self) -> Mode | None:
        return next((change.mode for change in self.changes), None)

    def between(self, first: Array, second: Array, names: Sequence[str] = LATENT_NAMES) -> Array:
        """(..., size), from two sets of views' factors (..., P)."""
        return np.concatenate([first[..., :0], *(change.between(first, second, names) for change in self.changes)], -1)
