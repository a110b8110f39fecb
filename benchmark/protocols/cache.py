"""The feature cache: one HDF5 file for each pass of an encoder over a split.

The file is laid out in full before the first feature is written, and its arrays are contiguous. From then on only
array bytes change, so a kill cannot damage its structure, and readers map it with no HDF5 handle or lock.
`done` holds the number of finished blocks, and then the CRC-32 of each array so far, in the order of their names.
"""

import hashlib
import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import atomic_path, check_space, remove_abandoned
from iebench.benchmark.io.locks import exclusive
from iebench.benchmark.io.stored import check_version
from iebench.benchmark.progress import Progress, no_progress

CACHE_VERSION = 1
Block = dict[str, np.ndarray]

_SECONDS_BETWEEN_SYNCS = 5.0
_HALF_PRECISION_FROM = 1 << 30
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    """`compute` yields the arrays of the numbered blocks. Block i fills rows `edges[i]:edges[i + 1]` of each."""

    identity: Mapping[str, Any]
    edges: np.ndarray
    compute: Callable[[Sequence[int]], Iterator[Block]]

    @property
    def blocks(self) -> int:
        return len(self.edges) - 1


def cached(folder: Path, extraction: Extraction, progress: Progress = no_progress) -> Block:
    """The extraction's arrays, memory-mapped. Whatever an earlier run finished is kept."""
    identity = json.dumps(extraction.identity, sort_keys=True)
    path = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.h5"
    (first,) = extraction.compute([0])
    if (stored := _open(path, extraction, first)) and stored[1][0] == extraction.blocks:
        return stored[0]
    folder.mkdir(parents=True, exist_ok=True)
    busy = f"Another process is writing {path}. Wait for it, or use another cache folder."
    with exclusive(path.with_suffix(".lock"), busy):
        stored = _open(path, extraction, first)
        if stored is None:
            if path.exists():
                _log.warning("%s is damaged, or is not what this encoder now computes. Extracting again.", path)
            _lay_out(path, identity, first, int(extraction.edges[-1]))
        _fill(path, extraction, first, stored[1] if stored else [0] * (1 + len(first)), progress)
    return {name: _mapped(path, *place) for name, place in _layout(path).items() if name != "done"}


def _layout(path: Path) -> dict[str, tuple[int, tuple[int, ...], np.dtype]]:
    """Each array's offset, shape and type."""
    with h5py.File(path, "r", locking=False) as file:
        check_version(int(file.attrs["format_version"]), CACHE_VERSION, path)
        return {name: (array.id.get_offset(), array.shape, array.dtype) for name, array in file.items()}


def _mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r", offset, shape))


def _open(path: Path, extraction: Extraction, first: Block) -> tuple[Block, list[int]] | None:
    """The arrays and the content of `done`, if the file can be trusted.

    A key cannot see a change in the encoder's code, so the first block is computed afresh and compared.
    """
    try:
        arrays = {name: _mapped(path, *place) for name, place in _layout(path).items()}
        done, *checksums = map(int, arrays.pop("done"))
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError):
        return None
    if arrays.keys() != first.keys() or not 0 <= done <= extraction.blocks:
        return None
    for name, fresh in first.items():
        array = arrays[name]
        if array.shape != (extraction.edges[-1], *fresh.shape[1:]):
            return None
        # Half precision and a GPU's reduced-precision convolutions both stay well inside this.
        tolerance = 2e-3 * (np.abs(fresh).max(axis=0) + (array.dtype == np.float16) * 1e-4)
        tolerance = np.maximum(tolerance, 2e-3 * np.median(np.abs(fresh)))
        if done and not (np.abs(array[: len(fresh)] - fresh) <= tolerance).all():
            return None
    intact = checksums == [zlib.crc32(arrays[name][: extraction.edges[done]].data) for name in sorted(arrays)]
    return (arrays, [done, *checksums]) if intact else None


def _lay_out(path: Path, identity: str, first: Block, rows: int) -> None:
    types = {name: _stored_type(block, rows) for name, block in first.items()}
    remove_abandoned(path)
    check_space(path, sum(rows * first[name][0].size * dtype.itemsize for name, dtype in types.items()))
    with atomic_path(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        file.attrs.update(format_version=CACHE_VERSION, identity=identity)
        file["done"] = np.zeros(1 + len(first), np.int64)
        for name, dtype in types.items():
            array = file.create_dataset(name, (rows, *first[name].shape[1:]), dtype, fill_time="never")
            array[-1] = 0  # the first write fixes the array's place in the file


def _stored_type(block: np.ndarray, rows: int) -> np.dtype:
    """Half precision for large float32 arrays whose values sit well inside its range."""
    large = block.dtype == np.float32 and rows * block[0].nbytes > _HALF_PRECISION_FROM
    return np.dtype(np.float16) if large and 0.1 < np.abs(block).max() < 100 else block.dtype


def _fill(path: Path, extraction: Extraction, first: Block, done: list[int], progress: Progress) -> None:
    layout, edges, synced = _layout(path), extraction.edges, time.monotonic()

    def blocks(start: int) -> Iterator[Block]:
        if start == 0:
            yield first
        yield from extraction.compute(range(max(start, 1), extraction.blocks))

    with open(path, "r+b") as file:

        def record() -> None:
            # The features must be on disk before the count that vouches for them.
            file.flush()
            os.fsync(file.fileno())
            file.seek(layout["done"][0])
            file.write(np.array(done, np.int64).tobytes())
            file.flush()

        try:
            progress(int(edges[done[0]]), int(edges[-1]))
            for block in blocks(done[0]):
                (start, stop), checksums = map(int, edges[done[0] : done[0] + 2]), []
                for name, checksum in zip(sorted(block), done[1:], strict=True):
                    offset, shape, dtype = layout[name]
                    content = _converted(block[name], (stop - start, *shape[1:]), dtype)
                    file.seek(offset + start * block[name][0].size * dtype.itemsize)
                    file.write(content)
                    checksums.append(zlib.crc32(content, checksum))
                done = [done[0] + 1, *checksums]  # in one step, so that an interruption never parts them
                if time.monotonic() - synced > _SECONDS_BETWEEN_SYNCS:
                    record()
                    synced = time.monotonic()
                progress(stop, int(edges[-1]))
        finally:
            record()


def _converted(values: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    if values.shape != shape:
        raise InputError(f"The encoder's output changed shape between batches, from {shape} to {values.shape}.")
    if dtype == np.float16 and np.abs(values).max() > np.finfo(dtype).max:
        raise InputError("Some features are a thousand times larger than the first ones. Check the encoder's weights.")
    return values.astype(dtype).tobytes()
