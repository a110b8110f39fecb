"""A small rendered dataset for the benchmarks that need one."""

from pathlib import Path

from iebench.benchmark.progress import no_progress


def render_shapes(folder: Path, objects: int, views: int, size: int) -> Path:
    from iebench.benchmark.builder import Execution, build
    from iebench.benchmark.latents import LatentSampler
    from iebench.benchmark.splits import load_split
    from iebench.render.producer import RenderSettings, plan_render
    from iebench.render.sources import DemoSource

    source, settings = DemoSource(objects, 0), RenderSettings(size=size)
    plan, producer = plan_render(source, settings, LatentSampler(), views, load_split("hash"), objects)
    build(plan, producer, folder, Execution(), no_progress)
    return folder
