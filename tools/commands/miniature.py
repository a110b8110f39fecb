"""`iebench miniature`: the whole chain at a laptop's scale."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import choose
from iebench.tools import options
from iebench.tools.miniature import RANDOM, SACCADE_RUNS, SCALES, Miniature
from iebench.tools.terminal import report, say


def register(app: typer.Typer) -> None:
    app.command()(miniature)


def miniature(
    context: typer.Context,
    scale: Annotated[
        str, typer.Option(metavar="tiny|small|large", help="Minutes, an hour, or a job for a GPU.")
    ] = "tiny",
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Methods, random, or all. With --images: ablations.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Run saccades and their ablations on this labelled folder or archive.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/miniature-<scale>, or runs/saccades-<scale>.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of training and probes. The report averages seeds.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Render, train, evaluate and report, with no ShapeNet and no GPU. Run it again to resume.

    Example: iebench miniature --scale small
    """
    from iebench.models.methods import METHODS

    out = out or Path("runs", f"{'saccades' if images else 'miniature'}-{scale}")
    benchmark = Miniature(SCALES[choose("scale", scale, SCALES)], out, seed, images)
    known = [RANDOM, *(SACCADE_RUNS if images else METHODS)]
    runs = known if methods == "all" else benchmark.usual_runs()
    if methods not in (None, "all"):
        runs = [choose("method", name.strip(), known) for name in str(methods).split(",")]
    for command in benchmark.commands(runs):
        say(f"$ iebench {shlex.join(command)}")
        with redirect_stdout(sys.stderr):
            if code := context.find_root().command.main(command, "iebench", standalone_mode=False):
                raise typer.Exit(code)
    text = (out / "report.md").read_text(encoding="utf-8")
    page = out / "report.html"
    report(
        {"report": str(page), "runs": list(runs)}, as_json, text, f"A miniature, not the papers' benchmark. See {page}"
    )
