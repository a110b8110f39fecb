"""From a request to a finished dataset. Everything that can be checked is checked before any work starts."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

from iebench.benchmark.builder import Execution, build
from iebench.benchmark.errors import InputError
from iebench.benchmark.shards import Manifest
from iebench.benchmark.shards.manifest import MANIFEST, WORK_FOLDER
from iebench.models.saliency import SaliencySettings
from iebench.models.saliency.centerbias import read_template
from iebench.models.saliency.official_files import with_files
from iebench.tools.saliency.devices import check_device_name, place
from iebench.tools.saliency.pictures import PictureSource, PlainImages, StoredDataset
from iebench.tools.saliency.plan import make_plan
from iebench.tools.saliency.producer import SaliencyProducer
from iebench.tools.saliency.samples import Storage
from iebench.tools.saliency.stored_maps import StoredMaps
from iebench.tools.saliency.webdataset_source import WebDatasetSource
from iebench.tools.sources import ImageFolderSource, Stl10Source
from iebench.tools.terminal import progress_bar, say


@dataclass(frozen=True)
class Request:
    source: str
    location: Path | None
    maps: SaliencySettings | Path
    """How to compute the maps, or the folder that holds them."""
    storage: Storage
    limit: int | None = None
    seed: int = 0
    device: str = "auto"
    batch_size: int | None = None


def add_saliency(request: Request, out: Path, execution: Execution) -> Manifest:
    check_device_name(request.device)
    # Compressed archives are unpacked beside the output, where workers on any node can read them.
    spool = out / f".spool-{uuid.uuid4().hex}"
    try:
        source, maps = _open(request, out, spool)
        for notice in source.notices:
            say(notice)
        if isinstance(maps, SaliencySettings) and maps.is_deepgaze:
            device, execution = place(request.device, execution)
        else:
            device = "cpu"
            if request.device not in ("auto", device):
                say(f"Warning: only DeepGaze uses --device {request.device}. This run is on the CPU.")
        producer = SaliencyProducer(source, maps, request.storage, device, request.batch_size)
        plan = make_plan(producer, request.limit, request.seed)
        images = sum(item.views for item in plan.items)
        say(f"{images:,} images will take about {plan.estimated_bytes(images) / 1e6:,.1f} MB of disk in {out}.")
        with progress_bar("Mapping", "images") as progress:
            manifest = build(plan, producer, out, execution, progress)
    finally:
        shutil.rmtree(spool, ignore_errors=True)
    for left_by_a_killed_run in out.glob(".spool-*"):
        shutil.rmtree(left_by_a_killed_run, ignore_errors=True)
    return manifest


def _open(request: Request, out: Path, spool: Path) -> tuple[PictureSource, SaliencySettings | StoredMaps]:
    """Local inputs come before downloads, and the model's 0.4 GB before STL-10's 2.6 GB."""
    if isinstance(request.maps, Path):
        if not request.maps.is_dir():
            raise InputError(
                f"{request.maps} is not a folder. Give --maps the one that holds train/saliency_train.npy."
            )
        images = _stl10(request.location)
        return PlainImages(images), StoredMaps(request.maps, images.counts)
    if request.location is None:
        settings = _checked(request.maps)
        return PlainImages(_stl10(None)), settings
    return _local_source(request.source, request.location, out, spool), _checked(request.maps)


def _stl10(root: Path | None) -> Stl10Source:
    with progress_bar("Getting STL-10", "bytes") as progress:
        return Stl10Source(root, progress)


def _local_source(kind: str, path: Path, out: Path, spool: Path) -> PictureSource:
    if kind == "stl10":
        return PlainImages(_stl10(path))
    if kind == "shards" and path.name == MANIFEST:
        path = path.parent
    if kind == "shards" and _is_dataset(path):
        return StoredDataset(path)
    if out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{out} lies inside {path}, so a rerun would take its files for input. Choose another --out.")
    if kind == "shards":
        with progress_bar("Listing", "shards") as progress:
            return WebDatasetSource(path, spool, progress)
    if _is_dataset(path):
        raise InputError(f"{path} is an iebench dataset. Use `iebench saliency shards` for it.")
    with progress_bar("Listing", "bytes") as progress:
        return PlainImages(ImageFolderSource(path, spool / "images", progress))


def _is_dataset(path: Path) -> bool:
    """Other people's webdatasets may have a manifest.json of their own."""
    manifest = path / MANIFEST
    return (path / WORK_FOLDER).is_dir() or (manifest.is_file() and b'"format_version"' in manifest.read_bytes())


def _checked(settings: SaliencySettings) -> SaliencySettings:
    """With its files fetched, read once, and named so that a worker in any folder finds them."""
    if settings.model == "deepgaze2e-upstream":
        from iebench.models.deepgaze.upstream import find_upstream

        find_upstream()
    read_template(settings.centerbias)
    if settings.weights:
        _check_weights(settings)
    with progress_bar("Downloading DeepGaze", "bytes") as progress:
        complete = with_files(settings, progress)
    read_template(complete.centerbias)
    if complete.weights and not settings.weights:
        _check_weights(complete)
    return complete


def _check_weights(settings: SaliencySettings) -> None:
    from iebench.models.deepgaze.checkpoint import read_checkpoint
    from iebench.models.deepgaze.runtimes import release_memory

    read_checkpoint(Path(str(settings.weights)))
    release_memory()
