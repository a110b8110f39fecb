"""`iebench bench engines`: does the choice of engine change the pixels, the features, or what a probe scores?"""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.benchmark.errors import InputError
from iebench.tools import options
from iebench.tools.terminal import progress_bar, report


def register(app: typer.Typer) -> None:
    app.command()(engines)


def engines(
    reference: Annotated[
        Path, typer.Argument(help="A dataset from `iebench render`, or a folder of PNG files with their latents.csv.")
    ],
    shapenet: Annotated[Path | None, typer.Option(help="Where its models are. Default: demo shapes.")] = None,
    engine: Annotated[str, typer.Option(metavar="fast|pyrender|cycles", help="What draws the same views.")] = "fast",
    samples: Annotated[int | None, typer.Option(min=1, help="Samples a pixel. Default: the engine's.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Take only every Nth reference view.")] = 1,
    encoder: Annotated[
        str, typer.Option(help="As for `iebench eval`, or `none` to compare pixels alone.")
    ] = "timm:resnet18.a1_in1k",
    degrees: Annotated[float, typer.Option(help="How far a neighbouring pose is turned.")] = 5.0,
    probe_views: Annotated[int, typer.Option(min=2, help="New views of each object, to fit the probes on.")] = 20,
    as_json: options.Json = False,
) -> None:
    """Draw a reference's views again with another engine, and compare pixels, features and probes.

    Example: iebench bench engines data/rendered-by-cycles --shapenet ShapeNetCore.v2
    """
    from iebench.render.sources import DemoSource, ShapeNetSource
    from iebench.tools.bench.engines.comparison import compare
    from iebench.tools.bench.engines.references import read_references

    views = read_references(reference)
    objects = ShapeNetSource(shapenet) if shapenet else DemoSource()
    if shapenet is None and not {view.synset for view in views} <= set(objects.classes):
        raise InputError(f"{reference} does not show demo shapes. Give its models with --shapenet PATH.")
    with progress_bar("Comparing", "views") as progress:
        features = None if encoder == "none" else encoder
        result = compare(views, every, objects, engine, samples, features, degrees, probe_views, progress)
    report(result, as_json, *_text(result))


def _text(result: dict[str, Any]) -> list[Any]:
    pixels = result["pixels"]
    parts: list[Any] = [
        f"{result['engine']} ({result['engine_version']}) on {result['views']:,} views of {result['objects']:,} "
        f"objects at {result['size']} px; {result['views_without_a_model']:,} more have no model in the source.",
        f"PSNR: {pixels['whole_psnr']:.1f} dB on the whole image, {pixels['object_psnr']:.1f} dB on the object."
        + (f" Silhouette IoU: {pixels['iou']:.3f}." if pixels["iou"] is not None else ""),
    ]
    if result["encoder"]:
        cosines = Table(
            "between", "mean", "lowest 5%", "mean, centred", title=f"Cosine of {result['encoder']} features"
        )
        for name, row in result["cosines"].items():
            cosines.add_row(name.replace("_", " "), *(f"{value:.3f}" for value in row.values()))
        title = f"Ridge probes fitted on {result['probe_views']:,} other {result['engine']} views of the same objects"
        probes = Table(
            "target", f"on {result['engine']}", "on the reference", "difference", "95% interval", title=title
        )
        for name, row in result["probes"].items():
            interval = "{:+.3f} to {:+.3f}".format(*row["interval"]) if row["interval"] else ""
            probes.add_row(
                name, f"{row['engine']:.3f}", f"{row['reference']:.3f}", f"{row['difference']:+.3f}", interval
            )
        parts += [cosines, probes]
    return parts
