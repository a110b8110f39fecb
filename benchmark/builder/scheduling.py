"""Works through chunks on one machine. Ray and Slurm run this same function on each node."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from iebench.benchmark.builder.chunks import Chunk, PlannedShard
from iebench.benchmark.builder.maker import ShardMaker, Step
from iebench.benchmark.builder.pool import InlinePool, Lost, WorkerPool
from iebench.benchmark.builder.workspace import Remarks
from iebench.benchmark.errors import IebenchError, InputError

log = logging.getLogger(__name__)

# A step gets three tries if it crashes, and two if it hangs.
_MAX_STRIKES, _STRIKES_FOR_A_HANG = 3, 2
# So many objects in a row are no accident: the fault is the machine's or the engine's.
_MAX_SKIPS_IN_A_ROW = 8


class Assignment(NamedTuple):
    """The chunks of a shard that start at these objects."""

    shard: PlannedShard
    starts: range

    @classmethod
    def whole(cls, shard: PlannedShard) -> "Assignment":
        return cls(shard, range(shard.chunks[-1].start + len(shard.chunks[-1].objects)))


def work_through(
    maker: ShardMaker, assignments: Sequence[Assignment], workers: int, advance: Callable[[int], None] | None = None
) -> None:
    """Do what is missing of `assignments`, and assemble each shard whose parts are then all there."""
    with closing(WorkerPool(maker, workers) if workers else InlinePool(maker)) as pool:
        work_in(pool, maker, assignments, advance)


def work_in(
    pool: WorkerPool | InlinePool,
    maker: ShardMaker,
    assignments: Sequence[Assignment],
    advance: Callable[[int], None] | None = None,
) -> None:
    """The same, with workers that the caller keeps for its next assignments."""
    if not maker.workspace.staging.is_dir():
        raise IebenchError(f"{maker.workspace.out} is not being built, or this node does not see that folder.")
    schedule = _Schedule(maker, assignments)
    while schedule.waiting or pool.is_busy():
        while schedule.waiting and pool.has_room():
            pool.submit(schedule.waiting.popleft())
        for step, outcome in pool.wait():
            remarks = schedule.after_loss(step, outcome) if isinstance(outcome, Lost) else outcome
            if remarks is not None and isinstance(step, Chunk):
                _tell(remarks, maker.strict)
                schedule.after_chunk(step, skipped=isinstance(outcome, Lost))
                if advance:
                    advance(step.views)


def _tell(remarks: Remarks, strict: bool) -> None:
    for notice in remarks.notices:
        log.warning("%s", notice)
    for failure in remarks.failures:
        if strict:
            raise InputError(f"{failure} (Without `strict=True`, it is logged and skipped.)")
        log.warning("Skipped %s", failure)


class _Schedule:
    def __init__(self, maker: ShardMaker, assignments: Sequence[Assignment]) -> None:
        self._maker = maker
        self._shards = {assignment.shard.path: assignment.shard for assignment in assignments}
        chunks = [
            chunk
            for shard, starts in assignments
            for chunk in maker.workspace.missing_chunks(shard)
            if chunk.start in starts
        ]
        self.waiting: deque[Step] = deque(chunks)
        self._unfinished = Counter(chunk.shard for chunk in chunks)
        self._strikes: Counter[tuple[object, ...]] = Counter()
        self._skips_in_a_row = 0
        for path in self._shards:
            self._assemble_if_ready(path)

    def _assemble_if_ready(self, path: str) -> None:
        workspace, shard = self._maker.workspace, self._shards[path]
        if self._maker.assembles and not (
            self._unfinished[path] or workspace.is_finished(path) or workspace.missing_chunks(shard)
        ):
            self.waiting.appendleft(shard)

    def after_chunk(self, chunk: Chunk, skipped: bool) -> None:
        self._skips_in_a_row = self._skips_in_a_row + 1 if skipped else 0
        self._unfinished[chunk.shard] -= 1
        self._assemble_if_ready(chunk.shard)

    def after_loss(self, step: Step, lost: Lost) -> Remarks | None:
        """Try again, since the cause may have been outside; then narrow the blame to one object, and skip it."""
        key = (step.shard, step.start, len(step.objects)) if isinstance(step, Chunk) else (step.path,)
        self._strikes[key] += _STRIKES_FOR_A_HANG if lost.hung else 1
        if self._strikes[key] < _MAX_STRIKES:
            log.warning("A chunk of %s will be tried again: %s.", key[0], lost.reason)
            self.waiting.appendleft(step)
            return None
        if not isinstance(step, Chunk) or not lost.begun or self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
            raise IebenchError(
                f"Work on {key[0]} keeps failing: {lost.reason}. Finished work is kept. "
                "Mend the cause (with too little memory, lower `workers=`), and run it again."
            )
        if len(step.objects) == 1:
            return self._maker.give_up(step, lost.reason)
        self._unfinished[step.shard] += len(step.objects) - 1
        self.waiting.extendleft(reversed(step.one_by_one()))
        return None
