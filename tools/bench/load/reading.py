"""Random pairs from shards, beside the same pairs from the published layout and beside decoding alone."""

import io
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from iebench.benchmark import load
from iebench.benchmark.errors import InputError
from iebench.benchmark.shards import ShardReader
from iebench.tools.bench.load.probes import cpu_seconds
from iebench.tools.bench.load.samples import VIEWS, build_stand_ins, pictures
from iebench.tools.published.layout import IMAGE, LATENT, file_name, npy_bytes

_BATCH_SIZE = 64
_STAND_IN_MODELS, _MOST_OBJECTS = 64, 256


class _PublishedPairs(Dataset[Any]):
    """The authors' way: Pillow and `np.load` for each view, SciPy for each pair, and normalised float tensors."""

    def __init__(self, folders: list[Path], views: int) -> None:
        self._folders, self._views = folders, views
        self._transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.1] * 3)])

    def __getitem__(self, number: int) -> Any:
        folder, images, rotations = self._folders[number % len(self._folders)], [], []
        for view in np.random.choice(self._views, 2, replace=False):
            with Image.open(folder / file_name(IMAGE, view)) as image:
                images.append(self._transform(image.convert("RGB")))
            rotations.append(Rotation.from_euler("xyz", np.load(folder / file_name(LATENT, view))[:3]))
        return *images, torch.from_numpy((rotations[0].inv() * rotations[1]).as_quat()).float(), 0


def _pillow(jpeg: bytes) -> object:
    return np.asarray(Image.open(io.BytesIO(jpeg)))


class _DecodedPairs(Dataset[int]):
    """Two JPEGs in memory to two arrays. Nothing is read from a file, transposed, stacked or sent to the parent."""

    def __init__(self, jpegs: list[bytes], decode: Callable[[bytes], object]) -> None:
        self._jpegs, self._decode = jpegs, decode

    def __getitem__(self, number: int) -> int:
        for choice in np.random.randint(len(self._jpegs), size=2):
            self._decode(self._jpegs[choice])
        return 0


def measure(scratch: Path, data: Path | None, workers: int, pairs: int, rounds: int) -> dict[str, Any]:
    if data is None:
        build_stand_ins(data := scratch / "pairs", _STAND_IN_MODELS, pictures(VIEWS), workers=0)
    reader = ShardReader(data)
    if reader.manifest.image_member != "jpg" or not reader.manifest.has_latents:
        raise InputError(f"{data} does not hold JPEG views with latents. Give a rendered or imported dataset.")
    ours = load(data, views=2)
    folders, views, jpegs = _write_tree(reader, scratch / "tree")
    datasets = {
        "iebench": ours,
        "published": _PublishedPairs(folders, views),
        "pillow": _DecodedPairs(jpegs, _pillow),
        "simplejpeg": _DecodedPairs(jpegs, simplejpeg.decode_jpeg),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        runs = [_compare(datasets, range(len(ours)), count, pairs, rounds) for count in sorted({0, workers})]
    finally:
        torch.set_num_threads(threads)
    return {"size": ours[0]["image"].shape[-1], "jpeg_bytes": sum(map(len, jpegs)) // len(jpegs), "runs": runs}


def _write_tree(reader: ShardReader, root: Path) -> tuple[list[Path], int, list[bytes]]:
    """The first objects in the published layout, with as many views as all of them have."""
    index = reader.index
    objects = [number for number in index.objects("train") if index.object_views[number] > 1][:_MOST_OBJECTS]
    folders, views, jpegs = [root / str(number) for number in objects], int(index.object_views[objects].min()), []
    for number, folder in zip(objects, folders, strict=True):
        folder.mkdir(parents=True)
        for view in range(views):
            row = index.object_first[number] + view
            jpegs.append(reader.read(row, "jpg"))
            (folder / file_name(IMAGE, view)).write_bytes(jpegs[-1])
            (folder / file_name(LATENT, view)).write_bytes(npy_bytes(index.latents[row]))
    return folders, views, jpegs


def _compare(datasets: dict[str, Any], objects: range, workers: int, pairs: int, rounds: int) -> dict[str, Any]:
    by_cpu: dict[str, list[float]] = {name: [] for name in datasets}
    by_clock: dict[str, list[float]] = {name: [] for name in datasets}
    for count in [_BATCH_SIZE, *[pairs] * rounds]:
        for name, dataset in datasets.items():
            sampler = RandomSampler(objects, replacement=True, num_samples=count)
            context = "fork" if workers else None  # so that no reader is charged for importing torch
            loader = DataLoader(
                dataset, _BATCH_SIZE, sampler=sampler, num_workers=workers, multiprocessing_context=context
            )
            cpu, clock = cpu_seconds(), time.perf_counter()
            for _ in loader:
                pass
            by_cpu[name].append(count / (cpu_seconds() - cpu))
            by_clock[name].append(count / (time.perf_counter() - clock))
    ours = np.array(by_cpu["iebench"][1:])
    return {
        "workers": workers,
        "pairs_per_cpu_second": {name: statistics.median(values[1:]) for name, values in by_cpu.items()},
        "pairs_per_second": {name: statistics.median(values[1:]) for name, values in by_clock.items()},
        # Within each round, so that a change in the machine's load cancels.
        "ratio_to": {name: float(np.median(ours / by_cpu[name][1:])) for name in datasets if name != "iebench"},
    }
