"""`iebench bench train`: what a training step costs beyond its arithmetic, and how fast its input is made."""

import logging
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.tools import options
from iebench.tools.terminal import report, say

_TARGET = 1.1


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    cases: Annotated[
        str, typer.Option(metavar="METHOD[@ACTION],...", help="What to train, each with its default recipe.")
    ] = "seq-jepa,equicaps,simclr@augmentation",
    batch_size: Annotated[int, typer.Option(min=2, help="Objects a step.")] = 64,
    image_size: Annotated[int, typer.Option(min=16, help="The side of the images.")] = 64,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps of each kind, interleaved, after two to warm up.")] = 8,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where to train.")] = "auto",
    data: Annotated[Path | None, typer.Option(help="A rendered dataset. Default: procedural shapes.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time real training steps beside the bare arithmetic and a plain float32 loop, and time the input pipeline.

    Example: iebench bench train --cases sie,byol --steps 5
    """
    from iebench.tools.bench.shapes import render_shapes
    from iebench.tools.bench.train import pipeline, stepping

    logging.getLogger("iebench").setLevel(logging.WARNING)  # the runs' notices say nothing about speed
    with tempfile.TemporaryDirectory(prefix="iebench-") as scratch:
        folder = Path(scratch)
        say("Rendering...")
        large = render_shapes(folder / "large", objects=32, views=4, size=256)
        data = data or render_shapes(folder / "small", objects=3 * batch_size + 16, views=6, size=image_size)
        result: dict[str, Any] = {"batch_size": batch_size, "image_size": image_size, "target": _TARGET, "steps": []}
        for number, case in enumerate(cases.split(",")):
            row = stepping.measure(case.strip(), data, folder / f"run{number}", batch_size, image_size, steps, device)
            result["steps"].append({**row, "met": row["ratio"] <= _TARGET})
        result["images_per_core_second"] = pipeline.measure(large)
    report(result, as_json, _steps(result), _rates(result["images_per_core_second"]))


def _steps(result: dict[str, Any]) -> Table:
    table = Table(
        *("method", "step, s", "bare, s", "ratio", "in CPU time", f"at most {_TARGET}", "plain float32, s"),
        *("images/s", "full run, h"),
        title=f"Median step: batch {result['batch_size']}, {result['image_size']} px, {result['steps'][0]['device']}",
        caption="A full run is projected: the recipe's epochs over 41,920 objects, at this batch and image size.",
    )
    for row in result["steps"]:
        seconds = {name: f"{value:.3f}" for name, value in row["seconds"].items()}
        table.add_row(
            *(row["case"], seconds["step"], seconds["bare"], f"{row['ratio']:.3f}", f"{row['cpu_ratio']:.3f}"),
            *("yes" if row["met"] else "NO", seconds["plain"]),
            *(f"{row['images_per_second']:,.0f}", f"{row['projected_hours']:,.0f}"),
        )
    return table


def _rates(rates: dict[str, float]) -> Table:
    table = Table("input pipeline", "images a second on one core")
    for name, rate in rates.items():
        table.add_row(name, f"{rate:,.0f}")
    return table
