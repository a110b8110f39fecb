"""`iebench render`: meshes to a dataset."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from iebench.benchmark.errors import InputError, choose
from iebench.tools import options
from iebench.tools.summary import report_dataset
from iebench.tools.terminal import progress_bar

if TYPE_CHECKING:
    from iebench.benchmark.latent_table import LatentTable
    from iebench.render.sources import MeshSource

_DEFAULT_VIEWS = 50
_DEMO_OBJECTS = 120
_PI_FRACTION = re.compile(r"([+-]?)([\d.]*)\*?pi(?:/([\d.]+))?")


def register(app: typer.Typer) -> None:
    app.command()(render)


def render(
    shapenet: Annotated[
        Path | None, typer.Option(help="ShapeNetCore v2: a folder of synsets, unpacked or zips.")
    ] = None,
    meshes: Annotated[
        Path | None, typer.Option(help="A folder of OBJ, glTF/GLB, PLY, STL or OFF files; subfolders are classes.")
    ] = None,
    up: Annotated[str | None, typer.Option(metavar="y|z", help="The axis that is up in --meshes. Default: y.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help=f"Procedural shapes: {_DEMO_OBJECTS}, or --limit.")] = False,
    out: Annotated[Path | None, typer.Option(help="Default: data/<preset>, data/meshes or data/demo.")] = None,
    preset: Annotated[str, typer.Option(metavar="3diebench-t|3diebench", help="The latents' ranges.")] = "3diebench-t",
    engine: Annotated[str, typer.Option(metavar="fast|pyrender|cycles", help="What draws the scene.")] = "fast",
    views: Annotated[int | None, typer.Option(min=1, help=f"Views an object. Default: {_DEFAULT_VIEWS}.")] = None,
    size: Annotated[int, typer.Option(help="Side of an image in pixels.")] = 256,
    samples: Annotated[int | None, typer.Option(min=1, help="Samples a pixel. Default: the engine's.")] = None,
    seed: options.Seed = 0,
    limit: options.Limit = None,
    image_format: Annotated[str, typer.Option(metavar="jpg|png", help="How images are stored.")] = "jpg",
    masks: Annotated[bool, typer.Option("--masks", help="Also store each view's object coverage.")] = False,
    ranges: Annotated[
        list[str] | None, typer.Option("--range", metavar="NAME=LOW:HIGH", help="Such as rot_z=-pi:pi. Repeatable.")
    ] = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold a latent. Repeatable.")] = None,
    sweep: Annotated[str | None, typer.Option(metavar="NAME", help="Step one latent evenly; hold the rest.")] = None,
    latents: Annotated[
        Path | None, typer.Option(help="Render exactly the views of this CSV file, or of a published tree.")
    ] = None,
    split: Annotated[str, typer.Option(metavar="hash|published|FILE", help="Which objects are validation.")] = "hash",
    as_published: Annotated[
        bool, typer.Option("--as-published", help="Exchange red and blue, as the published files do.")
    ] = False,
    strict: options.Strict = False,
    timeout: options.Timeout = None,
    workers: options.Workers = None,
    executor: options.Executor = "local",
    ray_address: options.RayAddress = None,
    slurm: options.Slurm = None,
    as_json: options.Json = False,
) -> None:
    """Render views of 3D objects into webdataset shards. Run it again to resume or repair.

    Example: iebench render --shapenet ShapeNetCore.v2 --out data/3diebench-t
    """
    from iebench.benchmark.builder import build
    from iebench.benchmark.latents import LatentSampler
    from iebench.benchmark.splits import load_split
    from iebench.render.producer import RenderSettings, plan_render

    if latents and (views or ranges or fix or sweep):
        raise InputError("--latents gives every view exactly. Leave out --views, --range, --fix and --sweep.")
    sampler = LatentSampler(
        preset,
        seed,
        {name: _range(name, text) for name, text in options.assignments("--range", ranges).items()},
        {name: _number(f"--fix {name}", text) for name, text in options.assignments("--fix", fix).items()},
        sweep,
    )
    execution = options.execution(workers, executor, ray_address, slurm, strict, timeout)
    source = _source(shapenet, meshes, up, demo, limit, seed)
    settings = RenderSettings(engine, size, samples, image_format, masks, as_published)
    wanted = _given_latents(latents) if latents else views or _DEFAULT_VIEWS
    plan, producer = plan_render(source, settings, sampler, wanted, load_split(split), limit)
    out = out or Path("data", preset if shapenet else "demo" if demo else "meshes")
    with progress_bar("Rendering", "views") as progress:
        manifest = build(plan, producer, out, execution, progress)
    report_dataset(out, manifest, as_json)


def _source(
    shapenet: Path | None, meshes: Path | None, up: str | None, demo: bool, limit: int | None, seed: int
) -> "MeshSource":
    if (shapenet is not None) + (meshes is not None) + demo != 1:
        raise InputError("Give exactly one of --shapenet PATH, --meshes PATH and --demo.")
    if up and not meshes:
        raise InputError("--up applies to --meshes alone. Leave it out.")
    from iebench.render.sources import DemoSource, MeshFolderSource, ShapeNetSource

    if shapenet:
        return ShapeNetSource(shapenet)
    if meshes:
        return MeshFolderSource(meshes, choose("--up axis", (up or "y").lower(), ["y", "z"]))
    return DemoSource(limit or _DEMO_OBJECTS, seed)


def _given_latents(path: Path) -> "LatentTable":
    from iebench.benchmark.latent_table import read_latents_csv

    if path.is_dir() or path.name.lower().endswith((".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")):
        from iebench.tools.published.tree import read_tree_latents

        with progress_bar("Reading latents", "bytes") as progress:
            return read_tree_latents(path, progress)
    return read_latents_csv(path)


def _range(name: str, text: str) -> tuple[float, float]:
    if text.count(":") != 1:
        raise InputError(f"--range takes NAME=LOW:HIGH, such as rot_z=-1:1; got {name}={text}.")
    low, high = text.split(":")
    return _number(f"--range {name}", low), _number(f"--range {name}", high)


def _number(flag: str, text: str) -> float:
    try:
        if fraction := _PI_FRACTION.fullmatch(text.replace(" ", "").lower()):
            sign, times, over = fraction.groups()
            return float(sign + (times or "1")) * math.pi / float(over or 1)
        return float(text)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{flag}: {text!r} is not a number. Write it like 0.5 or -pi/2.") from None
