"""`iebench bench saliency`: our DeepGaze IIE beside the authors' package, on the same images and weights."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.tools import options
from iebench.tools.terminal import report


def register(app: typer.Typer) -> None:
    app.command()(saliency)


def saliency(
    weights: Annotated[
        Path | None, typer.Option(help="deepgaze2e.pth. Default: synthetic weights, which need no download.")
    ] = None,
    centerbias: Annotated[
        str | None, typer.Option(metavar="FILE|uniform", help="A .npy log-density. Default: a synthetic one.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="A folder of images. Default: generated ones of 96 x 96.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in the one batch that each round maps.")] = 4,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds, interleaved, after one to warm up.")] = 3,
    work_size: Annotated[int, typer.Option(help="The longer side as DeepGaze sees it.")] = 512,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N|mps", help="One device is used.")] = "cpu",
    precision: Annotated[
        list[str] | None, typer.Option(metavar="float16|bfloat16", help="Also measure this precision. Repeatable.")
    ] = None,
    memory_images: Annotated[
        int, typer.Option(min=0, help="Images of the run whose memory is watched, at work size 128. 0 skips it.")
    ] = 320,
    as_json: options.Json = False,
) -> None:
    """Compare speed and maps with deepgaze-pytorch, if it is installed, and watch memory over a run.

    Example: iebench bench saliency --weights deepgaze2e.pth --centerbias centerbias_mit1003.npy
    """
    from iebench.models.saliency import SaliencySettings
    from iebench.tools.saliency.comparison import compare

    settings = SaliencySettings("deepgaze2e", weights, centerbias, work_size)
    result = compare(settings, images, batch_size, rounds, device, precision or [], memory_images)
    report(result, as_json, _table(result), *_conclusions(result))


def _table(result: dict[str, Any]) -> Table:
    table = Table(
        "model",
        "runtime",
        "images/CPU-second",
        "images/second",
        "hours for STL-10",
        "largest difference",
        title=f"DeepGaze IIE, {result['weights']} weights, work size {result['work_size']}, on {result['device']}",
        caption="One thread. Differences are in log-density, from the first row.",
    )
    for name, row in result["models"].items():
        speeds = (f"{row[column]:.2f}" for column in ("images_per_cpu_second", "images_per_second", "stl10_hours"))
        table.add_row(name, row["runtime"], *speeds, f"{row['largest_difference']:.1e}")
    return table


def _conclusions(result: dict[str, Any]) -> list[str]:
    lines = ["No comparison with upstream was made."]
    if upstream := result["upstream"]:
        lines = [
            f"{upstream['speedup']:.2f} times upstream's images per {upstream['per']}. The maps "
            f"{'agree' if upstream['agrees'] else 'DO NOT agree'} within {upstream['tolerance']:g}."
        ]
    if memory := result["memory"]:
        lines.append(
            "Memory: " + ", ".join(f"{at['megabytes']:,.0f} MB after {at['images']:,} images" for at in memory)
        )
    return lines
