"""`iebench bench eval`: probes on cached features, beside running the encoder in every probe epoch."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.tools import options
from iebench.tools.terminal import report, say

_FULL_OBJECTS = 52_472


def register(app: typer.Typer) -> None:
    app.command("eval")(measure)


def measure(
    objects: Annotated[
        int, typer.Option(min=100, help="Objects of the synthetic cache, each 50 x 512; the full size takes 2.7 GB.")
    ] = _FULL_OBJECTS,
    images: Annotated[int, typer.Option(min=14, help="About how many 256-pixel images each side is timed on.")] = 150,
    agreement: Annotated[bool, typer.Option(help="Also run both ways to the end on a small set.")] = True,
    scratch: Annotated[
        Path | None, typer.Option(help="Where its files lie meanwhile. Default: the temporary folder.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Project the time of top-1, rotation, translation and colour on 3DIEBench-T, and measure their memory.

    Example: iebench bench eval
    """
    from iebench.tools.bench.eval import full_size, live

    with tempfile.TemporaryDirectory(prefix="iebench-", dir=scratch) as name:
        say("Probing a synthetic cache.")
        cache = full_size.in_own_process(Path(name, "full"), objects)
        say("Timing the encoder.")
        result = {"cache": cache, "speed": live.projection(Path(name, "speed"), images, cache), "agreement": None}
        if agreement:
            say("Scoring a small set both ways.")
            result["agreement"] = live.agreement(Path(name, "small"))
    report(result, as_json, *_text(result))


def _text(result: dict[str, Any]) -> list[Any]:
    speed, cache = result["speed"], result["cache"]
    hours = Table("", "encoding", "probes", "total", title="CPU-hours, projected")
    for way in ("cached", "live"):
        hours.add_row(way, *(f"{speed[way][part]:,.1f}" for part in ("encoding", "probes", "total")))
    parts: list[Any] = [
        hours,
        f"The cache is {speed['speedup']:.1f} times faster. This is projected to 3DIEBench-T and the published epochs "
        f"from {speed['cached']['images_timed']} and {speed['live']['images_timed']} images through a ResNet-18 at 256 "
        "pixels, on one thread. `live` runs the encoder in every probe epoch, and its scoring is not counted.",
        f"A cache of {cache['rows']:,} x {cache['width']} ({cache['file_gb']:.2f} GB) is written, probed and searched "
        f"in {cache['peak_gb']:.2f} GB of memory at the peak, its mapped pages included.",
    ]
    if result["agreement"]:
        table = Table("", "cached", "95% interval", "live", "inside", title="A small set, at the published epochs")
        for metric, row in result["agreement"].items():
            interval = "{:.3f} to {:.3f}".format(*row["interval"])
            table.add_row(
                metric, f"{row['cached']:.3f}", interval, f"{row['live']:.3f}", "yes" if row["inside"] else "NO"
            )
        parts.append(table)
    return parts
