"""Each row of the table: what it needs, what it measures, and its target."""

import platform
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from iebench.benchmark.builder import limit_items
from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import InputError, MissingDependencyError
from iebench.render.engines.cycles.process import find_blender
from iebench.tools.bench.render import peers
from iebench.tools.bench.render.fidelity import measure_fidelity
from iebench.tools.bench.render.runs import Run, Workload, one_core, repeated, timed_build
from iebench.tools.bench.render.stages import profile_stages
from iebench.tools.terminal import say

Row = dict[str, Any]

_FLAT = 1.1
_PROFILED_OBJECTS = 30


def _row(summary: str, target: str, met: bool | None, **figures: Any) -> Row:
    return {"summary": summary, "target": target, "met": met, **figures}


class Bench:
    """Rows share their builds, so each is made once however many rows want it."""

    def __init__(self, workload: Workload, references: Path | None, peer: Path | None, cycles_views: int) -> None:
        if peer and not peer.is_file():
            raise InputError(f"--peer {peer} is not a file. Give a Python script.")
        if references and not (references / "latents.csv").is_file():
            raise InputError(f"--references {references} has no latents.csv. Give the folder that holds it.")
        self._workload, self._references, self._peer, self._cycles_views = workload, references, peer, cycles_views
        self._plan, self._producer = workload.plan()

    def obstacle(self, row: str) -> str | None:
        """Why a row cannot run, if so."""
        if row == "peer" and not self._peer:
            return "It needs --peer SCRIPT."
        if row == "peer" and (self._workload.views, self._workload.size) != (peers.PEER_VIEWS, peers.PEER_SIZE):
            return f"The peer draws {peers.PEER_VIEWS} views at {peers.PEER_SIZE} px; leave out --views and --size."
        if row == "fidelity" and not self._references:
            return "It needs --references FOLDER."
        if row == "scaling" and usable_cores() < 2:
            return "It needs two cores."
        if row == "cycles":
            try:
                find_blender()
            except MissingDependencyError as error:
                return str(error)
        return None

    def measure(self, rows: list[str]) -> dict[str, Any]:
        # Fidelity is quick and can find its input wrong, so it goes first.
        measured = {name: getattr(self, f"_{name}_row")() for name in sorted(rows, key=lambda name: name != "fidelity")}
        return {
            "cpu": _cpu_name(),
            "engine_version": self._plan.recipe["engine_version"],
            "objects": len(self._plan.items),
            "views": self._workload.views,
            "size": self._workload.size,
            "rows": {name: measured[name] for name in rows},
        }

    @cached_property
    def _pinned(self) -> Run:
        with one_core():
            return timed_build(self._plan, self._producer, 1, "One worker, one core")

    @cached_property
    def _two_workers(self) -> Run:
        return timed_build(self._plan, self._producer, 2, "Two workers")

    def _speed_row(self, theirs: float, target: int, **figures: Any) -> Row:
        ours = self._pinned.cpu_ms_per_view
        summary = f"{theirs / ours:,.1f}x: {ours:.2f} against {theirs:,.1f} CPU-ms a view"
        start_up = 1000 * self._pinned.start_up_seconds / self._pinned.views
        summary += f" (of ours, {start_up:.2f} is the worker's start-up)"
        figures |= {
            "ratio": theirs / ours,
            "fast_cpu_ms": ours,
            "fast_start_up_cpu_ms": start_up,
            "peer_cpu_ms": theirs,
        }
        return _row(summary, f"at least {target}x", theirs / ours >= target, **figures)

    def _peer_row(self) -> Row:
        assert self._peer
        say(f"Running {self._peer.name} on {len(self._plan.items):,} models.")
        with one_core():
            theirs = peers.time_peer(self._peer, self._workload.source, self._plan.items)
        return self._speed_row(theirs, 20)

    def _cycles_row(self) -> Row:
        with one_core():
            theirs, version = peers.time_cycles(self._producer, self._plan.items, self._cycles_views)
        return self._speed_row(theirs, 700, version=version, cycles_views=self._cycles_views)

    def _fidelity_row(self) -> Row:
        assert self._references
        found = measure_fidelity(self._workload.source, self._references, self._workload.size)
        summary = "{whole_psnr:.2f} dB whole, {object_psnr:.2f} dB object, IoU {iou:.4f} on {views} views".format(
            **found
        )
        if found["views_without_a_model"]:
            summary += f" ({found['views_without_a_model']} more have no model)"
        met = found["whole_psnr"] >= 46 and found["object_psnr"] >= 36 and found["iou"] >= 0.99
        return _row(summary, "46 dB, 36 dB, 0.99", met, **found)

    def _memory_row(self) -> Row:
        tenth = limit_items(self._plan.items, max(len(self._plan.items) // 10, 1), self._workload.seed)
        few, many = (
            timed_build(repeated(self._plan, tenth, times), self._producer, 1, "Memory").worker_megabytes
            for times in (1, 10)
        )
        peak = max(self._pinned.worker_megabytes, many)
        summary = f"{peak:.0f} MB a worker; {few:.0f} MB for {len(tenth)} models, {many:.0f} MB for them ten times over"
        figures = {"peak_mb": peak, "few_models_mb": few, "tenfold_mb": many}
        return _row(summary, f"under 1,000 MB; growth under {_FLAT}x", peak < 1000 and many < _FLAT * few, **figures)

    def _scaling_row(self) -> Row:
        one, two = timed_build(self._plan, self._producer, 1, "One worker").wall_seconds, self._two_workers.wall_seconds
        summary = f"{one / two:.2f}x: {one:.1f} s with one worker, {two:.1f} s with two"
        figures = {"ratio": one / two, "one_worker_seconds": one, "two_workers_seconds": two}
        return _row(summary, "at least 1.8x, on an idle machine", one / two >= 1.8, **figures)

    def _determinism_row(self) -> Row:
        same = self._pinned.digest == self._two_workers.digest
        return _row(f"{'the same' if same else 'different'} files from one worker and from two", "the same", same)

    def _profile_row(self) -> Row:
        stages = profile_stages(self._producer, limit_items(self._plan.items, _PROFILED_OBJECTS, self._workload.seed))
        summary = "CPU-ms a view: " + ", ".join(f"{name} {ms:.2f}" for name, ms in stages.items() if ms >= 0.02)
        return _row(summary, "", None, cpu_ms=stages)


def _cpu_name() -> str:
    information = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", information.read_text()) if information.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
