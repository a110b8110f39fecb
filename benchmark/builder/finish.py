"""From finished shards to a dataset: index, failure log, card, preview, and last the manifest."""

import json
import shutil

from iebench.benchmark.builder.card import croissant, readme
from iebench.benchmark.builder.claim import FAILURES
from iebench.benchmark.builder.plan import Plan, PlannedShard
from iebench.benchmark.builder.preview import preview
from iebench.benchmark.builder.steps import describe_entry
from iebench.benchmark.builder.workspace import Remarks, Workspace, flush_to_disk
from iebench.benchmark.errors import IebenchError, InputError
from iebench.benchmark.files import write_atomically
from iebench.benchmark.shards import Manifest, ShardReader
from iebench.benchmark.shards.index import INDEX, WrittenIndex, write_index
from iebench.benchmark.shards.manifest import MANIFEST, WORK_FOLDER
from iebench.benchmark.shards.verify import index_damage


def finish(workspace: Workspace, plan: Plan, planned: list[PlannedShard], earlier: Manifest | None) -> Manifest:
    out, shards, remarks = workspace.out, [], Remarks()
    for shard in planned:
        record = workspace.record_of(shard.path)
        if record is None:
            raise IebenchError(f"{out / shard.path} was not finished. Run the same command again.")
        shards += [record.info] if record.info else []
        remarks.extend(record.remarks)

    def store(name: str, content: bytes | str) -> None:
        content = content.encode(errors="replace") if isinstance(content, str) else content
        if not (out / name).is_file() or (out / name).read_bytes() != content:
            write_atomically(out / name, content, workspace.staging)

    store(FAILURES, "".join(json.dumps(failure) + "\n" for failure in remarks.failures))
    if not shards:
        shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
        raise InputError(
            f"Nothing was made: all {len(remarks.failures):,} inputs failed, as {out / FAILURES} lists. "
            f"The first was {describe_entry(remarks.failures[0])}"
        )
    if earlier and earlier.shards == shards and not index_damage(out, earlier):
        index = WrittenIndex(earlier.members, earlier.factors, earlier.index)
    else:
        index = write_index(out / INDEX, workspace.plan_id, shards, workspace.table_of, workspace.staging)
        flush_to_disk(out / INDEX)
    manifest = Manifest(
        kind=plan.kind,
        recipe=plan.stored_recipe(),
        plan_id=workspace.plan_id,
        channel_order=plan.channel_order,
        classes=list(plan.classes),
        members=index.members,
        factors=index.factors,
        shards=shards,
        index=index.checksum,
        failures=remarks.failures,
        notices=remarks.notices,
    )
    for name, make in [("README.md", readme), ("croissant.json", croissant)]:
        # The owner of a whole dataset may have edited its card.
        if earlier != manifest or not (out / name).exists():
            store(name, make(manifest))
    store("preview.jpg", preview(ShardReader(out, manifest)))
    store(MANIFEST, manifest.to_json())
    flush_to_disk(out / MANIFEST)
    shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
    return manifest
