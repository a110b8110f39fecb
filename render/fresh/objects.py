"""The objects of a dataset or of a plan, with all that is needed to render new views of them."""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from iebench.benchmark.builder.sharding import assign_shards
from iebench.benchmark.errors import InputError
from iebench.benchmark.latent_table import GivenViews
from iebench.benchmark.latents import LatentSampler, ranges_to_give
from iebench.benchmark.shards import ShardReader
from iebench.benchmark.shards.decoding import open_stored
from iebench.benchmark.shards.hashes import MESH, Hashes, among, from_hex
from iebench.benchmark.shards.identity import meshes_of, stored_hashes
from iebench.benchmark.shards.samples import MESH_ID
from iebench.benchmark.sources.layout import ClassFolders
from iebench.benchmark.sources.plan import Plan, SourceObject, spread
from iebench.benchmark.views.stored import StoredViews
from iebench.render.backgrounds import Backgrounds
from iebench.render.mesh import Mesh, MeshError
from iebench.render.producer import RenderProducer, RenderSettings, mesh_id_of
from iebench.render.scenes.arrangement import Arrangement
from iebench.render.scenes.layout import Layout
from iebench.render.sources import DemoSource, MeshFolderSource, MeshSource, ShapeNetSource
from iebench.render.sources.content_hash import geometry_hash

_REDRAWN_OBJECTS = 16
_SAME_ENGINE_LEVELS, _OTHER_ENGINE_LEVELS = 2.0, 10.0
"""The root-mean-square difference that a stored picture may have from the same view drawn again."""


@dataclass(frozen=True)
class StoredMeshes:
    """What a dataset records of its meshes."""

    reader: ShardReader
    hashes: Hashes
    """Sorted by object. Datasets of earlier releases have none."""

    def has(self, number: int, place: int, mesh: Mesh) -> bool:
        """Whether this is the mesh that the object was rendered from. `place` counts a scene's meshes."""
        if self.reader.manifest.origin.source == "meshes":
            stored = meshes_of(self.reader, number)[place]
            if MESH_ID in stored and stored[MESH_ID] != mesh_id_of(mesh):
                return False
        known = self.hashes[slice(*np.searchsorted(self.hashes["object"], [number, number + 1]))]
        return not len(known) or bool(among(from_hex([(0, [geometry_hash(mesh)])]), known)[0])


@dataclass(frozen=True)
class RenderableObjects:
    """A plan whose objects are numbered as in their dataset, and its producer. Their locators are the source's."""

    name: str
    plan: Plan
    producer: RenderProducer
    stored: StoredMeshes | None = None

    @classmethod
    def planned(
        cls, name: str, plan: Plan, producer: RenderProducer, failed: Container[tuple[str, str]] = ()
    ) -> "RenderableObjects":
        """Objects are numbered as a build would number them. Those with a mesh in `failed` are left out."""
        objects = [
            each._replace(locator=each.locator[0])
            for shard in assign_shards(plan)
            for each in shard.objects
            if not any(mesh[:2] in failed for mesh in (each.locator[0] if producer.layout else [each]))
        ]
        return cls(name, replace(plan, objects=objects, available=()), producer)

    @classmethod
    def of_dataset(cls, data: StoredViews, source: Path | None, backgrounds: Path | None) -> "RenderableObjects":
        manifest, spec = data.manifest, data.manifest.recipe
        if manifest.kind != "scenes" or spec.get("command") != "render":
            raise InputError(
                f"{data.name} was not made by `render_dataset()`, so no new views of it can be rendered. "
                "Give a rendered dataset."
            )
        if spec["ranges"] is None:
            raise InputError(
                f"{data.name} was rendered from given `latents=`, so it has no ranges to draw new views from. "
                "Give a dataset that was rendered with ranges."
            )
        wanted = [
            SourceObject(*data.name_of(number), int(data.labels[number]), split, spec["views"])
            for split in data.split_sizes
            for number in data.index.objects(split)
        ]
        sampler, layout = _sampler(spec), None
        if "objects_per_scene" in spec:
            layout = Layout.of(spec["objects_per_scene"], spec["move"], spec.get("scenes"), sampler)
            sampler, (meshes, objects) = layout.sampler(sampler), _find_scenes(data, source, wanted)
        else:
            meshes, objects = _find_meshes(data.name, spec["source"], source, wanted)
        plan = Plan("scenes", spec, manifest.classes, objects, 0, manifest.origin, spec["seed"], manifest.channel_order)
        named = {each.name: spec[each.name] for each in fields(RenderSettings) if each.name in spec}
        settings = replace(RenderSettings(**named), masks=False, outputs=())
        producer = RenderProducer(meshes, settings, sampler, _backgrounds(data.name, spec, backgrounds), layout)
        if isinstance(meshes, DemoSource):
            return cls(data.name, plan, producer)
        hashes = stored_hashes(data.reader)
        hashes = hashes[hashes["kind"] == MESH]
        found = cls(data.name, plan, producer, StoredMeshes(data.reader, hashes[hashes["object"].argsort()]))
        found._compare_pictures(data)
        return found

    def arrangement(self, number: int) -> Arrangement:
        """An object's meshes, read now and compared with what the dataset records."""
        obj = self.plan.objects[number]
        try:
            arrangement = self.producer.load(obj, obj.locator)
        except MeshError as error:
            raise InputError(f"{obj.name} of {self.name} can no longer be read. {error} Restore the file.") from None
        for place, (each, mesh) in enumerate(zip(arrangement.objects, arrangement.meshes, strict=True)):
            if self.stored and not self.stored.has(number, place, mesh):
                raise InputError(_other_meshes(self.name, f"its {each.name} is a different mesh"))
        return arrangement

    def _compare_pictures(self, data: StoredViews) -> None:
        """Before any work, draw a stored view of some objects again. Unlike the hashes, this sees a turned mesh."""
        present, names = np.concatenate([data.objects(split) for split in data.splits]), tuple(data.manifest.latents)
        with closing(replace(self.producer)) as producer:
            producer.start(0)
            is_same_engine = producer.engine.start() == self.plan.spec["engine_version"]
            tolerated = _SAME_ENGINE_LEVELS if is_same_engine else _OTHER_ENGINE_LEVELS
            for number in present[spread(len(present), _REDRAWN_OBJECTS)].tolist():
                obj, row = self.plan.objects[number], int(data.index.object_first[number])
                given = GivenViews(np.zeros(1, np.int64), np.array(data.index.latents[row : row + 1]), names)
                (sample,) = producer.samples_of(obj, self.arrangement(number), given)
                member = data.description.image_member
                drawn = np.asarray(open_stored(sample.members[member]), np.float64)
                if np.square(drawn - np.asarray(open_stored(data.reader.read(row, member)))).mean() > tolerated**2:
                    raise InputError(_other_meshes(self.name, f"its {obj.name} gives another picture"))


def _other_meshes(dataset: str, how: str) -> str:
    return f"`source=` is not what {dataset} was rendered from: {how}. Give those meshes, or render the dataset again."


def _sampler(spec: dict[str, Any]) -> LatentSampler:
    rotations = spec.get("rotations", "euler")
    ranges = ranges_to_give({name: tuple(ends) for name, ends in spec["ranges"].items()}, rotations)
    path = "trajectory" in spec, spec.get("speed", 1.0)
    return LatentSampler(spec["preset"], spec["seed"], ranges, {}, spec["sweep"], rotations, *path)


def _backgrounds(dataset: str, spec: dict[str, Any], folder: Path | None) -> Backgrounds | None:
    if folder is None:
        if "backgrounds" in spec:
            raise InputError(f"{dataset} has pictures as its floors. Give their folder as `backgrounds=`.")
        return None
    if "backgrounds" not in spec:
        raise InputError(f"{dataset} was rendered without pictures. Leave out `backgrounds=`.")
    if (pictures := Backgrounds(folder, spec["size"])).describe() != spec["backgrounds"]:
        raise InputError(f"{dataset} was rendered with other pictures than {folder} has. Give that folder.")
    return pictures


def _find_scenes(
    data: StoredViews, path: Path | None, scenes: Sequence[SourceObject]
) -> tuple[MeshSource, list[SourceObject]]:
    """The source, and the `scenes` with their meshes' entries in it as their locators."""
    shown = [
        [SourceObject(each["synset"], each["model"], each["label"], scene.split) for each in meshes_of(data.reader, at)]
        if scene.split in data.splits
        else []
        for at, scene in enumerate(scenes)
    ]
    wanted = sorted({mesh for meshes in shown for mesh in meshes})
    source, found = _find_meshes(data.name, data.manifest.recipe["source"], path, wanted)
    listed = {mesh: each.locator._replace(label=mesh.label) for mesh, each in zip(wanted, found, strict=True)}
    return source, [
        scene._replace(locator=[listed[mesh] for mesh in meshes]) for scene, meshes in zip(scenes, shown, strict=True)
    ]


def _find_meshes(
    dataset: str, described: dict[str, Any], path: Path | None, wanted: Sequence[SourceObject]
) -> tuple[MeshSource, list[SourceObject]]:
    """The source, and the `wanted` objects with their entries in it as their locators."""
    if described["name"] == "demo":
        if path:
            raise InputError(f"{dataset} has procedural shapes, which need no files. Leave out `source=`.")
        shapes = DemoSource(seed=described["seed"], shape_set=described.get("shapes", "mixed"))
        if shapes.describe() != described:
            raise InputError(f"The procedural shapes have changed since {dataset} was rendered. Render it again.")
        return shapes, [each._replace(locator=each) for each in wanted]
    if path is None:
        kind = "ShapeNet" if described["name"] == "shapenet" else "mesh files"
        raise InputError(f"{dataset} was rendered from {kind}, and does not record where. Give `source=PATH`.")
    if described["name"] == "shapenet":
        shapenet = ShapeNetSource(path)
        found = _located(wanted, ((each[:2], each) for each in shapenet.objects()))
        if (release := shapenet.describe()["release"]) != described["release"]:
            raise InputError(_other_meshes(dataset, f"it is {release}, and not {described['release']}"))
        return shapenet, _all_found(dataset, found)
    return _in_folder(dataset, described, path, wanted)


def _in_folder(
    dataset: str, described: dict[str, Any], path: Path, wanted: Sequence[SourceObject]
) -> tuple[MeshSource, list[SourceObject]]:
    """A manifest does not say how the classes were given. They came from folders, in one of three ways, or a table."""

    def opened(class_folders: ClassFolders | None) -> MeshFolderSource:
        return MeshFolderSource(path, described["up"], front=described.get("front"), class_folders=class_folders)

    ways: list[ClassFolders | None] = [None, "outer", "inner"]
    nearest = list(wanted)
    for class_folders in ways:
        with suppress(InputError):
            source = opened(class_folders)
            found = _located(wanted, ((each[:2], each) for each in source.objects()))
            if all(each.locator for each in found):
                return source, found
            nearest = max(nearest, found, key=_count_found)
    source = opened("none")
    classes = {each.model: each.synset for each in wanted}
    names = ((name, each) for each in source.objects() for name in _names_under_a_table(each) if name in classes)
    found = _located(wanted, (((classes[name], name), each) for name, each in names))
    return source, _all_found(dataset, max(found, nearest, key=_count_found))


def _names_under_a_table(listed: SourceObject) -> list[str]:
    """Its model, or where the table gives the splits too, its path below any wrapper folders."""
    parts = listed.locator.split("/")
    return [listed.model, *("/".join(parts[start:]) for start in range(len(parts) - listed.model.count("/") - 1))]


def _located(
    wanted: Sequence[SourceObject], listed: Iterable[tuple[tuple[str, str], SourceObject]]
) -> list[SourceObject]:
    """Two splits' folders may each hold a file of one name."""
    entries: dict[tuple[str, ...], SourceObject] = {}
    for name, each in listed:
        entries[name] = entries[(*name, each.split)] = each
    return [each._replace(locator=entries.get((*each[:2], each.split)) or entries.get(each[:2])) for each in wanted]


def _count_found(objects: Sequence[SourceObject]) -> int:
    return sum(each.locator is not None for each in objects)


def _all_found(dataset: str, objects: list[SourceObject]) -> list[SourceObject]:
    if absent := [each.name for each in objects if each.locator is None]:
        how = f"it lacks {len(absent):,} of the {len(objects):,} objects, such as {absent[0]}"
        raise InputError(_other_meshes(dataset, how))
    return objects
