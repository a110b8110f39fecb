"""The recipe and the plan of a saliency dataset."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from iebench.benchmark.builder import Item, Plan, limit_items
from iebench.benchmark.errors import InputError
from iebench.benchmark.files import sha256_of
from iebench.models.saliency import SaliencySettings, spectral
from iebench.models.saliency.settings import UNIFORM
from iebench.tools.saliency.producer import SaliencyProducer

_PROBES = 16
_MAX_TASK_BYTES = 64_000_000


def make_plan(producer: SaliencyProducer, limit: int | None, seed: int) -> Plan:
    source, maps, storage = producer.source, producer.maps, producer.storage
    items = limit_items(source.items(), limit, seed)
    recipe = {
        **source.describe(),
        **(_describe_model(maps) if isinstance(maps, SaliencySettings) else maps.describe()),
        "size": storage.size,
        "logp": storage.logp,
        "alpha": "255 * p / max(p), at least 1",
        "limit": limit,
    }
    bytes_per_view = _typical_bytes(producer, items)
    # Not tied to the batch size, so that a run can be resumed with another.
    views_per_task = min(_views_per_task(producer), _MAX_TASK_BYTES // bytes_per_view)
    items_per_task = max(1, views_per_task // max(item.views for item in items))
    return Plan("saliency", recipe, source.classes, items, bytes_per_view, seed, source.channel_order, items_per_task)


def _views_per_task(producer: SaliencyProducer) -> int:
    if not (isinstance(producer.maps, SaliencySettings) and producer.maps.is_deepgaze):
        return 64
    return 8 if producer.device == "cpu" else 256


def _describe_model(settings: SaliencySettings) -> dict[str, Any]:
    """The settings must name their files."""
    described: dict[str, Any] = {"model": settings.model, "as_published": settings.as_published}
    if settings.centerbias == UNIFORM:
        described |= {"centerbias": UNIFORM}
    else:
        described |= {"centerbias": "file", "centerbias_sha256": sha256_of(Path(str(settings.centerbias)))}
    if not settings.is_deepgaze:
        return {**described, "work_size": spectral.SIDE, "input_range": [0, 255]}
    return {
        **described,
        "weights_sha256": sha256_of(Path(str(settings.weights))),
        "work_size": settings.work_size,
        "input_range": [0, 1 if settings.as_published else 255],
        "precision": settings.precision,
    }


def _typical_bytes(producer: SaliencyProducer, items: Sequence[Item]) -> int:
    """The mean over a few evenly spaced images."""
    sizes = []
    for item in items[:: -(-len(items) // _PROBES)]:
        with suppress(InputError):
            sizes.append(producer.storage.estimated_bytes(next(producer.source.pictures(item))))
    return max(1, sum(sizes) // len(sizes)) if sizes else 100_000
