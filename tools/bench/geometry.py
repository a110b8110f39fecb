"""What all four outputs add to a render."""

import tempfile
from functools import partial
from pathlib import Path

from iebench.benchmark.builder import Execution, build
from iebench.benchmark.latents import LatentSampler
from iebench.render.geometry.outputs import OUTPUTS, choose_outputs
from iebench.render.planning import plan_render
from iebench.render.producer import RenderSettings
from iebench.render.sources import MeshSource
from iebench.tools.bench.harness import Bench, Figures, typical, typical_ratio


def measure(bench: Bench, source: MeshSource, limit: int, views: int, size: int, rounds: int) -> Figures:
    """Whole builds, in this process: a worker's start-up would dilute the difference."""
    masks, outputs = choose_outputs(OUTPUTS)
    settings = {"plain": RenderSettings(size=size), "outputs": RenderSettings(size=size, masks=masks, outputs=outputs)}
    planned = {name: plan_render(source, each, LatentSampler(), views, limit=limit) for name, each in settings.items()}
    counts = {}

    def run(name: str) -> None:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
            counts[name] = build(*planned[name], Path(folder, "dataset"), Execution(0, strict=True)).counts

    laps = bench.race("Builds", {name: partial(run, name) for name in planned}, rounds)
    samples = counts["plain"]["samples"]
    return {
        "views": samples,
        "size": size,
        "ratio": typical_ratio(laps["outputs"], laps["plain"]).cpu,
        "cpu_ms_per_view": {name: 1000 * typical(laps[name]).cpu / samples for name in laps},
        "kilobytes_per_view": {name: counts[name]["bytes"] / 1000 / samples for name in laps},
    }
