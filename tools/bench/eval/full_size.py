"""The probes' time and the peak memory on a synthetic cache of full size."""

import multiprocessing
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from iebench.benchmark.latents import PRESETS
from iebench.benchmark.protocols.cache import Block, Extraction, cached
from iebench.benchmark.protocols.observations import Observations
from iebench.benchmark.protocols.probes import TrainedProbes
from iebench.benchmark.protocols.search import nearest
from iebench.tools.bench.eval import probing
from iebench.tools.bench.eval.probing import CPU, TEST_OBJECTS, TRAIN_OBJECTS, VIEWS

_WIDTH, _CLASSES, _BLOCK, _QUERIES = 512, 55, 4096, 64


def in_own_process(folder: Path, objects: int) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, folder, objects).result()


def _synthetic(folder: Path, objects: int, seed: int) -> Observations:
    """The latents and the label, then noise."""
    random, rows = np.random.default_rng(seed), objects * VIEWS
    low, high = np.array(list(PRESETS["3diebench-t"].values())).T
    latents = random.uniform(low, high, (rows, 10))
    labels, edges = random.integers(_CLASSES, size=objects), np.append(np.arange(0, rows, _BLOCK), rows)

    def compute(numbers: Sequence[int]) -> Iterator[Block]:
        for number in numbers:
            own = np.arange(*edges[number : number + 2])
            features = np.random.default_rng([seed, number]).random((len(own), _WIDTH), np.float32)
            features[:, :10] = latents[own]
            features[np.arange(len(own)), 10 + labels[own // VIEWS]] += 3
            yield {"features": features}

    features = cached(folder, Extraction({"seed": seed}, edges, compute))["features"]
    return Observations(features, latents, np.arange(objects + 1) * VIEWS, labels)


def _measure(folder: Path, objects: int) -> dict[str, Any]:
    """One epoch of each probe, all of the scoring, and a search that touches every row. Epochs add no memory."""
    import resource

    torch.set_num_threads(1)
    scale = (TRAIN_OBJECTS + TEST_OBJECTS) / objects
    train, test = (
        _synthetic(folder, round(TRAIN_OBJECTS / scale), 0),
        _synthetic(folder, round(TEST_OBJECTS / scale), 1),
    )
    scores, seconds = {}, 0.0
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).zero_grad()  # its imports are no part of an epoch
    for metric, target in probing.TARGETS.items():
        timer, started = probing.EpochTimer(), time.process_time()
        scores[metric] = probing.score(TrainedProbes(probing.ONE_EPOCH, 0, CPU, timer), metric, train, test)
        seconds += time.process_time() - started + (probing.published_epochs(target) - 1) * timer.seconds
    nearest(test.gather(np.arange(_QUERIES)), train.features, 5, CPU)
    return {
        "rows": len(train.features) + len(test.features),
        "width": _WIDTH,
        "file_gb": sum(file.stat().st_size for file in folder.glob("*.h5")) / 1e9,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "scores_after_one_epoch": scores,
        "projected_probe_seconds": seconds * scale,
    }
