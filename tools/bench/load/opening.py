"""The time and memory that an index of the benchmark's full size costs a training job."""

import hashlib
import time
from pathlib import Path
from typing import Any

from iebench.tools.bench.load.probes import in_new_process, megabytes

_OBJECTS_IN_A_SHARD = 200
_PAIRS_READ = 4096


def measure(scratch: Path, objects: int) -> dict[str, Any]:
    full, small = _write_dataset(scratch / "full", objects), _write_dataset(scratch / "small", objects // 100)
    result, peer = in_new_process(_open_and_read, str(full)), in_new_process(_open_and_read, str(small))
    return {
        **result,
        "index_mb": (full / "index.h5").stat().st_size / 1e6,
        "worker_private_mb_with_a_hundredth": peer["worker_private_mb"],
        "worker_private_ratio": result["worker_private_mb"] / peer["worker_private_mb"],
    }


def _write_dataset(folder: Path, objects: int) -> Path:
    """A real index, whose rows all point at the one sample that each shard holds."""
    import numpy as np

    from iebench.benchmark.latents import LATENT_NAMES
    from iebench.benchmark.shards import Manifest, ShardInfo, make_sample
    from iebench.benchmark.shards.archive import END_OF_ARCHIVE, ShardTable, encode_sample, scan_shard
    from iebench.benchmark.shards.index import INDEX, write_index
    from iebench.benchmark.shards.manifest import MANIFEST
    from iebench.tools.bench.load.samples import VIEWS, pictures

    content = encode_sample(make_sample("0", "0", 0, 0, {"jpg": pictures(1, size=16)[0]})) + END_OF_ARCHIVE
    (folder / "train").mkdir(parents=True)
    shards: list[ShardInfo] = []
    for first in range(0, objects, _OBJECTS_IN_A_SHARD):
        count, path = min(_OBJECTS_IN_A_SHARD, objects - first), f"train/{len(shards):06d}.tar"
        (folder / path).write_bytes(content)
        shards.append(ShardInfo(path, len(content), hashlib.sha256(content).hexdigest(), count, count * VIEWS))
    one, random = scan_shard(folder / shards[0].path), np.random.default_rng(0)

    def table_of(shard: ShardInfo) -> ShardTable:
        return one._replace(
            **{name: getattr(one, name).repeat(shard.samples, 0) for name in ("offset", "length", "crc32", "label")},
            view=np.tile(np.arange(VIEWS, dtype=np.int32), shard.objects),
            latents=random.uniform(0, 0.5, (shard.samples, len(LATENT_NAMES))),
            synset=np.full(shard.objects, b"00000000"),
            model=np.array([random.bytes(16).hex().encode() for _ in range(shard.objects)]),
            views=np.full(shard.objects, VIEWS, np.int64),
        )

    index = write_index(folder / INDEX, "bench", shards, table_of)
    manifest = Manifest(
        "scenes", {}, "bench", "rgb", ["stand-in"], index.members, index.factors, shards, index.checksum
    )
    (folder / MANIFEST).write_text(manifest.to_json())
    return folder


def _own_memory(items: list[Any]) -> float:
    """As a collate function: what the worker holds that no file backs. A copy of the index would be here."""
    return megabytes("smaps_rollup", "Anonymous")


def _open_and_read(folder: str) -> dict[str, Any]:
    start = time.process_time()
    import torch

    imported, before = time.process_time(), megabytes("status", "VmRSS")
    from iebench.benchmark import load

    dataset = load(folder, views=2)
    dataset[0]
    opened, peak = time.process_time(), megabytes("status", "VmHWM")
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=_PAIRS_READ)
    # Spawned workers get the dataset by pickle, where a copy would be made if ever.
    loader = torch.utils.data.DataLoader(
        dataset, 64, sampler=sampler, num_workers=2, collate_fn=_own_memory, multiprocessing_context="spawn"
    )
    return {
        "objects": len(dataset),
        "views": len(dataset.index),
        "import_torch_seconds": imported - start,
        "open_seconds": opened - imported,
        "open_mb": peak - before,
        "worker_private_mb": max(loader),
    }
