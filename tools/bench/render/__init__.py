"""`iebench bench render`: the fast engine's speed, fidelity, memory, scaling and determinism."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.benchmark.errors import InputError, choose
from iebench.tools import options
from iebench.tools.terminal import report

ROWS = ("peer", "cycles", "fidelity", "memory", "scaling", "determinism", "profile")
_DEMO_OBJECTS = 120


def register(app: typer.Typer) -> None:
    app.command()(render)


def render(
    shapenet: Annotated[Path | None, typer.Option(help="The models: ShapeNetCore v2, unpacked or zips.")] = None,
    meshes: Annotated[Path | None, typer.Option(help="The models: a folder of mesh files.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="The models: procedural shapes.")] = False,
    references: Annotated[
        Path | None, typer.Option(help="latents.csv, with <synset>_<model>_<view>.png and ..._mask.png for each row.")
    ] = None,
    peer: Annotated[
        Path | None, typer.Option(help="A Python script to run: it draws 50 views of each model in the folder given.")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Of {', '.join(ROWS)}. Default: all that can run here.")
    ] = None,
    limit: options.Limit = None,
    views: Annotated[int, typer.Option(min=1, help="Views an object.")] = 50,
    size: Annotated[int, typer.Option(help="Side of an image in pixels.")] = 256,
    cycles_views: Annotated[int, typer.Option(min=1, help="Seeded views on which Cycles is timed.")] = 10,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Measure rendering end to end, from mesh files to shards, beside a peer script and the cycles engine.

    Example: iebench bench render --demo --limit 20 --references tests/render/cycles_reference
    """
    if (shapenet is not None) + (meshes is not None) + demo != 1:
        raise InputError("Give exactly one of --shapenet PATH, --meshes PATH and --demo.")
    asked = [choose("row", name.strip().lower(), ROWS) for name in rows.split(",")] if rows is not None else None

    from iebench.render.sources import DemoSource, MeshFolderSource, MeshSource, ShapeNetSource
    from iebench.tools.bench.render.rows import Bench
    from iebench.tools.bench.render.runs import Workload

    source: MeshSource
    if shapenet:
        source = ShapeNetSource(shapenet)
    else:
        source = MeshFolderSource(meshes, "y") if meshes else DemoSource(max(_DEMO_OBJECTS, limit or 0), 0)
    bench = Bench(Workload(source, limit, views, size, seed), references, peer, cycles_views)
    obstacles = {name: reason for name in asked or ROWS if (reason := bench.obstacle(name))}
    if asked and obstacles:
        raise InputError(" ".join(f"The row {name} cannot run: {reason}" for name, reason in obstacles.items()))
    result = bench.measure([name for name in ROWS if name in (asked or ROWS) and name not in obstacles])
    result["not_run"] = obstacles
    report(result, as_json, *_text(result))


def _text(result: dict[str, Any]) -> list[Any]:
    title = "{objects:,} objects, {views} views each, {size} px, on {cpu}".format(**result)
    table = Table("row", "measured", "target", "met", title=title)
    for name, row in result["rows"].items():
        table.add_row(name, row["summary"], row["target"], {True: "yes", False: "NO", None: ""}[row["met"]])
    return [table, *(f"Not run: {name}. {reason}" for name, reason in result["not_run"].items())]
