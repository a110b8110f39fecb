"""`iebench import`: published trees and plain images to a dataset."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from iebench.benchmark.errors import IebenchError, InputError
from iebench.tools import options
from iebench.tools.summary import report_dataset
from iebench.tools.terminal import progress_bar

if TYPE_CHECKING:
    from iebench.benchmark.builder import Execution, Plan, Producer

Out = Annotated[Path, typer.Option(help="The folder of the new dataset.")]
ImageFormat = Annotated[
    str | None, typer.Option(metavar="jpg|png", help="How images are stored. Default: jpg if all are JPEG, else png.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    group.command("3diebench")(published_tree)
    group.command()(stl10)
    group.command()(folder)
    app.add_typer(
        group,
        name="import",
        help="Pack a published tree, STL-10 or a folder of images into shards.\n\n"
        "Example: iebench import 3diebench 3DIEBench.tar.gz --out data/3diebench",
    )


def published_tree(
    path: Annotated[
        Path, typer.Argument(help="A folder, zip or tar of <synset>/<model>/image_N.jpg and latent_N.npy.")
    ],
    out: Out,
    split: Annotated[
        str | None, typer.Option(metavar="hash|published|FILE", help="Default: as iebench.json says, else published.")
    ] = None,
    channel_order: Annotated[
        str | None, typer.Option(metavar="rgb|bgr", help="Default: as iebench.json says, else bgr, as published.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Of the objects' order. Default: as exported, else 0.")
    ] = None,
    limit: options.Limit = None,
    strict: options.Strict = False,
    workers: options.Workers = None,
    executor: options.Executor = "local",
    ray_address: options.RayAddress = None,
    slurm: options.Slurm = None,
    as_json: options.Json = False,
) -> None:
    """Pack 3DIEBench, 3DIEBench-T or an exported tree, without encoding anything again.

    Example: iebench import 3diebench 3DIEBench.tar.gz --out data/3diebench
    """
    from iebench.tools.published.importing import plan_import
    from iebench.tools.sources.trees import FileTree

    execution = options.execution(workers, executor, ray_address, slurm, strict)
    with _spool(path, out) as spool:
        with progress_bar("Reading the archive", "bytes") as progress:
            job = plan_import(FileTree(path, spool), split, channel_order, limit, seed, progress)
        _build(*job, out, execution, as_json)


def stl10(
    out: Out,
    root: Annotated[
        Path | None,
        typer.Option(help="The archive, the stl10_binary folder or the folder above. Default: download it."),
    ] = None,
    seed: options.Seed = 0,
    limit: options.Limit = None,
    workers: options.Workers = None,
    executor: options.Executor = "local",
    ray_address: options.RayAddress = None,
    slurm: options.Slurm = None,
    as_json: options.Json = False,
) -> None:
    """Pack STL-10's train, test and unlabeled images as PNG.

    Example: iebench import stl10 --out data/stl10
    """
    from iebench.tools.sources import Stl10Source
    from iebench.tools.sources.importing import plan_images

    execution = options.execution(workers, executor, ray_address, slurm)
    with progress_bar("Fetching STL-10", "bytes") as progress:
        source = Stl10Source(root, progress)
    _build(*plan_images(source, None, limit, seed), out, execution, as_json)


def folder(
    path: Annotated[Path, typer.Argument(help="A folder, zip or tar of images: flat, <class>/ or <split>/<class>/.")],
    out: Out,
    image_format: ImageFormat = None,
    seed: options.Seed = 0,
    limit: options.Limit = None,
    strict: options.Strict = False,
    workers: options.Workers = None,
    executor: options.Executor = "local",
    ray_address: options.RayAddress = None,
    slurm: options.Slurm = None,
    as_json: options.Json = False,
) -> None:
    """Pack images of any sizes, labelled by their folders.

    Example: iebench import folder imagenette2 --out data/imagenette
    """
    from iebench.tools.sources import ImageFolderSource
    from iebench.tools.sources.importing import plan_images

    execution = options.execution(workers, executor, ray_address, slurm, strict)
    with _spool(path, out) as spool:
        with progress_bar("Reading the archive", "bytes") as progress:
            source = ImageFolderSource(path, spool, progress)
        _build(*plan_images(source, image_format, limit, seed), out, execution, as_json)


def _build(plan: "Plan", producer: "Producer", out: Path, execution: "Execution", as_json: bool) -> None:
    from iebench.benchmark.builder import build

    with progress_bar("Importing", "images") as progress:
        manifest = build(plan, producer, out, execution, progress)
    report_dataset(out, manifest, as_json)


@contextmanager
def _spool(source: Path, out: Path) -> Iterator[Path | None]:
    """Where a compressed tar is unpacked meanwhile: under `out`, which every node of a cluster sees."""
    from filelock import FileLock, Timeout

    from iebench.tools.sources.archives import archive_format

    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} lies inside {source}, and would become part of the input. Choose an --out beside it.")
    if not (source.is_file() and archive_format(source) == "compressed tar"):
        yield None
        return
    scratch, is_new = out / ".unpacked", not out.exists()
    (scratch / "files").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(scratch / "lock", timeout=0).acquire()
    except Timeout:
        raise IebenchError(f"Another import is writing to {out}. Wait for it, or choose another --out.") from None
    try:
        with lock:
            shutil.rmtree(scratch / "files")  # what a killed run left
            yield scratch / "files" / "spool"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                out.rmdir()
