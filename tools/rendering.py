"""`render`: meshes to a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import Count, Executor, Limit, LocalPath, Seconds, Whole, Workers, public
from iebench.tools.inspection import summarise
from iebench.tools.render_config import accepts_config, warn_of_differences

if TYPE_CHECKING:
    from iebench.benchmark.builder import Execution
    from iebench.benchmark.latent_table import LatentTable
    from iebench.benchmark.sources.plan import Plan
    from iebench.render.producer import RenderProducer


@accepts_config
@public
def render_dataset(
    *,
    shapenet: LocalPath | None = None,
    meshes: LocalPath | None = None,
    up: str | None = None,
    front: str | None = None,
    labels: LocalPath | None = None,
    class_folders: Literal["outer", "inner", "none"] | None = None,
    demo: bool = False,
    shapes: Literal["mixed", "chairs"] = "mixed",
    config: LocalPath | None = None,
    out: LocalPath | None = None,
    preset: str = "3diebench-t",
    engine: str = "fast",
    views: Count | None = None,
    size: int = 256,
    samples: Count | None = None,
    seed: Whole = 0,
    limit: Limit | None = None,
    image_format: Literal["jpg", "png"] = "jpg",
    masks: bool = False,
    outputs: str | Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    fix: Mapping[str, float] | None = None,
    sweep: str | None = None,
    rotations: Literal["euler", "uniform", "unseen"] = "euler",
    trajectory: bool = False,
    speed: Annotated[float, Field(gt=0, le=100)] = 1.0,
    objects_per_scene: str | int | tuple[int, int] | None = None,
    scenes: Limit | None = None,
    move: Literal["none", "one"] = "none",
    backgrounds: LocalPath | None = None,
    latents: LocalPath | None = None,
    split: str | Path | None = None,
    as_published: bool = False,
    strict: bool = False,
    allow_failures: bool = False,
    timeout: Seconds | None = None,
    workers: Workers | None = None,
    executor: Executor = "local",
    ray_address: str | None = None,
    slurm: Mapping[str, str | int | bool] | None = None,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Render views of 3D objects into webdataset shards. Run it again to resume, repair or update.

    Args:
        shapenet: ShapeNetCore v2, unpacked, zipped or as GLB files, also as it lies in the Hugging Face cache.
        meshes: A folder of OBJ, glTF, GLB, PLY, STL or OFF files. Its subfolders are classes and splits.
        up: The axis that is up in `meshes=`: y, the default, or z.
        front: The axis that the objects of `meshes=` face: +z, -z, +x, -x, +y or -y. They are turned to face as
            ShapeNet's do.
        labels: A table with a row for each object of `meshes=`. It has file_name, and label or split or both.
        class_folders: Which nested folders of `meshes=` are classes, where that is ambiguous. For seats/chair/a.obj,
            outer gives the class seats, inner gives seats/chair, and none gives no class.
        demo: Render procedural shapes: 120 of them, or `limit=`.
        shapes: The classes of `demo=`: twelve mixed ones, or four kinds of chair.
        config: Make the dataset of this manifest or results file again, or take arguments from this YAML or JSON
            file, or from a named benchmark such as iebench:shapes. The other arguments win over it.
        out: The dataset's folder. By default data/<preset>, data/meshes or data/demo.
        preset: The latents' ranges: 3diebench-t, or 3diebench, which has no translation.
        engine: What draws the scene: fast, pyrender or cycles.
        views: The views of each object. By default, 50.
        samples: Samples for each pixel. By default, the engine's own number.
        image_format: How images are stored.
        masks: Also store how much of each pixel the object covers.
        outputs: What else to store of each view: any of mask, depth, normals, pose and instances.
        ranges: A factor's low and high end, which replace the preset's. Angles are radians.
        fix: A value to hold a factor at.
        sweep: A factor that steps evenly through its range, while the others stay fixed.
        rotations: How rotations are drawn. euler draws each angle from its range. uniform draws from all rotations.
            unseen draws from those outside the published range.
        trajectory: Make each object's views a smooth path. They are then loaded in order.
        speed: How fast a trajectory moves. At 1, a factor crosses about 2% of its range from one view to the next.
        objects_per_scene: Render scenes of objects that stand on the floor: so many, or the fewest and most, as 3:6.
            They always store pose and instances. The range of scale is then that of each object's size.
        scenes: The number of scenes. By default, as many as there are meshes.
        move: What changes between a scene's views. With none, the camera and the light do. With one, one object turns
            and slides.
        backgrounds: A folder of pictures. Each view gets a random one as its floor.
        latents: Render exactly the views of this table, of at most 4 GiB, or of this published or exported tree.
        split: Which objects are for validation: hash, published, or a .npy or CSV file. By default, what `labels=`
            or the folders of `meshes=` say, or else hash.
        as_published: Exchange red and blue, as the published files do.

    Returns:
        The dataset's summary, as from `inspect_dataset`.

    Example:
        >>> render_dataset(demo=True, limit=12, views=3, size=32, ranges={"rot_z": (0, 1)}, out="data/few")["samples"]
        36
    """
    specification = SimpleNamespace(**locals())
    from iebench.benchmark.builder import build

    stages, execution = stages_for(progress), execution_of(specification)
    plan, producer = plan_of(specification, stages)
    if config:
        warn_of_differences(config, plan.stored_spec())
    out = out or Path("data", preset if shapenet else "demo" if demo else "meshes")
    with stages("Rendering", "views") as report:
        return summarise(out, build(plan, producer, out, execution, report))


def execution_of(given: SimpleNamespace) -> "Execution":
    from iebench.benchmark.builder import Execution

    where = given.workers, given.executor, given.ray_address, given.slurm or {}
    return Execution(*where, given.strict, given.timeout, given.allow_failures)


def plan_of(given: SimpleNamespace, stages: Stages) -> tuple["Plan", "RenderProducer"]:
    """From all the arguments of `render_dataset`."""
    from iebench.benchmark.latents import LatentSampler
    from iebench.benchmark.published import SCENE_VIEWS
    from iebench.benchmark.splits import load_split
    from iebench.render.backgrounds import Backgrounds
    from iebench.render.geometry.outputs import choose_outputs
    from iebench.render.planning import plan_render
    from iebench.render.producer import RenderSettings
    from iebench.render.scenes.layout import Layout
    from iebench.render.sources.opening import DEMO_OBJECTS, mesh_source

    if given.latents and (given.views or given.ranges or given.fix or given.sweep):
        raise InputError("`latents=` gives every view exactly. Leave out `views=`, `ranges=`, `fix=` and `sweep=`.")
    if given.latents and (given.trajectory or given.rotations != "euler"):
        raise InputError("`latents=` gives every view exactly. Leave out `rotations=` and `trajectory=`.")
    ranges, fixed = given.ranges or {}, given.fix or {}
    sampler = LatentSampler(
        given.preset, given.seed, ranges, fixed, given.sweep, given.rotations, given.trajectory, given.speed
    )
    masks, geometry = choose_outputs(given.outputs or (), given.masks)
    layout = None
    if given.objects_per_scene is not None:
        if given.latents:
            raise InputError("`latents=` gives views of single objects. Leave out `objects_per_scene=`.")
        layout = Layout.of(given.objects_per_scene, given.move, given.scenes, sampler)
        sampler, (_, geometry) = layout.sampler(sampler), choose_outputs([*geometry, "instances"])
    elif given.scenes or given.move != "none":
        raise InputError("`scenes=` and `move=` apply to scenes of several objects. Give `objects_per_scene=` too.")
    settings = RenderSettings(
        given.engine, given.size, given.samples, given.image_format, masks, given.as_published, geometry
    )
    reading = {name: getattr(given, name) for name in ("up", "front", "labels", "class_folders")}
    shapes = (given.limit or DEMO_OBJECTS) if given.demo else None
    source = mesh_source(given.shapenet, given.meshes, shapes, given.seed, given.shapes, **reading)
    wanted: int | LatentTable = given.views or SCENE_VIEWS
    exported: dict[str, Any] = {}
    if given.latents:
        wanted, exported = _given_latents(given.latents, stages, given.allow_failures)
    sampler = replace(sampler, trajectory=given.trajectory or bool(exported.get("trajectory")))
    pictures = Backgrounds(given.backgrounds, given.size) if given.backgrounds else None
    if pictures and exported.get("backgrounds", pictures.describe()) != pictures.describe():
        raise InputError(
            f"{given.latents} was rendered with other pictures than {given.backgrounds} has. Give that folder."
        )
    sides = load_split(str(given.split)) if given.split else None
    planned = plan_render(source, settings, sampler, wanted, sides, given.limit, pictures, layout)
    if pictures:
        with stages("Reading backgrounds", "pictures") as report:
            pictures.check(report)
    return planned


def _given_latents(path: Path, stages: Stages, allow_missing: bool) -> tuple["LatentTable", dict[str, Any]]:
    """The views, and the specification that they were rendered with, if that is known."""
    from iebench.benchmark.latent_table import read_latents_csv
    from iebench.benchmark.sources.published.tree import read_tree_latents

    if path.is_dir() or path.name.lower().endswith((".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")):
        with stages("Reading latents", "bytes") as report:
            return read_tree_latents(path, report, allow_missing)
    return read_latents_csv(path), {}
