"""Deals batches of tasks to Ray or Slurm, and watches the shared folder for their progress."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Protocol

from iebench.benchmark.builder.local import Batch, run_batches
from iebench.benchmark.builder.plan import PlannedShard
from iebench.benchmark.builder.steps import Job
from iebench.benchmark.builder.workspace import Workspace
from iebench.benchmark.errors import IebenchError
from iebench.benchmark.progress import Progress

if TYPE_CHECKING:
    from iebench.benchmark.builder.build import Execution


class Cluster(Protocol):
    def slots(self) -> int:
        """How many batches can run at once."""

    def submit(self, job: Job, batches: Sequence[Batch]) -> None:
        """Have `run_on_node` called for every batch, at least once."""

    def is_running(self) -> bool:
        """Raises the error that a batch ended with."""

    def close(self) -> None:
        """Cancel whatever still runs."""


def run_on_node(job: Job, batches: Sequence[Batch], workers: int) -> IebenchError | OSError | None:
    """The error is returned, so that the scheduler neither retries it nor wraps it in a traceback."""
    try:
        run_batches(job, batches, workers)
    except (IebenchError, OSError) as error:
        return error
    return None


def run_on_cluster(job: Job, shards: Sequence[PlannedShard], execution: "Execution", progress: Progress) -> None:
    workspace, total = job.workspace, sum(shard.views for shard in shards)

    def missing_views() -> int:
        return sum(task.views for shard in shards for task in workspace.missing_tasks(shard))

    with closing(_connect(execution, job.producer.gpus)) as cluster:
        cluster.submit(job, _deal(workspace, shards, cluster.slots()))
        while cluster.is_running():
            started = time.monotonic()
            progress(total - missing_views(), total)
            # Listing a large build is not free on a shared file system.
            time.sleep(max(0.5, 20 * (time.monotonic() - started)))
    if missing := missing_views():
        raise IebenchError(
            f"The cluster's jobs ended with {missing:,} views not made. "
            "Finished work is kept: run the same command again."
        )
    progress(total, total)


def _connect(execution: "Execution", gpus: int) -> Cluster:
    if execution.executor == "ray":
        from iebench.benchmark.builder.ray_cluster import RayCluster

        return RayCluster(execution.ray_address, execution.workers, gpus)
    from iebench.benchmark.builder.slurm_cluster import SlurmCluster

    return SlurmCluster(execution.slurm, execution.workers, gpus)


def _deal(workspace: Workspace, shards: Sequence[PlannedShard], slots: int) -> list[Batch]:
    """Whole shards when there are many, else pieces of them, so that a small run fills the cluster too."""
    missing = [(shard, workspace.missing_tasks(shard)) for shard in shards]
    step = math.ceil(sum(len(tasks) for _, tasks in missing) / (3 * slots))
    return [
        Batch(shard, range(tasks[first].start, tasks[first : first + step][-1].start + 1))
        for shard, tasks in missing
        for first in range(0, len(tasks), step)
    ]
