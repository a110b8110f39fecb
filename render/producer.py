"""Rendering as a job for the builder: which objects and views, and how each becomes samples."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from iebench.benchmark.builder import Failed, Item, Plan, Produced, Producer, limit_items
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.images import IMAGE_FORMATS, encode_image
from iebench.benchmark.latent_table import GivenViews, LatentTable, table_digest
from iebench.benchmark.latents import LatentSampler
from iebench.benchmark.shards import make_sample
from iebench.benchmark.splits import Split
from iebench.render.engines import Engine, Frame, engine_class
from iebench.render.mesh import MeshError
from iebench.render.renderer import make_engine
from iebench.render.sources import MeshSource, warm_up

MAX_VIEWS = 10_000
_PIXELS_IN_A_TURN = 1 << 20
# Mean bytes of an encoded picture: a fixed part, and a part for each pixel. They only size shards.
_ENCODED_BYTES = {"jpg": (1000, 0.11), "png": (1000, 0.55), "mask": (150, 0.02)}


@dataclass(frozen=True)
class RenderSettings:
    """All that decides an object's samples, given its latents."""

    engine: str = "fast"
    size: int = 256
    samples: int | None = None
    image_format: str = "jpg"
    masks: bool = False
    as_published: bool = False

    def make_engine(self) -> Engine:
        return make_engine(self.engine, self.size, self.masks, self.samples)

    def bytes_per_view(self) -> int:
        pictures = [choose("image format", self.image_format, IMAGE_FORMATS), *["mask"] * self.masks]
        return round(sum(_ENCODED_BYTES[name][0] + _ENCODED_BYTES[name][1] * self.size**2 for name in pictures))


@dataclass
class RenderProducer(Producer):
    source: MeshSource
    settings: RenderSettings
    sampler: LatentSampler
    _engine: Engine = field(init=False, repr=False)

    def start(self, slot: int) -> None:
        self._engine = self.settings.make_engine()
        self._engine.start()

    def close(self) -> None:
        self._engine.close()

    def patience(self, items: Sequence[Item]) -> float:
        area = max(1.0, (self.settings.size / 256) ** 2)
        return 60 + sum(item.views for item in items) * area * engine_class(self.settings.engine).seconds_per_view

    def produce(self, items: Sequence[Item]) -> Iterator[Produced | Failed]:
        return map(self._render_object, items)

    def _render_object(self, item: Item) -> Produced | Failed:
        listed, given = item.source
        if listed is None:
            return Failed("It has latents, but the source has no such object.")
        try:
            mesh = self.source.load(listed)
            self._engine.prepare(mesh)
        except MeshError as error:
            return Failed(str(error))
        numbers, latents = given or (range(item.views), self.sampler.sample(item.synset, item.model, item.views))
        # Draw, encode and label in turns: interleaved, each would push the others' code out of the CPU's caches.
        pictures, turn = [], max(1, _PIXELS_IN_A_TURN // self.settings.size**2)
        for start in range(0, item.views, turn):
            frames = [self._engine.render(row) for row in latents[start : start + turn]]
            pictures += [self._encode(frame) for frame in frames]
        samples = [
            make_sample(item.synset, item.model, int(view), item.label, members, row)
            for view, members, row in zip(numbers, pictures, latents, strict=True)
        ]
        return Produced(samples, mesh.notices)

    def _encode(self, frame: Frame) -> dict[str, bytes]:
        (pixels, mask), image_format = frame, self.settings.image_format
        members = {
            image_format: encode_image(pixels[..., ::-1] if self.settings.as_published else pixels, image_format)
        }
        if mask is not None:
            members["mask.png"] = encode_image(mask, "png")
        return members


def plan_render(
    source: MeshSource,
    settings: RenderSettings,
    sampler: LatentSampler,
    views: int | LatentTable = 50,
    split: Split | None = None,
    limit: int | None = None,
) -> tuple[Plan, RenderProducer]:
    """`views` is how many to draw for each object, or exactly which to render. This starts the engine once, so that
    it compiles here and not in every worker, and so that one that cannot run is refused before anything is written.
    """
    split, bytes_per_view = split or Split(), settings.bytes_per_view()
    items = limit_items(_items(source, views, split), limit, sampler.seed)
    if (most := max(item.views for item in items)) > MAX_VIEWS:
        raise InputError(f"An object has {most:,} views; the limit is {MAX_VIEWS:,}. Use several seeds or files.")
    with closing(settings.make_engine()) as engine:
        engine_version = engine.start()
    warm_up()
    poses: dict[str, Any]
    if isinstance(views, int):
        poses = {"preset": sampler.preset, "views": views, "ranges": sampler.bounds(), "sweep": sampler.sweep}
    else:
        poses = {"preset": None, "views": None, "ranges": None, "sweep": None, "latents_sha256": table_digest(views)}
    recipe = {
        "command": "render",
        "source": source.describe(),
        **poses,
        **vars(settings),
        "engine_version": engine_version,
        "split": split.describe(),
        "objects": len(items),
    }
    channel_order = "bgr" if settings.as_published else "rgb"
    plan = Plan("scenes", recipe, source.classes, items, bytes_per_view, sampler.seed, channel_order)
    return plan, RenderProducer(source, settings, sampler)


def _items(source: MeshSource, views: int | LatentTable, split: Split) -> list[Item]:
    listed = {(found.synset, found.model): found for found in source.objects()}

    def item(name: tuple[str, str], count: int, given: GivenViews | None) -> Item:
        found = listed.get(name)
        return Item(*name, found.label if found else -1, split.of(*name), count, (found, given))

    if isinstance(views, int):
        return [item(name, views, None) for name in listed]
    if not views.keys() & listed.keys():
        raise InputError(
            f"None of the objects that --latents names (such as {'/'.join(min(views))}) is in the source, "
            f"whose objects have names such as {'/'.join(min(listed))}. Check the synset and model columns."
        )
    return [item(name, len(given.numbers), given) for name, given in sorted(views.items())]
