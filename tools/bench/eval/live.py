"""The peer: the same probes, with images decoded and encoded anew in every epoch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from iebench.benchmark import evaluate, load
from iebench.benchmark.builder import Execution, build
from iebench.benchmark.latents import LatentSampler
from iebench.benchmark.protocols.extraction import Extractor
from iebench.benchmark.protocols.observations import Observations
from iebench.benchmark.protocols.probes import TrainedProbes
from iebench.benchmark.protocols.scores import Index
from iebench.benchmark.protocols.selection import Selection, choose_splits
from iebench.benchmark.shards import ShardReader
from iebench.benchmark.splits import Split
from iebench.models.encoders import load_encoder
from iebench.render.producer import RenderSettings, plan_render
from iebench.render.sources import DemoSource
from iebench.tools.bench.eval import probing
from iebench.tools.bench.eval.probing import CPU, TEST_OBJECTS, TRAIN_OBJECTS, VIEWS

_BATCH = 32
_IMAGES_AN_OBJECT = 7
"""What one epoch of each probe reads: a view, and three pairs."""


@dataclass
class _LiveFeatures:
    """Reads through `load`, so that it shares no data path with the cache."""

    images: Any
    extractor: Extractor
    encoded: int = 0

    def __getitem__(self, rows: Index) -> np.ndarray:
        self.encoded += rows.size
        views = torch.stack([self.images[int(row)]["image"] for row in rows.ravel()])
        return self.extractor.encode(views).reshape(*rows.shape, -1)


def _live(split: Selection, extractor: Extractor) -> Observations:
    features = _LiveFeatures(load(split.reader.folder, split.split), extractor)
    return Observations(features, split.latents, split.starts, split.labels)


def _render(folder: Path, objects: int, views: int, size: int) -> tuple[Selection, Selection]:
    source = DemoSource(objects, 0)
    # Objects come sorted by class, so every class is on both sides.
    split = Split({(each.synset, each.model): "val" for each in source.objects()[::4]})
    plan, producer = plan_render(source, RenderSettings(size=size), LatentSampler(), views, split)
    build(plan, producer, folder, Execution(workers=1))
    return choose_splits(ShardReader(folder), None)


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def projection(folder: Path, images: int, cache: dict[str, Any]) -> dict[str, Any]:
    """CPU-hours of both ways at full size. The probes' own time, taken from `cache`, is the same in both."""
    objects = images // _IMAGES_AN_OBJECT
    train, _ = _render(folder, 2 * objects + 4, _IMAGES_AN_OBJECT, 256)
    extractor = Extractor(load_encoder("random:resnet18"), CPU, folder / "cache", _BATCH)
    live = _live(train, extractor)
    live = replace(live, starts=live.starts[: objects + 1], labels=live.labels[:objects])
    live.gather(np.arange(_BATCH))  # warms the convolutions up
    _ = extractor.weights  # hashed once a run, not once an image

    started, timed = time.process_time(), train.subset(objects, _IMAGES_AN_OBJECT, 0)
    extractor.extract("", timed, 256)
    cached_seconds = (time.process_time() - started) / len(timed) * (TRAIN_OBJECTS + TEST_OBJECTS) * VIEWS

    live_seconds, random, encoded = 0.0, np.random.default_rng(0), live.features.encoded
    for target in probing.TARGETS.values():
        rows = target.draw(live, live.eligible(), random) if target else live.draw(live.eligible(), 1, random)
        started = time.process_time()
        live.gather(rows)
        live_seconds += (time.process_time() - started) / objects * TRAIN_OBJECTS * probing.published_epochs(target)

    def hours(encoding: float, images_timed: int) -> dict[str, float]:
        encoding, probes = encoding / 3600, cache["projected_probe_seconds"] / 3600
        return {"encoding": encoding, "probes": probes, "total": encoding + probes, "images_timed": images_timed}

    ways = {"cached": hours(cached_seconds, len(timed)), "live": hours(live_seconds, live.features.encoded - encoded)}
    return {**ways, "speedup": ways["live"]["total"] / ways["cached"]["total"], "projected": True}


@_one_thread()
def agreement(folder: Path) -> dict[str, Any]:
    """Both ways from start to end, with a network small enough to run 1,600 times over each object."""
    splits = _render(folder, 64, 12, 32)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten()).eval()
    tasks = list(probing.TARGETS)
    cached = evaluate(encoder, folder, protocol=probing.PUBLISHED, tasks=tasks, device=CPU)
    train, test = (_live(split, Extractor(encoder, CPU, folder, 256)) for split in splits)
    found = {}
    for metric in tasks:
        live = probing.score(TrainedProbes(probing.PUBLISHED, 0, CPU), metric, train, test)
        low, high = interval = cached["intervals"][metric]
        found[metric] = {"cached": cached[metric], "interval": interval, "live": live, "inside": low <= live <= high}
    return found
