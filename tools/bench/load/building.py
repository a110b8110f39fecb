"""How the builder's time and memory grow. The pictures are ready-made, so no engine's steady cost hides its own."""

import resource
import shutil
from pathlib import Path
from typing import Any

from iebench.tools.bench.load.probes import cpu_seconds, in_new_process, megabytes
from iebench.tools.bench.load.samples import VIEWS, build_stand_ins, pictures


def measure(scratch: Path, models: int) -> dict[str, Any]:
    small, large = (in_new_process(_build, str(scratch / "built"), count) for count in (models, 10 * models))
    return {
        "runs": [small, large],
        "time_ratio": large["cpu_seconds"] / small["cpu_seconds"],
        "memory_ratio": max(large[name] / small[name] for name in ("parent_mb", "largest_process_mb")),
    }


def _build(out: str, models: int) -> dict[str, Any]:
    jpegs = pictures(VIEWS)
    start = cpu_seconds()
    manifest = build_stand_ins(Path(out), models, jpegs, workers=1)
    seconds = cpu_seconds() - start
    shutil.rmtree(out)
    parent = megabytes("status", "VmHWM")
    worker = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return {
        "models": models,
        "shards": len(manifest.shards),
        "cpu_seconds": seconds,
        "parent_mb": parent,
        "largest_process_mb": max(parent, worker),
    }
