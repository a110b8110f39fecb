"""A real run whose steps alternate with those of two bare loops, so that all three meet the same conditions."""

import copy
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning_utilities import apply_to_collection

from iebench.models.training.hardware import Hardware
from iebench.models.training.job import Job, plan_job
from iebench.models.training.optimisation import build_optimiser
from iebench.models.training.run import train
from iebench.models.training.steps import Steps
from iebench.models.training.views import make_batch, memory_format

_WARM_UP_STEPS = 2
_PUBLISHED_OBJECTS = 41_920


class _Enough(Exception):
    """Ends the run from its progress callback."""


def _loop(job: Job, hardware: Hardware, plain: bool) -> Callable[[], None]:
    """Forward, backward, optimiser and moving average on one ready batch.

    It has the run's own layout, precision and optimiser, unless it is `plain`: float32 with PyTorch's defaults.
    """
    device = torch.device(hardware.accelerator)
    loaded = apply_to_collection(Steps(job)[0], torch.Tensor, lambda tensor: tensor.to(device))
    batch = make_batch(job, loaded, job.method.views, torch.Generator().manual_seed(0))
    method = copy.deepcopy(job.method).to(device)
    if plain:
        batch = replace(batch, images=batch.images.transpose(0, 1).contiguous().transpose(0, 1))
        optimiser: torch.optim.Optimizer = torch.optim.Adam(method.parameters(), job.config.lr)
    else:
        optimiser = build_optimiser(method.to(memory_format=memory_format(device)), job.config)  # type: ignore[call-overload]
    precision = "float32" if plain else hardware.precision(job)
    scaler = torch.GradScaler(device.type, enabled=precision == "float16")

    def step() -> None:
        mixed = precision != "float32"
        with torch.autocast(device.type, getattr(torch, precision) if mixed else None, enabled=mixed):
            loss = method(batch).loss
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        method.after_step(0.0)

    return step


def measure(case: str, data: Path, out: Path, batch: int, size: int, steps: int, device: str) -> dict[str, Any]:
    method, _, action = case.partition("@")
    given = {"batch_size": batch, "image_size": size, **({"action": action} if action else {})}
    job, hardware = plan_job(method, data, given), Hardware(device)
    loops = {"bare": _loop(job, hardware, plain=False), "plain": _loop(job, hardware, plain=True)}
    laps: dict[str, list[tuple[float, float]]] = {name: [] for name in ("step", *loops)}
    last = 0.0, 0.0

    def lap(name: str) -> None:
        nonlocal last
        torch.get_device_module(hardware.accelerator).synchronize()
        now = time.perf_counter(), time.process_time()
        laps[name].append((now[0] - last[0], now[1] - last[1]))
        last = now

    def between_steps(done: int, total: int) -> None:
        lap("step")
        for name, loop in loops.items() if done else ():
            loop()
            lap(name)
        if done == _WARM_UP_STEPS + steps:
            raise _Enough

    with suppress(_Enough):
        train(job, out, hardware, between_steps)
    # Each step is compared with its neighbour in time, which cancels slow changes in the machine's load.
    pairs = list(zip(laps["step"][-steps:], laps["bare"][-steps:], strict=True))
    ratio, cpu_ratio = (statistics.median(real[clock] / bare[clock] for real, bare in pairs) for clock in (0, 1))
    wall, cpu = (
        {name: statistics.median(times[clock] for times in values[-steps:]) for name, values in laps.items()}
        for clock in (0, 1)
    )
    return {
        "case": case,
        "device": f"{hardware.accelerator} in {hardware.precision(job)}, {torch.get_num_threads()} thread(s)",
        "seconds": wall,
        "cpu_seconds": cpu,
        "ratio": ratio,
        "cpu_ratio": cpu_ratio,
        "images_per_second": batch * job.method.views / wall["step"],
        "projected_hours": job.config.epochs * (_PUBLISHED_OBJECTS // batch) * wall["step"] / 3600,
    }
