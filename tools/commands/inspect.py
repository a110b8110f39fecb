"""`iebench inspect`: counts, verification and a gallery."""

from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import InputError
from iebench.tools import options
from iebench.tools.summary import summarise, summary_lines
from iebench.tools.terminal import progress_bar, report, say


def register(app: typer.Typer) -> None:
    app.command()(inspect)


def inspect(
    dataset: Annotated[Path, typer.Argument(help="A dataset's folder.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read every byte, and name each damaged file.")] = False,
    html: Annotated[
        Path | None, typer.Option(help="Write one self-contained page with a gallery and histograms.")
    ] = None,
    reindex: Annotated[bool, typer.Option("--reindex", help="Rebuild index.h5 from the shards first.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what a dataset holds, and check it.

    Example: iebench inspect data/demo --verify --html demo.html
    """
    from iebench.benchmark.files import write_atomically
    from iebench.benchmark.shards import Manifest, ShardReader
    from iebench.benchmark.shards import verify as checks
    from iebench.benchmark.shards.manifest import REPAIR

    if html and html.is_dir():
        raise InputError(f"{html} is a folder. Give --html the name of a file, such as {html / 'dataset.html'}.")
    if reindex:
        with progress_bar("Checking", "shards") as progress:
            checks.rebuild_index(dataset, progress)
    manifest = Manifest.read(dataset)
    with progress_bar("Verifying", "shards") as progress:
        damaged = checks.verify(dataset, progress) if verify else checks.verify(dataset, sizes_only=True)
    lines = summary_lines(dataset, manifest)
    lines.append(f"Kind: {manifest.kind}. Members: {', '.join(manifest.members)}. Classes: {len(manifest.classes)}.")
    if verify and not damaged:
        lines.append("Every shard and the index match the manifest.")
    if html and not damaged:
        from iebench.tools.gallery import gallery_page

        write_atomically(html, gallery_page(ShardReader(dataset)))
        lines.append(f"Gallery: {html}")
    report({**summarise(dataset, manifest), "verified": verify and not damaged, "damaged": damaged}, as_json, *lines)
    if damaged:
        for path, damage in damaged.items():
            say(f"{dataset / path} {damage}.")
        say(f"Error: {len(damaged)} damaged file(s). {REPAIR}")
        raise typer.Exit(1)
