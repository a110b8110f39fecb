"""What render, saliency and import each give the builder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iebench.benchmark.builder.plan import Item
from iebench.benchmark.shards import Sample


class Produced(NamedTuple):
    samples: Sequence[Sample]
    """One for each of the item's views."""
    notices: Sequence[str] = ()


class Failed(NamedTuple):
    """This item is unusable; it is logged and the rest go on. The reason is stored, so it holds no absolute path."""

    reason: str


class Producer(ABC):
    """Makes samples from items. It is pickled to each worker, so heavy state belongs in `start`.

    An InputError, MissingDependencyError or DamagedDatasetError that it raises stops the build. Any other
    exception counts as a crash: the task is tried again in a new worker, and the item that keeps crashing is skipped.
    """

    gpus: int = 0
    """GPUs that a cluster must give each worker."""

    def start(self, slot: int) -> None:  # noqa: B027
        """Called once in each worker. `slot` counts the workers on this machine from 0."""

    @abstractmethod
    def produce(self, items: Sequence[Item]) -> Iterator[Produced | Failed]:
        """One outcome for each item, in order."""

    def patience(self, items: Sequence[Item]) -> float:
        """Seconds after which a task of these items counts as hung."""
        return 600.0

    def close(self) -> None:  # noqa: B027
        """Called when a worker has no more to do."""
