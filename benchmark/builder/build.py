"""Builds a dataset from a plan, doing only what an earlier run left undone."""

import errno
import logging
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from iebench.benchmark.builder.claim import claim
from iebench.benchmark.builder.finish import finish
from iebench.benchmark.builder.local import Batch, run_batches
from iebench.benchmark.builder.plan import Plan, PlannedShard
from iebench.benchmark.builder.producer import Producer
from iebench.benchmark.builder.resume import take_stock
from iebench.benchmark.builder.steps import Job
from iebench.benchmark.builder.workspace import Workspace
from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import IebenchError, InputError, choose
from iebench.benchmark.progress import Progress, no_progress
from iebench.benchmark.shards import Manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Execution:
    """Where and how a build runs. None of it changes the bytes."""

    workers: int | None = None
    """None for every usable core; 0 runs in this process, with no guard against crashes."""
    executor: str = "local"
    ray_address: str | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False
    timeout: float | None = None
    """Seconds after which a task counts as hung; None leaves it to the producer."""

    def __post_init__(self) -> None:
        choose("executor", self.executor, ["local", "ray", "slurm"])
        for flag, given, executor in [("--ray-address", self.ray_address, "ray"), ("--slurm", self.slurm, "slurm")]:
            if given and self.executor != executor:
                raise InputError(f"{flag} has no effect without --executor {executor}. Add that, or leave it out.")


def build(
    plan: Plan,
    producer: Producer,
    out: str | os.PathLike[str],
    execution: Execution | None = None,
    progress: Progress = no_progress,
) -> Manifest:
    """Make, finish or repair the dataset in `out`. Progress counts views."""
    execution = execution or Execution()
    shards = plan.shards()
    if not shards:
        raise InputError("There is nothing to build: the source holds no objects.")
    workspace = Workspace(Path(out).absolute(), plan.identify(shards))
    job = Job(workspace, producer, execution.strict, execution.timeout)
    try:
        with claim(workspace, plan.stored_recipe()) as earlier:
            take_stock(workspace, shards, earlier)
            total = sum(shard.views for shard in shards)
            missing = sum(task.views for shard in shards for task in workspace.missing_tasks(shard))
            if missing < total:
                log.info("%s already has %s of its %s views.", out, f"{total - missing:,}", f"{total:,}")
            _check_space(workspace.out, plan, missing)
            _execute(job, shards, execution, total - missing, progress)
            return finish(workspace, plan, shards, earlier)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise IebenchError(
            f"Cannot write to {out}: {os.strerror(error.errno)}. Finished work is kept: "
            "free some space and run the same command again."
        ) from None


def _check_space(out: Path, plan: Plan, views: int) -> None:
    needed = plan.estimated_bytes(views)
    # A shard and its parts exist side by side for a moment.
    needed += min(needed, plan.shard_bytes)
    if needed > (free := shutil.disk_usage(out).free):
        raise IebenchError(
            f"{out} needs about {needed / 1e6:,.0f} MB more, but its disk has {free / 1e6:,.0f} MB free. "
            "Free some space, or choose another --out."
        )


def _execute(job: Job, shards: list[PlannedShard], execution: Execution, done: int, progress: Progress) -> None:
    total = sum(shard.views for shard in shards)
    progress(done, total)
    if execution.executor != "local" and done < total:
        from iebench.benchmark.builder.cluster import run_on_cluster

        run_on_cluster(job, shards, execution, progress)

    def advance(views: int) -> None:
        nonlocal done
        done += views
        progress(done, total)

    # After a cluster's run, this only assembles shards whose last parts came from different nodes at once.
    workers = usable_cores() if execution.workers is None else execution.workers
    run_batches(job, [Batch.whole(shard) for shard in shards], workers, advance)
