"""Sorting what an earlier run left into what stands and what must be done again.

Damaged shards are made again, and so are objects that failed: their cause may have been mended since.
"""

import logging

from iebench.benchmark.builder.plan import PlannedShard
from iebench.benchmark.builder.workspace import Entry, Remarks, ShardRecord, Workspace
from iebench.benchmark.shards.manifest import Manifest, ShardInfo
from iebench.benchmark.shards.verify import damage_of

log = logging.getLogger(__name__)


def take_stock(workspace: Workspace, shards: list[PlannedShard], manifest: Manifest | None) -> None:
    listed = _records_in(manifest) if manifest else {}
    for shard in shards:
        record = workspace.record_of(shard.path) or listed.get(shard.path)
        info = record and record.info
        if info and (damage := damage_of(workspace.out / info.path, info.size, info.sha256)):
            log.warning("%s %s; making it again.", info.path, damage)
            info = None
        if record and info and not record.remarks.failures:
            workspace.finish_shard(shard.path, record)
            continue
        if record and info:
            _take_apart(workspace, shard, info, record.remarks)
        workspace.reopen(shard.path)
        _drop_bad_parts(workspace, shard)


def _records_in(manifest: Manifest) -> dict[str, ShardRecord]:
    records = {info.path: ShardRecord(info, Remarks()) for info in manifest.shards}
    for name in ["failures", "notices"]:
        for entry in getattr(manifest, name):
            if entry["shard"] in records:
                getattr(records[entry["shard"]].remarks, name).append(entry)
    return records


def _name(entry: Entry) -> tuple[str, str]:
    return entry["synset"], entry["model"]


def _take_apart(workspace: Workspace, shard: PlannedShard, info: ShardInfo, remarks: Remarks) -> None:
    """Turn a sound shard back into the parts of its tasks that had no failure."""
    table, failed = workspace.table_of(info), set(map(_name, remarks.failures))
    rows = 0
    with open(workspace.out / shard.path, "rb") as file:
        for task in shard.tasks:
            names = {(item.synset, item.model) for item in task.items}
            rows += sum(item.views for item in task.items if (item.synset, item.model) not in failed)
            entries = file.read(table.end_of(rows - 1) - file.tell()) if rows else b""
            if not names & failed:
                notices = [notice for notice in remarks.notices if _name(notice) in names]
                workspace.write_part(task, [entries], Remarks(notices=notices))


def _drop_bad_parts(workspace: Workspace, shard: PlannedShard) -> None:
    for task, done in list(workspace.parts_of(shard)):
        try:
            if done and workspace.read_part(task)[1].failures:
                workspace.remove_part(task)
        except ValueError:
            workspace.remove_part(task)
