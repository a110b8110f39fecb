"""Checking stored files against the manifest, and rebuilding the index from the shards."""

from dataclasses import replace
from pathlib import Path

from iebench.benchmark.errors import DamagedDatasetError
from iebench.benchmark.files import sha256_of, write_atomically
from iebench.benchmark.progress import Progress, no_progress
from iebench.benchmark.shards.archive import scan_shard
from iebench.benchmark.shards.index import INDEX, write_index
from iebench.benchmark.shards.manifest import MANIFEST, REPAIR, Manifest


def damage_of(path: Path, size: int, sha256: str | None = None) -> str | None:
    """What is wrong with a file, if anything. Without `sha256` it is not read."""
    if not path.is_file():
        return "is missing"
    if (found := path.stat().st_size) != size:
        return f"has {found:,} bytes where the manifest records {size:,}"
    if sha256 is not None and sha256_of(path) != sha256:
        return "was altered: its SHA-256 is not the manifest's"
    return None


def index_damage(folder: Path, manifest: Manifest) -> str | None:
    return damage_of(folder / INDEX, manifest.index["size"], manifest.index["sha256"])


def verify(folder: Path, progress: Progress = no_progress, sizes_only: bool = False) -> dict[str, str]:
    """Read every byte, unless `sizes_only`, and return each damaged file's path with what is wrong."""
    manifest = Manifest.read(folder)
    found = {}
    progress(0, len(manifest.shards))
    for done, shard in enumerate(manifest.shards, start=1):
        found[shard.path] = damage_of(folder / shard.path, shard.size, None if sizes_only else shard.sha256)
        progress(done, len(manifest.shards))
    found[INDEX] = index_damage(folder, manifest)
    return {path: damage for path, damage in found.items() if damage}


def rebuild_index(folder: Path, progress: Progress = no_progress) -> None:
    for path, damage in verify(folder, progress).items():
        if path != INDEX:
            raise DamagedDatasetError(f"{folder / path} {damage}. {REPAIR}")
    manifest = Manifest.read(folder)
    written = write_index(
        folder / INDEX, manifest.plan_id, manifest.shards, lambda shard: scan_shard(folder / shard.path)
    )
    write_atomically(folder / MANIFEST, replace(manifest, index=written.checksum).to_json())
