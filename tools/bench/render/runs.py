"""One timed build of a dataset, by the same plan, producer and builder as `iebench render`."""

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from iebench.benchmark.builder import Execution, Item, Plan, build
from iebench.benchmark.files import sha256_of
from iebench.benchmark.latents import LatentSampler
from iebench.render.producer import RenderProducer, RenderSettings, plan_render
from iebench.render.sources import MeshSource, warm_up
from iebench.tools.terminal import progress_bar


class Workload(NamedTuple):
    source: MeshSource
    limit: int | None
    views: int
    size: int
    seed: int

    def plan(self) -> tuple[Plan, RenderProducer]:
        """This compiles, if need be, so that no timing includes it."""
        sampler = LatentSampler("3diebench-t", self.seed)
        return plan_render(self.source, RenderSettings(size=self.size), sampler, self.views, limit=self.limit)


class Run(NamedTuple):
    views: int
    cpu_seconds: float
    """Of this process and its workers, their start-up included."""
    start_up_seconds: float
    """The workers' part of that before they read a mesh."""
    wall_seconds: float
    worker_megabytes: float
    digest: str
    """Of the names and bytes of all the dataset's files."""

    @property
    def cpu_ms_per_view(self) -> float:
        return 1000 * self.cpu_seconds / self.views


@dataclass
class _WatchedProducer(RenderProducer):
    notes: Path

    def start(self, slot: int) -> None:
        super().start(slot)
        warm_up()
        self._start_up_seconds = time.process_time()

    def close(self) -> None:
        super().close()
        (self.notes / str(os.getpid())).write_text(json.dumps([_peak_bytes(), self._start_up_seconds]))


def _peak_bytes() -> int:
    if sys.platform == "linux":  # where ru_maxrss would count the parent's memory before exec
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    return sum(os.times()[:4])


@contextmanager
def one_core() -> Iterator[None]:
    """Child processes inherit the pinning. Where the system has none, CPU time still counts every thread."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def repeated(plan: Plan, items: list[Item], times: int) -> Plan:
    """The same meshes under new names: more models, but no larger one."""
    return replace(plan, items=[item._replace(model=f"{item.model}-{copy}") for item in items for copy in range(times)])


def timed_build(plan: Plan, producer: RenderProducer, workers: int, label: str) -> Run:
    with tempfile.TemporaryDirectory(prefix="iebench-bench-") as scratch, progress_bar(label, "views") as progress:
        out, notes = Path(scratch, "dataset"), Path(scratch, "notes")
        notes.mkdir()
        watched = _WatchedProducer(producer.source, producer.settings, producer.sampler, notes)
        cpu, wall = cpu_seconds(), time.perf_counter()
        manifest = build(plan, watched, out, Execution(workers, strict=True), progress)
        cpu, wall = cpu_seconds() - cpu, time.perf_counter() - wall
        files = [
            (path.relative_to(out).as_posix(), sha256_of(path)) for path in sorted(out.rglob("*")) if path.is_file()
        ]
        peaks, start_ups = zip(*(json.loads(note.read_text()) for note in notes.iterdir()), strict=True)
    views = sum(shard.samples for shard in manifest.shards)
    return Run(views, cpu, sum(start_ups), wall, max(peaks) / 1e6, hashlib.sha256(repr(files).encode()).hexdigest())
