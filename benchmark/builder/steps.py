"""The two things that a worker does: turn a task into a part, and a shard's parts into the shard."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from iebench.benchmark.builder.plan import Item, PlannedShard, Task
from iebench.benchmark.builder.producer import Failed, Producer
from iebench.benchmark.builder.workspace import Entry, Remarks, ShardRecord, Workspace, flush_to_disk
from iebench.benchmark.errors import IebenchError
from iebench.benchmark.shards.archive import END_OF_ARCHIVE, encode_sample, scan_shard
from iebench.benchmark.shards.manifest import ShardInfo
from iebench.benchmark.shards.verify import damage_of

Step = Task | PlannedShard


@dataclass(frozen=True)
class Job:
    """All that a worker, here or on another node, needs besides its steps."""

    workspace: Workspace
    producer: Producer
    strict: bool = False
    timeout: float | None = None

    def run(self, step: Step) -> Remarks:
        """Return what is new to tell the user."""
        if isinstance(step, Task):
            return self._produce(step)
        try:
            self._assemble(step)
        except FileNotFoundError:
            # Another node may have assembled it, and cleared the parts, at the same moment.
            if not self.workspace.is_finished(step.path):
                raise
        return Remarks()

    def give_up(self, task: Task, reason: str) -> Remarks:
        remarks = Remarks(failures=[_entry(task, item, reason) for item in task.items])
        self.workspace.write_part(task, [], remarks)
        return remarks

    def _produce(self, task: Task) -> Remarks:
        remarks = Remarks()

        def blocks() -> Iterator[bytes]:
            for item, outcome in zip(task.items, self.producer.produce(task.items), strict=True):
                if isinstance(outcome, Failed):
                    remarks.failures.append(_entry(task, item, outcome.reason))
                    continue
                if len(outcome.samples) != item.views:
                    raise IebenchError(f"{len(outcome.samples)} views were made where {item.views} were planned")
                remarks.notices += [_entry(task, item, notice) for notice in outcome.notices]
                yield from map(encode_sample, outcome.samples)

        self.workspace.write_part(task, blocks(), remarks)
        return remarks

    def _assemble(self, shard: PlannedShard) -> None:
        workspace, remarks, digest = self.workspace, Remarks(), hashlib.sha256()
        temporary, final = workspace.staging / uuid.uuid4().hex, workspace.out / shard.path
        try:
            with open(temporary, "wb") as file:
                for task, _ in workspace.parts_of(shard):
                    entries, found = workspace.read_part(task)
                    file.write(entries)
                    digest.update(entries)
                    remarks.extend(found)
                is_empty = file.tell() == 0
                file.write(END_OF_ARCHIVE)
                digest.update(END_OF_ARCHIVE)
            if is_empty:
                final.unlink(missing_ok=True)
                workspace.finish_shard(shard.path, ShardRecord(None, remarks))
                return
            table = scan_shard(temporary)
            info = ShardInfo(
                shard.path, temporary.stat().st_size, digest.hexdigest(), len(table.views), len(table.view)
            )
            # A shard that is already right, because its failures failed again, is left untouched.
            if damage_of(final, info.size, info.sha256):
                flush_to_disk(temporary)
                final.parent.mkdir(exist_ok=True)
                os.replace(temporary, final)
            workspace.finish_shard(shard.path, ShardRecord(info, remarks), table)
        finally:
            temporary.unlink(missing_ok=True)


def _entry(task: Task, item: Item, reason: str) -> Entry:
    return {"synset": item.synset, "model": item.model, "shard": task.shard, "reason": reason}


def describe_entry(entry: Entry) -> str:
    return f"{entry['synset']}/{entry['model']}: {entry['reason']}".lstrip("/")
