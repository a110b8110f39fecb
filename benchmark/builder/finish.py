"""The last step of a build: writing the index, the hashes, the failure log, the preview, the manifest and the card."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

from iebench.benchmark.builder.card.croissant import croissant, earlier_croissant
from iebench.benchmark.builder.card.preview import preview
from iebench.benchmark.builder.card.readme import readme
from iebench.benchmark.builder.sharding import PlannedShard
from iebench.benchmark.builder.workspace import FAILURES, BuildWorkspace, Remarks
from iebench.benchmark.errors import IebenchError, InputError
from iebench.benchmark.io.files import flush_to_disk, npy_bytes, write_atomically
from iebench.benchmark.shards import Manifest, ShardReader
from iebench.benchmark.shards.hashes import from_hex
from iebench.benchmark.shards.index import INDEX, WrittenIndex, write_index
from iebench.benchmark.shards.location import damage_of
from iebench.benchmark.shards.manifest import HASHES, MANIFEST, WORK_FOLDER, Checksum, ShardInfo
from iebench.benchmark.sources.plan import Plan

log = logging.getLogger(__name__)

_CARDS = {"README.md": readme, "croissant.json": croissant}


def finish(workspace: BuildWorkspace, plan: Plan, planned: list[PlannedShard], earlier: Manifest | None) -> Manifest:
    out, shards, remarks = workspace.out, [], Remarks()
    for shard in planned:
        record = workspace.record_of(shard.path)
        if record is None:
            raise IebenchError(f"{out / shard.path} was not finished. Run the build again.")
        if record.info:
            shards.append(record.info)
        remarks.extend(record.remarks)

    def store(name: str, content: bytes | str) -> None:
        content = content.encode(errors="replace") if isinstance(content, str) else content
        if not (out / name).is_file() or (out / name).read_bytes() != content:
            write_atomically(out / name, content, workspace.staging)

    store(FAILURES, "".join(json.dumps(asdict(failure)) + "\n" for failure in remarks.failures))
    if not shards:
        shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
        raise InputError(
            f"Nothing was made: all {len(remarks.failures):,} inputs failed, as {out / FAILURES} lists. "
            f"The first was {remarks.failures[0]}"
        )
    is_unchanged = earlier and (earlier.plan_id, earlier.shards) == (workspace.plan_id, shards)
    if earlier and is_unchanged and not damage_of(out / INDEX, earlier.index.size, earlier.index.sha256):
        index = WrittenIndex(earlier.members, earlier.factors, earlier.index)
    else:
        workspace.withdraw_manifest()
        tables = map(workspace.table_of, shards)
        index = write_index(out / INDEX, workspace.plan_id, plan.latents, shards, tables, workspace.staging)
    hashes = npy_bytes(from_hex(enumerate(_recorded_hashes(workspace, shards))))
    store(HASHES, hashes)
    manifest = Manifest(
        kind=plan.kind,
        recipe=plan.stored_spec(),
        origin=plan.origin,
        plan_id=workspace.plan_id,
        channel_order=plan.channel_order,
        classes=list(plan.classes),
        members=index.members,
        latents=list(plan.latents),
        factors=index.factors,
        shards=shards,
        index=index.checksum,
        hashes=Checksum(len(hashes), hashlib.sha256(hashes).hexdigest()),
        failures=remarks.failures,
        notices=remarks.notices,
        benchmark=earlier.benchmark if earlier and is_unchanged else None,
    )
    if earlier and earlier != manifest:
        _remove_outdated(workspace, earlier, manifest)
    store("preview.jpg", preview(ShardReader(out, manifest)))
    store(MANIFEST, manifest.to_json())
    flush_to_disk(out / MANIFEST)
    for name, make in _CARDS.items():
        if not (out / name).exists():
            store(name, make(manifest))
    workspace.prune_object_records(kept=shards)
    shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
    return manifest


def _recorded_hashes(workspace: BuildWorkspace, shards: list[ShardInfo]) -> Iterator[Sequence[str]]:
    for shard in shards:
        records = workspace.read_object_records(shard)
        yield from [record.hashes for record in records] if records else [()] * shard.objects


def _remove_outdated(workspace: BuildWorkspace, earlier: Manifest, manifest: Manifest) -> None:
    """Delete the shards that are no longer listed, and the cards unless the user has edited them."""
    for shard in {shard.path for shard in earlier.shards} - {shard.path for shard in manifest.shards}:
        workspace.remove_shard(shard)
    unedited = [make(earlier).encode(errors="replace") for make in (readme, croissant, earlier_croissant)]
    for name in _CARDS:
        with suppress(FileNotFoundError):
            if (workspace.out / name).read_bytes() in unedited:
                (workspace.out / name).unlink()
            elif earlier.shards != manifest.shards:
                log.warning("%s seems edited, so it is kept. It may be out of date: delete it for a new one.", name)
