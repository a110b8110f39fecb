"""Saliency as work for the builder: its plan, and how a worker turns pictures into four-channel samples."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import file_digest
from iebench.benchmark.shards import Sample
from iebench.benchmark.sources.pictures import Picture, PictureSource
from iebench.benchmark.sources.plan import Failed, Input, Plan, Produced, Producer, SourceObject, limit_objects
from iebench.models.saliency import spectral
from iebench.models.saliency.densities import resize
from iebench.models.saliency.model import SaliencyModel
from iebench.models.saliency.samples import Storage
from iebench.models.saliency.settings import UNIFORM, SaliencySettings
from iebench.models.saliency.stored_maps import StoredMaps

CPU_BATCH, GPU_BATCH = 4, 32
# Large photographs end a batch early.
_MAX_BATCH_PIXELS = 64_000_000
_PROBES = 16
_MAX_CHUNK_BYTES = 64_000_000


class _View(NamedTuple):
    position: int  # of its object in the chunk
    picture: Picture


@dataclass
class SaliencyProducer(Producer):
    source: PictureSource
    maps: SaliencySettings | StoredMaps
    storage: Storage
    device: str = "cpu"
    batch_size: int | None = None
    _model: SaliencyModel | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.gpus = int(self.device.startswith("cuda"))

    def start(self, slot: int) -> None:
        if isinstance(self.maps, SaliencySettings):
            device = self._device(slot) if self.maps.is_deepgaze else "cpu"
            batch_size = self.batch_size or (CPU_BATCH if device == "cpu" else GPU_BATCH)
            self._model = SaliencyModel(self.maps, device, batch_size)

    def _device(self, slot: int) -> str:
        from iebench.benchmark.devices import find_devices  # the spectral model does without PyTorch

        devices = find_devices(self.device, slot)
        return str(devices[slot % len(devices)])

    def patience(self, objects: Sequence[SourceObject]) -> float:
        area = (self.maps.work_size / 512) ** 2 if isinstance(self.maps, SaliencySettings) else 0
        return 600 + 30 * area * sum(obj.views for obj in objects)

    def produce(self, objects: Sequence[SourceObject]) -> Iterator[Produced | Failed]:
        samples: list[list[Sample]] = [[] for _ in objects]
        failures: dict[int, Failed] = {}
        for batch in self._batches(objects, failures):
            shapes = [self.storage.shape(view.picture) for view in batch]
            # Outside the `try`: a fault of the model is no fault of one image, and stops the run.
            computed = self._model([view.picture.pixels for view in batch], shapes) if self._model else []
            for number, (position, picture) in enumerate(batch):
                try:
                    logp = computed[number] if computed else self._stored_map(objects[position], shapes[number])
                    samples[position].append(self.storage.sample(picture, logp, self.source))
                except InputError as error:
                    failures[position] = Failed(str(error))
        for position, made in enumerate(samples):
            yield failures.get(position) or Produced(made)

    def inputs(self, obj: SourceObject, pulled_in: Iterable[str] = ()) -> Iterable[Input]:
        return self.source.inputs(obj)

    def _stored_map(self, obj: SourceObject, shape: tuple[int, int]) -> NDArray[np.float32]:
        assert isinstance(self.maps, StoredMaps)
        return resize(self.maps.log_density(obj), shape)

    def _batches(self, objects: Sequence[SourceObject], failures: dict[int, Failed]) -> Iterator[list[_View]]:
        batch: list[_View] = []
        for position, obj in enumerate(objects):
            try:
                for picture in self.source.pictures(obj):
                    batch.append(_View(position, picture))
                    is_full = len(batch) >= (self._model.batch_size if self._model else 1)
                    if is_full or sum(view.picture.pixels[..., 0].size for view in batch) > _MAX_BATCH_PIXELS:
                        yield batch
                        batch = []
            except InputError as error:
                failures[position] = Failed(str(error))
        if batch:
            yield batch


def make_plan(producer: SaliencyProducer, limit: int | None, seed: int) -> Plan:
    source, maps, storage = producer.source, producer.maps, producer.storage
    objects = limit_objects(source.objects(), limit, seed)
    spec = {
        **source.describe(),
        **(_describe_model(maps) if isinstance(maps, SaliencySettings) else maps.describe()),
        "size": storage.size,
        "logp": storage.logp,
        "alpha": "255 * p / max(p), at least 1",
        "limit": limit,
    }
    bytes_per_view = _typical_bytes(producer, objects)
    # Not tied to the batch size, so that a run can be resumed with another.
    views_per_chunk = min(_views_per_chunk(producer), _MAX_CHUNK_BYTES // bytes_per_view)
    objects_per_chunk = max(1, views_per_chunk // max(obj.views for obj in objects))
    origin = replace(source.origin, saliency_model=spec["model"])
    stored = seed, source.channel_order, source.latents
    return Plan("saliency", spec, source.classes, objects, bytes_per_view, origin, *stored, objects_per_chunk)


def _views_per_chunk(producer: SaliencyProducer) -> int:
    if not (isinstance(producer.maps, SaliencySettings) and producer.maps.is_deepgaze):
        return 64
    return 8 if producer.device == "cpu" else 256


def _describe_model(settings: SaliencySettings) -> dict[str, Any]:
    """The settings must name their files."""
    described: dict[str, Any] = {"model": settings.model, "as_published": settings.as_published}
    if settings.centerbias == UNIFORM:
        described |= {"centerbias": UNIFORM}
    else:
        described |= {"centerbias": "file", "centerbias_sha256": file_digest(Path(str(settings.centerbias)))}
    if not settings.is_deepgaze:
        return {**described, "work_size": spectral.SIDE, "input_range": [0, 255]}
    return {
        **described,
        "weights_sha256": file_digest(Path(str(settings.weights))),
        "work_size": settings.work_size,
        "input_range": [0, 1 if settings.as_published else 255],
        "precision": settings.precision,
    }


def _typical_bytes(producer: SaliencyProducer, objects: Sequence[SourceObject]) -> int:
    """The mean over a few evenly spaced images."""
    sizes = []
    for obj in objects[:: -(-len(objects) // _PROBES)]:
        with suppress(InputError):
            sizes.append(producer.storage.estimated_bytes(next(producer.source.pictures(obj))))
    return max(1, sum(sizes) // len(sizes)) if sizes else 100_000
