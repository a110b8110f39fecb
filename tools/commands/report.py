"""`iebench report`: many results as one document."""

import re
from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.files import write_atomically
from iebench.tools import options, terminal

_FORMATS = {".md": "md", ".tex": "latex", ".html": "html", ".htm": "html"}


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    results: Annotated[list[Path], typer.Argument(help="results.json files, or folders to search for them.")],
    format_: Annotated[
        str | None, typer.Option("--format", metavar="md|latex|html", help="Default: by the ending of --out, else md.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The file to write; md and latex get their plots beside it. Default: stdout.")
    ] = None,
    published: Annotated[bool, typer.Option(help="Add the papers' rows to the tables.")] = True,
    as_json: options.Json = False,
) -> None:
    """Join the results of several evaluations into tables and plots. Seeds become a mean and a deviation.

    Example: iebench report runs/ --format html --out report.html
    """
    from iebench.tools.report import tables
    from iebench.tools.report.experiments import compare, find_results
    from iebench.tools.report.formats import WRITERS, Chapter, Figure

    kind = choose("format", (format_ or _FORMATS.get(out.suffix.lower() if out else "", "md")).lower(), WRITERS)
    if out and (out.is_dir() or out.suffix.lower() == ".json"):
        raise InputError(f"--out {out} cannot be the report. Name a file such as report.html.")
    comparisons, chapters = compare(find_results(results)), []
    for number, comparison in enumerate(comparisons, start=1):
        figures = []
        if out or kind == "html":
            from iebench.tools.report.plots import plots

            # LaTeX cannot include a file whose name has special characters.
            stem = re.sub(r"[^A-Za-z0-9-]+", "-", out.stem if out else "") + f"-{number}" * (len(comparisons) > 1)
            figures = [Figure(f"{stem}-{plot.name}.png", plot.caption, plot.png) for plot in plots(comparison)]
        shown = tables.family_tables(comparison, published)
        shown += tables.observation_table(comparison) + tables.other_table(comparison)
        chapters.append(Chapter(comparison.title, shown, figures, tables.remarks(comparison)))
    text = WRITERS[kind](chapters)
    if out is None:
        terminal.report({"format": kind, "report": text}, as_json, text.rstrip("\n"))
        return
    beside = [figure for chapter in chapters for figure in chapter.figures if kind != "html"]
    for figure in beside:
        write_atomically(out.with_name(figure.file), figure.png)
    write_atomically(out, text)
    files = [str(out), *(str(out.with_name(figure.file)) for figure in beside)]
    terminal.report({"format": kind, "files": files}, as_json, f"Wrote {', '.join(files)}")
