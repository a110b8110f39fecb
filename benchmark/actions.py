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
from iebench.benchmark.columns import Column, Columns, LatentSchema, table_factors
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.latents import FACTORS, LATENT_NAMES, MOVED, further_factors, group, seeded_digest
from iebench.benchmark.poses import Array

Mode = Literal["poses", "augmentations", "saccades"]
"""Where the views of a sample come from: renderings of one object, augmentations of an image, or its patches."""

AUGMENTATION_GROUPS = {"crop": slice(0, 4), "jitter": slice(10, 14), "blur": slice(16, 17)}
"""The changes that are some of an augmentation's 18 parameters."""

_CODE_SIZE = 32


def difference(first: Array, second: Array) -> Array:
    return second - first


def _parameters(name: str, schema: LatentSchema, augmentations: Array) -> Array:
    return augmentations[..., AUGMENTATION_GROUPS[name]]


def _base_translation(schema: LatentSchema, latents: Array) -> Array:
    return poses.translation(schema.in_published_layout(latents), "base")


def shorter_turn(first: Array, second: Array) -> Array:
    return (second - first + np.pi) % (2 * np.pi) - np.pi


def _moving_object(schema: LatentSchema, latents: Array) -> Array:
    """Its x and y on the floor, twice, and its turn. They are the camera's: x is to the right, and y away from it."""
    x, y, turn = np.moveaxis(schema.take(latents, MOVED), -1, 0)
    heading = schema.factor(latents, "camera_azimuth") + np.pi
    cos, sin = np.cos(heading), np.sin(heading)
    place = cos * x + sin * y, cos * y - sin * x
    return np.stack([*place, *place, shorter_turn(heading, turn)], axis=-1)


def _place_and_motion(first: Array, second: Array) -> Array:
    """Where the object stood, how it slid, and how it turned."""
    slide, turn = second[..., 2:4] - first[..., 2:4], shorter_turn(first[..., 4:], second[..., 4:])
    return np.concatenate([np.broadcast_to(first[..., :2], slide.shape), slide, turn], axis=-1)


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
    """One way in which two views differ, as `size` numbers. `join` makes them from the `value` of each view."""

    name: str
    size: int
    columns: tuple[str, ...] = ()
    """The factors that it is a change in. Without any, a view's factors are its value as they stand."""
    of_view: Callable[[LatentSchema, Array], Array] | None = None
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

    @property
    def is_rotation(self) -> bool:
        return self.join is poses.quaternion_between

    def value(self, factors: ArrayLike, schema: LatentSchema) -> Array:
        """Each view's value (..., size), from its factors (..., P)."""
        values = np.asarray(factors, dtype=np.float64)
        if self.of_view:
            return self.of_view(schema, values)
        if self.columns:
            values = schema.take(schema.as_seen(values), self.columns)
        return self.encode(values) if self.encode else values

    def between(self, first: ArrayLike, second: ArrayLike, schema: LatentSchema) -> Array:
        return self.join(self.value(first, schema), self.value(second, schema))

    def is_stored_in(self, schema: LatentSchema) -> bool:
        """Whether a dataset has the columns that this change is made from, with the same meaning."""
        if self.source:
            return self.source in (schema.table or ())
        if self.is_rotation:
            return schema.has_rotation
        return schema.is_scene and set(self.columns) <= set(schema.names)


CHANGES = {
    change.name: change
    for change in [
        Change(
            "rotation", 4, group("rotation"), LatentSchema.quaternions, poses.quaternion_between, key="rel_quaternion"
        ),
        Change("translation", 3, group("translation"), key="rel_translation"),
        Change(
            "base-translation",
            3,
            group("translation"),
            _base_translation,
            key="rel_translation_base",
            probe="translation_base",
        ),
        Change("colour", 2, group("colour"), linear=True),
        Change("object", 5, MOVED, _moving_object, _place_and_motion, key="rel_object"),
        Change("augmentation", 18, mode="augmentations"),
        Change("crop", 4, of_view=partial(_parameters, "crop"), mode="augmentations"),
        Change("jitter", 4, of_view=partial(_parameters, "jitter"), mode="augmentations"),
        Change("blur", 1, of_view=partial(_parameters, "blur"), mode="augmentations", linear=True),
        Change("saccade", 2, mode="saccades", probe="position"),
    ]
}
MATRICES: dict[str, Callable[[ArrayLike, ArrayLike], Array]] = {
    "rotation": poses.relative_rotation,
    "rotation+translation": partial(poses.relative_matrix, frame="object"),
    "rotation+base-translation": partial(poses.relative_matrix, frame="base"),
}
"""The rigid actions, as a pose matrix (..., 3, 3) or (..., 4, 4) of two sets of latents."""
SCALE = "scale"
DEFAULT_ACTIONS: dict[Mode, str] = {"poses": "rotation", "augmentations": "augmentation", "saccades": "saccade"}


def _of_column(column: Column, from_table: bool) -> Change:
    """A category's numbers have no order, so its change is the difference of two vectors that stand for its levels."""
    name, levels = column.name, column.levels
    change = Change(name, 1, (name,), key=f"rel_{name}", source=column if from_table else None)
    if column.kind == "angle":
        return replace(change, join=shorter_turn, on_circle=from_table or name not in LATENT_NAMES)
    if column.kind != "category":
        return change
    if 0 < len(levels) <= _CODE_SIZE:
        return replace(change, size=len(levels), encode=partial(_one_hot, len(levels)))
    return replace(change, size=_CODE_SIZE, encode=partial(_codes, levels))


def change_named(name: str, table: Columns = None) -> Change:
    own = table_factors(table)
    if choose("change", name, [*own, *CHANGES, *FACTORS]) in own:
        return _of_column(own[name], from_table=True)
    return CHANGES.get(name) or _of_column(Column.of_factor(name), from_table=False)


def scene_changes() -> list[Change]:
    """Every change that rendered views can have."""
    return [change for change in map(change_named, [*CHANGES, *further_factors()]) if change.mode == "poses"]


@dataclass(frozen=True)
class Action:
    """What a method is told about the step between two views: changes joined by `+`, or `none`."""

    name: str
    table: Columns = None
    """The table whose columns it may name."""

    def __post_init__(self) -> None:
        names = [] if self.name == "none" else str(self.name).split("+")
        own = table_factors(self.table)
        if not set(names) <= {*own, *CHANGES, *FACTORS}:
            known = [*CHANGES, "a factor's name"] if self.table is None else [*own, "augmentation"]
            raise InputError(
                f"Unknown action {self.name!r}. Choose from: {', '.join(known)} or none. Join several with +."
            )
        if len(set(names)) < len(names):
            raise InputError(f"The action {self.name!r} names a change twice. Name each once.")
        if len(modes := {change.mode for change in self.changes}) > 1:
            raise InputError(f"The action {self.name!r} mixes {' and '.join(sorted(modes))}. Join changes of one kind.")

    @property
    def changes(self) -> list[Change]:
        return [] if self.name == "none" else [change_named(name, self.table) for name in self.name.split("+")]

    @property
    def has_matrix(self) -> bool:
        """Whether it is `scale`, one of `MATRICES` or both, and not a table's factor that is called so."""
        return self._rigid in ("", *MATRICES) and not any(change.source for change in self.changes)

    @property
    def _rigid(self) -> str:
        return "+".join(name for name in self.name.split("+") if name != SCALE)

    @property
    def size(self) -> int:
        return sum(change.size for change in self.changes)

    @property
    def mode(self) -> Mode | None:
        return next((change.mode for change in self.changes), None)

    def between(self, first: Array, second: Array, schema: LatentSchema) -> Array:
        """The changes' vectors in a row (..., size), from the factors (..., P) of two sets of views."""
        vectors = [change.between(first, second, schema) for change in self.changes]
        return np.concatenate([first[..., :0], *vectors], axis=-1)

    def values(self, factors: Array, schema: LatentSchema) -> Array:
        """Each view's own values of the changes in a row (..., size)."""
        return np.concatenate([factors[..., :0], *(change.value(factors, schema) for change in self.changes)], axis=-1)

    def matrix_between(self, first: Array, second: Array, schema: LatentSchema) -> Array:
        """The action as a pose matrix G1^-1 G2, if it `has_matrix`.

        A mesh is scaled before it is posed, so with `scale` each G is the rigid one times diag(s, s, s, 1).
        """
        latents = schema.in_published_layout(first), schema.in_published_layout(second)
        if self.name in MATRICES:
            return MATRICES[self.name](*latents)
        rigid = MATRICES[self._rigid](*latents) if self._rigid else np.eye(4)
        matrix = np.tile(np.eye(4), (*first.shape[:-1], 1, 1))
        matrix[..., : rigid.shape[-1], : rigid.shape[-1]] = rigid
        matrix[..., :3, :] /= schema.factor(first, SCALE)[..., None, None]
        matrix[..., :, :3] *= schema.factor(second, SCALE)[..., None, None]
        return matrix
