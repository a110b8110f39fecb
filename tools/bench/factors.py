"""What varying the scale, the camera and the hue costs the fast engine."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from iebench.benchmark.latents import LatentSampler
from iebench.benchmark.progress import Progress
from iebench.benchmark.sources.plan import SourceObject
from iebench.render.engines import Engine
from iebench.render.renderer import make_engine
from iebench.render.scene import DEFAULT_CAMERA, View
from iebench.render.sources import MeshSource
from iebench.tools.bench.harness import Figures, timed

_RANGES = {
    "scale": (0.5, 2.0),
    "camera_azimuth": (0.0, 2 * math.pi),
    "camera_elevation": (0.0, math.pi / 2),
    "object_hue": (0.0, 1.0),
}


def cost_of_factors(
    source: MeshSource, objects: Sequence[SourceObject], views: int, size: int, seed: int, report: Progress
) -> Figures:
    """The camera steps back as the object grows, so that both scenes fill the frame alike. They take turns."""
    sampler, names = LatentSampler("3diebench", seed, _RANGES), [*LatentSampler(ranges=_RANGES).bounds()]
    seconds, shares = np.zeros(2), np.zeros(2)
    with closing(make_engine("fast", size, masks=True)) as engine:
        engine.start()
        for count, obj in enumerate(objects, 1):
            engine.prepare(source.load(obj))
            latents = sampler.sample(obj.synset, obj.model, views)
            distances = DEFAULT_CAMERA.distance * latents[:, names.index("scale")]
            plain = [View.from_latents(row[:10]) for row in latents]
            varied = [
                View.from_latents(row, [*names, "camera_distance"]) for row in np.column_stack([latents, distances])
            ]
            for kind, scenes in enumerate([plain, varied]):
                masks: list[np.ndarray] = []
                seconds[kind] += timed(_draw, engine, scenes, masks).cpu
                shares[kind] += np.mean(masks) / 255 / len(objects)
            report(count, len(objects))
    milliseconds = 1000 * seconds / (views * len(objects))
    return {
        "ratio": float(seconds[1] / seconds[0]),
        **{
            name: {"cpu_ms_per_view": float(spent), "share_of_the_frame": float(share)}
            for name, spent, share in zip(["default", "varied"], milliseconds, shares, strict=True)
        },
    }


def _draw(engine: Engine, views: Sequence[View], masks: list[np.ndarray]) -> None:
    masks.extend(mask for view in views if (mask := engine.render(view).mask) is not None)
