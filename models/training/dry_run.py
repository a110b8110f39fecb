"""Takes a real step of a run and writes nothing, to give the memory and the time to expect."""

import copy
import math
import time
from pathlib import Path
from typing import Any

import torch

from iebench.benchmark.errors import InputError
from iebench.models.training.bare_step import BareStep, first_batch, smaller
from iebench.models.training.folder import earlier_run
from iebench.models.training.hardware import Hardware
from iebench.models.training.layers import lay_out
from iebench.models.training.memory import (
    Footprint,
    advising_on_memory,
    count_peak,
    footprint,
    is_out_of_memory,
    with_margin,
)
from iebench.models.training.optimisation import build_optimiser
from iebench.models.training.recomputing import recomputing
from iebench.models.training.run import Run
from iebench.models.training.steps import Steps, fits_in_memory

_FIRST_SAMPLES = 4
_LONGEST_CPU_SECONDS = 3.0


def rehearse(run: Run, folder: Path, hardware: Hardware) -> dict[str, Any] | None:
    """Returns None on the ranks after the first."""
    hardware.check(run)
    share, precision = hardware.share_of(run), hardware.precision(run)
    device, workers = hardware.own_device, hardware.workers_for(run)
    if hardware.place.rank:
        return None
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as `out=`.")
    checkpoint = earlier_run(folder, run)
    steps = run.total_steps - (checkpoint.step if checkpoint else 0)
    del checkpoint
    found = footprint(run, hardware)
    with advising_on_memory(run, hardware), torch.random.fork_rng(devices=[]):
        samples, loss, computing = _time_a_step(run, hardware, found)
        reading = 0.0 if not workers and fits_in_memory(run) else _time_reading(smaller(run, samples))
    seconds = (max(computing, reading / workers) if workers else computing + reading) * share / samples
    on_cuda = [count_peak(run, share, run.config.precision, recompute) for recompute in (False, True)]
    return {
        "method": run.name,
        "title": run.title,
        "config": run.settings,
        "device": device.type,
        "precision": precision,
        "expected": {
            "ranks": hardware.ranks,
            "workers": workers,
            "samples_a_rank": share,
            "samples_run": samples,
            "loss": loss if math.isfinite(loss) else None,
            "memory_bytes": found.peak or None,
            "available_bytes": found.room,
            "fits": found.fits and (samples == share or device.type != "cuda"),
            "recomputes_activations": found.recomputes,
            "cuda_bytes": on_cuda[0] or None,
            "cuda_bytes_recomputing": on_cuda[1] or None,
            "read_ahead_bytes": workers * hardware.bytes_a_worker(run),
            "steps": steps,
            "seconds_a_step": seconds,
            "seconds": seconds * steps,
        },
    }


def _time_a_step(run: Run, hardware: Hardware, found: Footprint) -> tuple[int, float, float]:
    """On as many samples as fit, and as a CPU gets through in seconds: their number, the loss and the time."""
    device, share = hardware.own_device, hardware.share_of(run)
    method = copy.deepcopy(run.method).to(device)
    lay_out(method, device)
    step = BareStep(method, build_optimiser(method, run.config), device, hardware.precision(run))

    def timed(samples: int) -> tuple[int, float, float]:
        batch = first_batch(smaller(run, samples), device)
        loss = float(step(batch))  # which also chooses kernels, and allocates
        began = time.perf_counter()
        step(batch)
        if device.type != "cpu":
            next(method.parameters()).flatten()[:1].cpu()  # waits for the device
        return samples, loss, time.perf_counter() - began

    with recomputing(method.backbone, found.recomputes):
        result = few, _, seconds = timed(min(share, _FIRST_SAMPLES))
        samples = share
        if device.type != "cuda" and not found.fits:  # only CUDA reports the end of its memory reliably
            samples = share * found.room // (2 * with_margin(found.peak))
        if device.type == "cpu":
            samples = min(samples, int(few * _LONGEST_CPU_SECONDS / seconds))
        while samples > few:
            try:
                return timed(samples)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            samples //= 2
    return result


def _time_reading(run: Run) -> float:
    steps = Steps(run)
    steps[0]  # which also draws the epoch's order
    began = time.perf_counter()
    steps[1]
    return time.perf_counter() - began
