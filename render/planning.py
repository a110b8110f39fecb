"""Which objects and views a render makes, and in which splits."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from iebench.benchmark.description import ChannelOrder
from iebench.benchmark.errors import InputError
from iebench.benchmark.latent_table import GivenViews, LatentTable, table_digest
from iebench.benchmark.latents import FACTORS, MOVED, NO_BACKGROUND, LatentSampler
from iebench.benchmark.published import SCENE_VIEWS
from iebench.benchmark.shards import Origin
from iebench.benchmark.sources.plan import Plan, SourceObject, limit_objects
from iebench.benchmark.splits import SplitRule
from iebench.render.backgrounds import Backgrounds, check_background
from iebench.render.formats.reading import warm_up
from iebench.render.geometry.outputs import compile_geometry
from iebench.render.producer import RenderProducer, RenderSettings
from iebench.render.scene import View
from iebench.render.scenes.layout import Layout, named_scenes
from iebench.render.sources import DemoSource, MeshFolderSource, MeshSource
from iebench.render.sources.splitting import split_objects

MAX_VIEWS = 10_000


def plan_render(
    source: MeshSource,
    settings: RenderSettings,
    sampler: LatentSampler,
    views: int | LatentTable = SCENE_VIEWS,
    split: SplitRule | None = None,
    limit: int | None = None,
    backgrounds: Backgrounds | None = None,
    layout: Layout | None = None,
) -> tuple[Plan, RenderProducer]:
    """Plan a render. `views` is how many views to draw for each object, or a table of exactly which.

    Without `split`, objects are split as the source says, or else by hash. With a `layout`, the plan's objects are
    scenes of those.

    The engine is started once here. So it compiles before the workers start, and an engine that cannot run is refused
    before anything is written.
    """
    sampler, views = _with_backgrounds(sampler, views, backgrounds)
    names = sampler.names if isinstance(views, int) else next(iter(views.values())).names
    defaults = {name: FACTORS[name].default for name in names if name not in MOVED}
    View.from_factors(defaults)  # refuses one that is not drawn
    listed, bytes_per_view = source.objects(), settings.bytes_per_view()
    if split is None and not listed[0].split:
        split = SplitRule()
    objects = limit_objects(_objects(listed, split_objects(source, listed, split), views, split), limit, sampler.seed)
    is_labelled = isinstance(source, MeshFolderSource) and source.has_labels
    available = [SourceObject("" if is_labelled else obj.synset, obj.model, -1, views=MAX_VIEWS) for obj in listed]
    if layout:
        objects = layout.plan_scenes([obj.locator[0] for obj in objects], objects[0].views, sampler.seed)
        # When meshes are added, a scene may pass from one split to another.
        splits = {obj.split for obj in objects} if layout.scenes else ()
        available = [each._replace(views=MAX_VIEWS) for name in splits for each in named_scenes(name, len(objects))]
    if (most := max(obj.views for obj in objects)) > MAX_VIEWS:
        raise InputError(f"An object has {most:,} views; the limit is {MAX_VIEWS:,}. Render several datasets instead.")
    with closing(settings.make_engine()) as engine:
        engine_version = engine.start()
    if not isinstance(source, DemoSource):
        warm_up()
    if settings.outputs:
        compile_geometry()
    poses: dict[str, Any]
    if isinstance(views, int):
        poses = {"preset": sampler.preset, "views": views, "ranges": sampler.bounds(), "sweep": sampler.sweep}
    else:
        poses = {"preset": None, "views": None, "ranges": None, "sweep": None, "latents_sha256": table_digest(views)}
    split_name = split.describe() if split else "folders"
    spec: dict[str, Any] = {
        "command": "render",
        "source": source.describe(),
        **poses,
        **{name: value for name, value in vars(settings).items() if name != "outputs"},
        **({"outputs": list(settings.outputs)} if settings.outputs else {}),
        "engine_version": engine_version,
        "split": split_name,
        "objects": len(objects),
        **({"limit": limit} if limit else {}),
        **({"rotations": sampler.rotations} if sampler.rotations != "euler" else {}),
        **({"trajectory": True} if sampler.trajectory else {}),
        **({"speed": sampler.speed} if sampler.speed != 1 else {}),
        **(layout.describe(sampler) if layout else {}),
        **({"backgrounds": backgrounds.describe()} if backgrounds else {}),
    }
    source_name = spec["source"]["name"]
    origin = Origin(
        source_name, settings.engine, spec["preset"], spec["sweep"], split_name, trajectory=sampler.trajectory
    )
    channel_order: ChannelOrder = "bgr" if settings.as_published else "rgb"
    plan = Plan("scenes", spec, source.classes, objects, bytes_per_view, origin, sampler.seed, channel_order, names)
    return replace(plan, available=available), RenderProducer(source, settings, sampler, backgrounds, layout)


def _with_backgrounds(
    sampler: LatentSampler, views: int | LatentTable, backgrounds: Backgrounds | None
) -> tuple[LatentSampler, int | LatentTable]:
    """Check the background numbers that are asked for. If none is, each view draws one from all pictures."""
    if backgrounds and "background" not in {*sampler.ranges, *sampler.fixed}:
        sampler = replace(sampler, ranges={**sampler.ranges, "background": (0, len(backgrounds) - 1)})
    if isinstance(views, int):
        lowest, highest = sampler.bounds().get("background", (NO_BACKGROUND, NO_BACKGROUND))
        if backgrounds is None and sampler.sweep == "background":
            raise InputError("background cannot be swept without pictures. Give `backgrounds=DIR`.")
        if lowest != NO_BACKGROUND and sampler.sweep == "floor_hue":
            raise InputError("floor_hue cannot be swept under `backgrounds=`, which colours the floor. Leave one out.")
        if backgrounds and highest == NO_BACKGROUND:
            raise InputError(f"background is fixed at {NO_BACKGROUND}, the plain floor. Leave out `backgrounds=`.")
        check_background(highest, backgrounds)
    elif "background" in (names := next(iter(views.values())).names):
        check_background(max(each.latents[:, names.index("background")].max() for each in views.values()), backgrounds)
    elif backgrounds:
        views = {name: _add_backgrounds(each, sampler, *name) for name, each in views.items()}
    return sampler, views


def _add_backgrounds(given: GivenViews, sampler: LatentSampler, synset: str, model: str) -> GivenViews:
    drawn = sampler.sample_views(synset, model, given.numbers.tolist())[:, list(sampler.bounds()).index("background")]
    return given._replace(latents=np.column_stack([given.latents, drawn]), names=(*given.names, "background"))


def _objects(
    found: Sequence[SourceObject], kept: Sequence[SourceObject], views: int | LatentTable, split: SplitRule | None
) -> list[SourceObject]:
    """The plan's objects. `kept` are those of `found` that the split keeps, each with its split.

    An object that has latents but no mesh is planned too, so that it is reported as failed.
    """

    def planned(obj: SourceObject, count: int, given: GivenViews | None) -> SourceObject:
        return SourceObject(obj.synset, obj.model, obj.label, obj.split, count, (obj, given))

    if isinstance(views, int):
        return [planned(obj, views, None) for obj in kept]
    listed = {(obj.synset, obj.model) for obj in found}
    objects = [planned(obj, len(given.numbers), given) for obj in kept if (given := views.get((obj.synset, obj.model)))]
    if not objects:
        raise InputError(
            f"None of the objects that `latents=` names (such as {'/'.join(min(views))}) is in the source, "
            f"whose objects have names such as {'/'.join(min(listed))}. Check the synset and model columns."
        )
    for name in views.keys() - listed:
        absent = split.of(*name) if split else "train"
        objects.append(SourceObject(*name, -1, absent, len(views[name].numbers), (None, views[name])))
    return sorted(objects, key=lambda obj: (obj.synset, obj.model))
