"""Deals chunks to Ray or Slurm, and watches the shared folder for their progress."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Protocol

from iebench.benchmark.builder.chunks import PlannedShard
from iebench.benchmark.builder.maker import ShardMaker
from iebench.benchmark.builder.scheduling import Assignment
from iebench.benchmark.builder.workspace import Workspace
from iebench.benchmark.errors import IebenchError
from iebench.benchmark.progress import Progress


class Cluster(Protocol):
    def slots(self) -> int:
        """How many assignments can run at once."""

    def submit(self, maker: ShardMaker, assignments: Sequence[Assignment]) -> None:
        """Have every assignment worked through, at least once."""

    def is_running_after(self, seconds: float) -> bool:
        """Tend the work for so long. Raises the error that an assignment ended with."""

    def close(self) -> None:
        """Cancel whatever still runs."""


def error_of(work: Callable[..., None], *arguments: object) -> IebenchError | OSError | None:
    """The error is returned, so that the scheduler neither retries it nor wraps it in a traceback."""
    try:
        work(*arguments)
    except (IebenchError, OSError) as error:
        return error
    return None


def see_through(cluster: Cluster, maker: ShardMaker, shards: Sequence[PlannedShard], progress: Progress) -> None:
    workspace, total = maker.workspace, sum(shard.views for shard in shards)
    with closing(cluster):
        cluster.submit(maker, _deal(workspace, shards, cluster.slots()))
        pause = 0.0
        while cluster.is_running_after(pause):
            started = time.monotonic()
            progress(total - workspace.missing_views(shards), total)
            # Listing a large build is not free on a shared file system.
            pause = max(0.5, 20 * (time.monotonic() - started))
    if missing := workspace.missing_views(shards):
        raise IebenchError(
            f"The cluster's jobs ended with {missing:,} views not made. Finished work is kept: run the build again."
        )
    progress(total, total)


def _deal(workspace: Workspace, shards: Sequence[PlannedShard], slots: int) -> list[Assignment]:
    """Whole shards when there are many, else pieces of them, so that a small run fills the cluster too."""
    missing = [(shard, workspace.missing_chunks(shard)) for shard in shards]
    step = math.ceil(sum(len(chunks) for _, chunks in missing) / (3 * slots))
    return [
        Assignment(shard, range(chunks[first].start, chunks[first : first + step][-1].start + 1))
        for shard, chunks in missing
        for first in range(0, len(chunks), step)
    ]
