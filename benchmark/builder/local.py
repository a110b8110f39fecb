"""Works through tasks on one machine. Ray and Slurm run this same function on each node."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from iebench.benchmark.builder.plan import PlannedShard, Task
from iebench.benchmark.builder.pool import InlinePool, Lost, WorkerPool
from iebench.benchmark.builder.steps import Job, Step, describe_entry
from iebench.benchmark.builder.workspace import Remarks
from iebench.benchmark.errors import IebenchError, InputError

log = logging.getLogger(__name__)

# A step gets three tries if it crashes, and two if it hangs.
_MAX_STRIKES, _STRIKES_FOR_A_HANG = 3, 2
# So many objects in a row are no accident: the fault is the machine's or the engine's.
_MAX_SKIPS_IN_A_ROW = 8


class Batch(NamedTuple):
    """The tasks of a shard that start at these items."""

    shard: PlannedShard
    starts: range

    @classmethod
    def whole(cls, shard: PlannedShard) -> "Batch":
        return cls(shard, range(shard.tasks[-1].start + len(shard.tasks[-1].items)))


def run_batches(job: Job, batches: Sequence[Batch], workers: int, advance: Callable[[int], None] | None = None) -> None:
    """Do what is missing of `batches`, and assemble each shard whose parts are then all there."""
    if not job.workspace.staging.is_dir():
        raise IebenchError(f"{job.workspace.out} is not being built, or this node does not see that folder.")
    schedule = _Schedule(job, batches)
    with closing(WorkerPool(job, workers) if workers else InlinePool(job)) as pool:
        while schedule.waiting or pool.is_busy():
            while schedule.waiting and pool.has_room():
                pool.submit(schedule.waiting.popleft())
            for step, outcome in pool.wait():
                remarks = schedule.after_loss(step, outcome) if isinstance(outcome, Lost) else outcome
                if remarks is not None and isinstance(step, Task):
                    _tell(remarks, job.strict)
                    schedule.after_task(step, skipped=isinstance(outcome, Lost))
                    if advance:
                        advance(step.views)


def _tell(remarks: Remarks, strict: bool) -> None:
    for notice in remarks.notices:
        log.warning("%s", describe_entry(notice))
    for failure in remarks.failures:
        if strict:
            raise InputError(f"{describe_entry(failure)} (Without --strict, it is logged and skipped.)")
        log.warning("Skipped %s", describe_entry(failure))


class _Schedule:
    def __init__(self, job: Job, batches: Sequence[Batch]) -> None:
        self._job = job
        self._shards = {batch.shard.path: batch.shard for batch in batches}
        tasks = [
            task for shard, starts in batches for task in job.workspace.missing_tasks(shard) if task.start in starts
        ]
        self.waiting: deque[Step] = deque(tasks)
        self._unfinished = Counter(task.shard for task in tasks)
        self._strikes: Counter[tuple[object, ...]] = Counter()
        self._skips_in_a_row = 0
        for path in self._shards:
            self._assemble_if_ready(path)

    def _assemble_if_ready(self, path: str) -> None:
        workspace, shard = self._job.workspace, self._shards[path]
        if not (self._unfinished[path] or workspace.is_finished(path) or workspace.missing_tasks(shard)):
            self.waiting.appendleft(shard)

    def after_task(self, task: Task, skipped: bool) -> None:
        self._skips_in_a_row = self._skips_in_a_row + 1 if skipped else 0
        self._unfinished[task.shard] -= 1
        self._assemble_if_ready(task.shard)

    def after_loss(self, step: Step, lost: Lost) -> Remarks | None:
        """Try again, since the cause may have been outside; then narrow the blame to one item, and skip it."""
        key = (step.shard, step.start, len(step.items)) if isinstance(step, Task) else (step.path,)
        self._strikes[key] += _STRIKES_FOR_A_HANG if lost.hung else 1
        if self._strikes[key] < _MAX_STRIKES:
            log.warning("A task of %s will be tried again: %s.", key[0], lost.reason)
            self.waiting.appendleft(step)
            return None
        if not isinstance(step, Task) or not lost.begun or self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
            raise IebenchError(
                f"Work on {key[0]} keeps failing: {lost.reason}. Finished work is kept. "
                "Mend the cause (with too little memory, lower --workers), and run the same command again."
            )
        if len(step.items) == 1:
            return self._job.give_up(step, lost.reason)
        self._unfinished[step.shard] += len(step.items) - 1
        self.waiting.extendleft(reversed(step.one_by_one()))
        return None
