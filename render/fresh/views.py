"""Drawing the latents of fresh views, and rendering them."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from iebench.benchmark.builder.input_hashes import retry_reads
from iebench.benchmark.columns import LatentSchema
from iebench.benchmark.description import Description
from iebench.benchmark.latent_table import GivenViews
from iebench.benchmark.latents import seed_for
from iebench.benchmark.shards.members import DEPTH, INSTANCES, MASK, NORMALS
from iebench.benchmark.views.cache import Parts
from iebench.benchmark.views.derived import COORDINATES, FLOW
from iebench.benchmark.views.fresh import FreshViews, view_numbers
from iebench.benchmark.views.shuffling import view_orders
from iebench.render.fresh.objects import RenderableObjects
from iebench.render.geometry.outputs import choose_outputs, compile_geometry
from iebench.render.planning import MAX_VIEWS
from iebench.render.producer import RenderProducer

logger = logging.getLogger(__name__)

_JSON_BYTES = 600


class RenderedViews(FreshViews):
    """Fresh views of `objects`, rendered at `size` with what `members` need, whatever their dataset stores."""

    def __init__(self, objects: RenderableObjects, size: int | None, members: Sequence[str] = ()) -> None:
        plan, producer = objects.plan, objects.producer
        needed = {DEPTH.name if name in (COORDINATES, FLOW) else name for name in members}
        if producer.layout and {COORDINATES, FLOW} & set(members):
            needed.add(INSTANCES.name)
        maps = [member for member in (MASK, DEPTH, NORMALS, INSTANCES) if member.name in needed]
        _, outputs = choose_outputs([member.name for member in maps])
        settings = replace(producer.settings, size=size or producer.settings.size, masks=MASK in maps, outputs=outputs)
        backgrounds = producer.backgrounds and producer.backgrounds.at_size(settings.size)
        self._objects, self._producer = objects, replace(producer, settings=settings, backgrounds=backgrounds)
        self._started: tuple[int, RenderProducer] | None = None

        # Here, so that workers do not each compile it, and so that an engine that cannot run is refused at once.
        with closing(settings.make_engine()) as engine:
            version = engine.start()
        if outputs:
            compile_geometry()
        if version != plan.spec["engine_version"]:
            message = "%s was rendered by the engine %s, and its fresh views by %s. Their pixels differ slightly."
            logger.info(message, objects.name, plan.spec["engine_version"], version)

        bounds, stored = producer.sampler.bounds(), [settings.image_format, *(member.suffix for member in maps)]
        varied = [name for name, (low, high) in bounds.items() if low < high]
        varied += producer.sampler.names[len(bounds) :]
        if INSTANCES in maps or (DEPTH in maps and "occlusion" in bounds):
            stored.append("json")  # which has the objects' fields and the card's depth
        spec = {**plan.stored_spec(), **vars(settings), "engine_version": version}
        schema = LatentSchema.rendered(producer.sampler.names, varied)
        description = Description(
            "scenes", plan.origin, spec, schema, varied, [*plan.classes], stored, plan.channel_order
        )
        listed = [each._replace(views=each.views if self._has_steps else MAX_VIEWS) for each in plan.objects]
        fingerprint = hashlib.sha256(json.dumps([spec, [each[:4] for each in listed]]).encode()).hexdigest()
        super().__init__(objects.name, fingerprint, description, listed, settings.bytes_per_view() + _JSON_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_started": None}

    def render(self, number: int, count: int, seed: int, epochs: range) -> list[Parts]:
        given = self._draw(number, count, seed, epochs)
        producer, arrangement = self._own_producer(), retry_reads(self._objects.arrangement, number)
        given = given._replace(latents=arrangement.with_motion(given.latents))
        samples = retry_reads(producer.samples_of, self.listed[number], arrangement, given)
        members = [sample.members[name] for sample in samples for name in self.description.members]
        step, latents = len(members) // len(epochs), given.latents.reshape(len(epochs), -1)
        return [[latents[at].tobytes(), *members[at * step : (at + 1) * step]] for at in range(len(epochs))]

    @property
    def _has_steps(self) -> bool:
        """Whether an object's views are the steps of a path or of a sweep, and not drawn one by one."""
        return self._producer.sampler.trajectory or self._producer.sampler.sweep is not None

    def _draw(self, number: int, count: int, seed: int, epochs: range) -> GivenViews:
        obj, stored, numbers = self.listed[number], self._producer.sampler, view_numbers(epochs, count)
        latents, sides = [], []
        if self._has_steps:
            # Each epoch has a new path or sweep, and takes its views from that as `load` does from the stored one.
            samplers = [replace(stored, seed=seed_for("fresh", stored.seed, seed, epoch)) for epoch in epochs]
            numbered, steps = np.full(len(epochs), number), np.full(len(epochs), obj.views)
            taken = view_orders(numbered, steps, seed, epochs, count if stored.trajectory else None)[:, :count]
            for sampler, chosen in zip(samplers, taken, strict=True):
                latents.append(sampler.sample(obj.synset, obj.model, obj.views)[chosen])
        else:
            samplers = [replace(stored, seed=seed_for("fresh", stored.seed, seed))] * len(epochs)
            latents.append(samplers[0].sample_views(obj.synset, obj.model, numbers.ravel().tolist()))
        names = tuple(self.description.schema.names)
        if "occlusion" in names:
            for sampler, views in zip(samplers, numbers.tolist(), strict=True):
                sides += [sampler.occlusion_side(obj.synset, obj.model, view) for view in views]
        return GivenViews(numbers.ravel(), np.concatenate(latents), names, np.array(sides) if sides else None)

    def _own_producer(self) -> RenderProducer:
        """An engine's contexts and child processes do not survive a fork, so each process starts its own."""
        if self._started is None or self._started[0] != os.getpid():
            self._started = os.getpid(), replace(self._producer)
            self._started[1].start(0)
        return self._started[1]
