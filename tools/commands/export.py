"""`iebench export`: a dataset as the published tree."""

from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import choose
from iebench.tools import options
from iebench.tools.terminal import progress_bar, report


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    dataset: Annotated[Path, typer.Argument(help="A folder made by render, saliency or import.")],
    out: Annotated[Path, typer.Option(help="A folder, or an archive whose name ends in .zip, .tar or .tar.gz.")],
    layout: Annotated[str, typer.Option("--format", metavar="3diebench", help="The layout to write.")] = "3diebench",
    as_json: options.Json = False,
) -> None:
    """Write the tree and list files that the SIE, EquiCaps and seq-JEPA code reads.

    Example: iebench export data/3diebench-t --format 3diebench --out 3DIEBench-T
    """
    from iebench.benchmark.shards import ShardReader
    from iebench.tools.published import exporting

    choose("format", layout, ["3diebench"])
    reader = ShardReader(dataset)
    with progress_bar("Exporting", "views") as progress:
        warnings = exporting.export(reader, out, progress)
    manifest = reader.manifest
    objects, samples = manifest.counts["objects"], manifest.counts["samples"]
    lists = [f"{split}_{name}.npy" for split in manifest.splits for name in ("images", "labels")]
    result = {
        "out": str(out),
        "format": layout,
        "objects": objects,
        "samples": samples,
        "channel_order": manifest.channel_order,
        "lists": lists,
        "warnings": warnings,
    }
    report(result, as_json, f"{out}: {samples:,} views of {objects:,} objects, listed in {', '.join(lists)}")
