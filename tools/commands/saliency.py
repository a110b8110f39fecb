"""`iebench saliency`: images to a dataset whose fourth channel is a saliency map."""

from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import InputError, choose
from iebench.tools import options
from iebench.tools.summary import report_dataset
from iebench.tools.terminal import say


def register(app: typer.Typer) -> None:
    app.command()(saliency)


def saliency(
    source: Annotated[str, typer.Argument(metavar="stl10|folder|shards", help="What kind of images.")],
    path: Annotated[
        Path | None,
        typer.Argument(help="folder: a folder or archive of images. shards: a dataset, or any webdataset's tars."),
    ] = None,
    root: Annotated[
        Path | None, typer.Option(help="stl10: the archive, stl10_binary or its parent. Default: download it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: data/stl10-saliency, or data/<name>-saliency.")] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="deepgaze2e|deepgaze2e-upstream|spectral", help="Default: deepgaze2e. spectral needs no weights."
        ),
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="deepgaze2e.pth. Default: download it once.")] = None,
    centerbias: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|uniform", help="A .npy log-density. Default: download MIT1003's; spectral: uniform."
        ),
    ] = None,
    work_size: Annotated[int, typer.Option(help="The longer side as DeepGaze sees it, from 128 to 2048.")] = 512,
    size: Annotated[int | None, typer.Option(min=1, help="Shrink stored images to this longer side.")] = None,
    no_logp: Annotated[bool, typer.Option("--no-logp", help="Store the map only as the alpha channel.")] = False,
    maps: Annotated[
        Path | None, typer.Option(help="stl10: pack the seq-JEPA authors' .npy maps from this folder; compute none.")
    ] = None,
    as_published: Annotated[
        bool, typer.Option("--as-published", help="Feed DeepGaze 0..1 for 0..255, as seq-JEPA's script does.")
    ] = False,
    limit: options.Limit = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N|mps", help="cuda is every GPU.")] = "auto",
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Halved if it does not fit. Default: 4 on a CPU, 32 on a GPU.")
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="float32|float16|bfloat16", help="Of DeepGaze's backbones; 16 bits are less exact.")
    ] = "float32",
    seed: options.Seed = 0,
    strict: options.Strict = False,
    timeout: options.Timeout = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker processes. Default: one a GPU, or one a core as memory allows.")
    ] = None,
    executor: options.Executor = "local",
    ray_address: options.RayAddress = None,
    slurm: options.Slurm = None,
    as_json: options.Json = False,
) -> None:
    """Store each image with its saliency map as a fourth channel. Run it again to resume or repair.

    Example: iebench saliency stl10 --out data/stl10-saliency
    """
    from iebench.models.saliency import SaliencySettings
    from iebench.tools.saliency.pipeline import Request, add_saliency
    from iebench.tools.saliency.samples import Storage

    location = _location(choose("source", source, ["stl10", "folder", "shards"]), path, root)
    settings = SaliencySettings(model or "deepgaze2e", weights, centerbias, work_size, as_published, precision)
    if maps and source != "stl10":
        raise InputError("--maps holds maps of STL-10 alone. Use it with `iebench saliency stl10`.")
    if maps and (model or settings != SaliencySettings()):
        say("Warning: --maps computes nothing, so the flags that choose and set up a model have no effect.")
    name = location.resolve().name.partition(".")[0] if location and source != "stl10" else source
    out = out or Path("data", f"{name}-saliency")
    request = Request(source, location, maps or settings, Storage(size, not no_logp), limit, seed, device, batch_size)
    execution = options.execution(workers, executor, ray_address, slurm, strict, timeout)
    report_dataset(out, add_saliency(request, out, execution), as_json)


def _location(source: str, path: Path | None, root: Path | None) -> Path | None:
    if source == "stl10":
        if path and root:
            raise InputError("STL-10's place is given twice. Give it once, as --root.")
        return root or path
    if root or not path:
        raise InputError(f"Give the images' place as in `iebench saliency {source} PATH`. --root is for stl10.")
    return path
