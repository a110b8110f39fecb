"""The rate of each stage between the shards and a batch, in CPU time on one thread."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from iebench.benchmark.loaders.augmentations import sample_augmentations
from iebench.benchmark.loaders.saccades import sample_saccades
from iebench.models.training.job import plan_job
from iebench.models.training.steps import Steps
from iebench.models.training.views import make_batch

_BATCH = 16
_SECONDS = 1.0


def _rate(work: Callable[[int], object], images: int) -> float:
    work(0)
    calls, began = 0, time.process_time()
    while (spent := time.process_time() - began) < _SECONDS:
        calls += 1
        work(calls)
    return calls * images / spent


def _reading(data: Path, size: int, cache: bool) -> float:
    job = plan_job("simclr", data, {"batch_size": _BATCH, "image_size": size})
    steps, generator = Steps(job, cache=cache), torch.Generator()
    # A loading process only reads: on a GPU, normalising is the device's work. From memory, one process does both.
    return _rate((lambda step: make_batch(job, steps[step], 2, generator)) if cache else steps.__getitem__, 2 * _BATCH)


def measure(data: Path) -> dict[str, float]:
    """`data` holds rendered JPEGs of 256 pixels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    images = torch.randint(256, (64, 4, 96, 96), dtype=torch.uint8)
    try:
        return {
            "read and decode 256 px JPEGs, with their actions": _reading(data, 256, cache=False),
            "the same, resized to 128 px": _reading(data, 128, cache=False),
            "64 px from memory, normalised": _reading(data, 64, cache=True),
            "augment at 96 px": _rate(lambda _: sample_augmentations(images, 2), 2 * len(images)),
            "draw and cut saccades at 96 px": _rate(lambda _: sample_saccades(images, 4), 5 * len(images)),
        }
    finally:
        torch.set_num_threads(threads)
