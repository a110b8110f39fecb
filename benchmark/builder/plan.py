"""What a dataset will hold, and in which shard, decided before any work is done."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import seeded_digest
from iebench.benchmark.splits import check_split_name

SHARD_BYTES = 100_000_000


class Item(NamedTuple):
    """One object, or one plain image: its views are made together and never span shards."""

    synset: str
    model: str
    label: int
    split: str
    views: int = 1
    source: Any = None
    """Whatever the producer needs to find it; small and picklable."""

    @property
    def name(self) -> str:
        return f"{self.synset}/{self.model}".lstrip("/")


class Task(NamedTuple):
    """Adjacent items of one shard: the unit of work and of resuming."""

    shard: str
    start: int
    items: Sequence[Item]

    @property
    def views(self) -> int:
        return sum(item.views for item in self.items)

    def one_by_one(self) -> list["Task"]:
        return [Task(self.shard, self.start + number, [item]) for number, item in enumerate(self.items)]


class PlannedShard(NamedTuple):
    path: str
    tasks: Sequence[Task]

    @property
    def views(self) -> int:
        return sum(task.views for task in self.tasks)


@dataclass(frozen=True)
class Plan:
    kind: str
    recipe: dict[str, Any]
    """All that decides the bytes, as JSON values. No path of this machine, worker count or time."""
    classes: Sequence[str]
    items: Sequence[Item]
    bytes_per_view: int
    """An estimate of the pictures' bytes that follows from the recipe alone; it sizes shards and checks the disk."""
    seed: int = 0
    channel_order: str = "rgb"
    items_per_task: int = 1
    """Aim for tasks of a second or so. A producer is handed one task at a time."""
    shuffle: bool = True
    """False keeps the items' order within each split, for sources that can only be read in sequence."""
    shard_bytes: int = SHARD_BYTES

    def stored_recipe(self) -> dict[str, Any]:
        return json.loads(json.dumps({**self.recipe, "seed": self.seed, "channel_order": self.channel_order}))

    def estimated_bytes(self, views: int) -> int:
        # Tar headers, padding, `cls` and `json`.
        return views * (self.bytes_per_view + 3_000)

    def shards(self) -> list[PlannedShard]:
        """Membership follows from counts, never from bytes, so that it is the same in every run."""
        by_split: dict[str, list[Item]] = {}
        seen = set()
        for item in _in_seeded_order(self.items, self.seed, "shards") if self.shuffle else self.items:
            if (item.split, item.synset, item.model) in seen:
                raise InputError(f"{item.name} is listed twice. Give each object a name of its own.")
            seen.add((item.split, item.synset, item.model))
            by_split.setdefault(item.split, []).append(item)
        views_per_shard = max(1, self.shard_bytes // self.estimated_bytes(1))
        shards = []
        for split in sorted(by_split, key=lambda name: (name != "train", name)):
            for number, items in enumerate(_fill(by_split[check_split_name(split)], views_per_shard)):
                path, step = f"{split}/{number:06d}.tar", self.items_per_task
                tasks = [Task(path, start, items[start : start + step]) for start in range(0, len(items), step)]
                shards.append(PlannedShard(path, tasks))
        return shards

    def identify(self, shards: Sequence[PlannedShard]) -> str:
        digest = hashlib.sha256(
            json.dumps([self.kind, self.stored_recipe(), list(self.classes)], sort_keys=True).encode()
        )
        for shard in shards:
            items = [item for task in shard.tasks for item in task.items]
            names = [(item.synset, item.model, int(item.label), int(item.views)) for item in items]
            digest.update(json.dumps([shard.path, names]).encode())
        return digest.hexdigest()[:32]


def _fill(items: Sequence[Item], capacity: int) -> Iterator[list[Item]]:
    shard: list[Item] = []
    views = 0
    for item in items:
        if shard and views + item.views > capacity:
            yield shard
            shard, views = [], 0
        shard.append(item)
        views += item.views
    yield shard


class _Named(Protocol):
    @property
    def synset(self) -> str: ...
    @property
    def model(self) -> str: ...


_NamedT = TypeVar("_NamedT", bound=_Named)


def _in_seeded_order(items: Iterable[_NamedT], seed: int, purpose: str) -> list[_NamedT]:
    return sorted(items, key=lambda item: seeded_digest(16, purpose, seed, item.synset, item.model))


def limit_items(items: Sequence[_NamedT], limit: int | None, seed: int = 0) -> list[_NamedT]:
    """The first `limit` of a seeded order that takes from each class (and split) in turn, in their first order."""
    if limit is None or limit >= len(items):
        return list(items)
    groups: dict[tuple[str, str], list[_NamedT]] = {}
    for item in _in_seeded_order(items, seed, "limit"):
        groups.setdefault((getattr(item, "split", ""), item.synset), []).append(item)
    in_turn = (item for turn in itertools.zip_longest(*groups.values()) for item in turn if item is not None)
    taken = {id(item) for item in itertools.islice(in_turn, limit)}
    return [item for item in items if id(item) in taken]
