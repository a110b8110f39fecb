"""The measurements of `iebench bench saliency`."""

import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.builder import Execution, build, limit_items
from iebench.benchmark.errors import MissingDependencyError
from iebench.models.deepgaze.synthetic import synthetic_state, synthetic_template
from iebench.models.deepgaze.upstream import find_upstream
from iebench.models.saliency import SaliencyModel, SaliencySettings
from iebench.models.saliency.settings import MIN_SIDE
from iebench.tools.saliency.devices import find_devices
from iebench.tools.saliency.pictures import PlainImages
from iebench.tools.saliency.plan import make_plan
from iebench.tools.saliency.producer import SaliencyProducer
from iebench.tools.saliency.samples import Storage
from iebench.tools.sources import ImageFolderSource
from iebench.tools.sources.stl10_files import OFFICIAL_COUNTS
from iebench.tools.terminal import progress_bar, say

_TOLERANCE = 1e-3
_OURS, _UPSTREAM = "deepgaze2e", "deepgaze2e-upstream"
_STATM = Path("/proc/self/statm")


def compare(
    settings: SaliencySettings,
    folder: Path | None,
    batch_size: int,
    rounds: int,
    device: str,
    precisions: Sequence[str],
    memory_images: int,
) -> dict[str, Any]:
    device = find_devices(device)[0]
    images = _read_images(folder, batch_size) if folder else [_generated_image(seed) for seed in range(batch_size)]
    changes: dict[str, dict[str, Any]] = {_OURS: {}}
    changes |= {name: {"precision": replace(settings, precision=name).precision} for name in precisions}
    try:
        find_upstream()
        changes[_UPSTREAM] = {"model": _UPSTREAM}
    except MissingDependencyError as error:
        say(f"Warning: {error}")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a worker; idle threads would spin, and count as CPU time
    try:
        with tempfile.TemporaryDirectory() as scratch:
            complete = _with_synthetic_files(settings, Path(scratch))
            # First, while no freed memory lies ready to hide a leak.
            memory = _watch_memory(complete, device, memory_images, Path(scratch))
            models = {
                name: SaliencyModel(replace(complete, **change), device, batch_size) for name, change in changes.items()
            }
            rows = _race(models, images, rounds)
    finally:
        torch.set_num_threads(threads)
    return {
        "weights": "given" if settings.weights else "synthetic",
        "device": device,
        "work_size": settings.work_size,
        "batch_size": len(images),
        "rounds": rounds,
        "models": rows,
        "upstream": _verdict(rows, device) if _UPSTREAM in rows else None,
        "memory": memory,
    }


def _verdict(rows: dict[str, dict[str, Any]], device: str) -> dict[str, Any]:
    per, speed = ("CPU-second", "images_per_cpu_second") if device == "cpu" else ("second", "images_per_second")
    return {
        "speedup": rows[_OURS][speed] / rows[_UPSTREAM][speed],
        "per": per,
        "agrees": rows[_UPSTREAM]["largest_difference"] <= _TOLERANCE,
        "tolerance": _TOLERANCE,
    }


def _race(models: dict[str, SaliencyModel], images: list[NDArray[np.uint8]], rounds: int) -> dict[str, dict[str, Any]]:
    """From 8-bit images to maps of their size, resizing included. Medians over the rounds."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    maps = {}
    with progress_bar("Timing", "rounds") as progress:
        for done in range(rounds + 1):
            progress(done, rounds + 1)
            for name, model in models.items():
                cpu, wall = time.process_time(), time.perf_counter()
                maps[name] = model(images)
                times[name].append((time.process_time() - cpu, time.perf_counter() - wall))
    rows = {}
    for name, model in models.items():
        cpu, wall = (statistics.median(clock) / len(images) for clock in zip(*times[name][1:], strict=True))
        rows[name] = {
            "runtime": model.runtime,
            "images_per_cpu_second": 1 / cpu,
            "images_per_second": 1 / wall,
            "stl10_hours": sum(OFFICIAL_COUNTS.values()) * wall / 3600,
            "largest_difference": max(float(abs(a - b).max()) for a, b in zip(maps[name], maps[_OURS], strict=True)),
        }
    return rows


def _watch_memory(settings: SaliencySettings, device: str, count: int, scratch: Path) -> list[dict[str, float]] | None:
    """Resident memory a tenth of the way through a whole build, half way and at its end. Linux only."""
    if not count or not _STATM.exists():
        return None
    (folder := scratch / "images").mkdir()
    for seed in range(count):
        Image.fromarray(_generated_image(seed)).save(folder / f"{seed}.png")
    source = PlainImages(ImageFolderSource(folder))
    producer = SaliencyProducer(source, replace(settings, work_size=MIN_SIDE), Storage(), device)
    readings = []
    with progress_bar("Watching memory", "images") as progress:

        def record(done: int, total: int) -> None:
            progress(done, total)
            if done:
                pages = int(_STATM.read_text().split()[1])
                readings.append({"images": done, "megabytes": pages * os.sysconf("SC_PAGE_SIZE") / 1e6})

        build(make_plan(producer, None, 0), producer, scratch / "dataset", Execution(workers=0), record)
    return [readings[at] for at in sorted({(len(readings) - 1) * tenths // 10 for tenths in (1, 5, 10)})]


def _with_synthetic_files(settings: SaliencySettings, scratch: Path) -> SaliencySettings:
    if not settings.weights:
        torch.save(synthetic_state(), weights := scratch / "synthetic.pth")
        settings = replace(settings, weights=weights)
    if not settings.centerbias:
        np.save(centerbias := scratch / "synthetic.npy", synthetic_template())
        settings = replace(settings, centerbias=centerbias)
    return settings


def _generated_image(seed: int) -> NDArray[np.uint8]:
    blobs = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blobs).resize((96, 96), Image.Resampling.BICUBIC))


def _read_images(folder: Path, count: int) -> list[NDArray[np.uint8]]:
    source = ImageFolderSource(folder)
    return [source.pixels(item) for item in limit_items(source.items(), count)]
