"""Samples to tar bytes, and a finished tar back to its rows of the index."""

import itertools
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import LATENT_NAMES
from iebench.benchmark.shards.samples import Sample, describe

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 135), slice(148, 154), slice(156, 157)
_BLANK = tarfile.TarInfo().tobuf(tarfile.PAX_FORMAT)
_BLANK_SUM = int(_BLANK[_CHECKSUM], 8) - sum(_BLANK[_SIZE])


class ShardTable(NamedTuple):
    """One shard's part of the index. Names are UTF-8 bytes."""

    members: NDArray[np.bytes_]
    # A row a view; `offset`, `length` and `crc32` have a column a member.
    offset: NDArray[np.uint64]
    length: NDArray[np.uint32]
    crc32: NDArray[np.uint32]
    view: NDArray[np.int32]
    label: NDArray[np.int32]
    latents: NDArray[np.float64]
    # A row an object.
    synset: NDArray[np.bytes_]
    model: NDArray[np.bytes_]
    views: NDArray[np.int64]


def end_of_sample(offsets: NDArray[np.uint64], lengths: NDArray[np.uint32]) -> int:
    end = int((offsets + lengths).max())
    return end + -end % tarfile.BLOCKSIZE


def tar_entry(name: str, content: bytes) -> bytes:
    """With no time or owner, so that equal files give equal bytes. Entries can be concatenated."""
    return b"".join([_header(name, len(content)), content, bytes(-len(content) % tarfile.BLOCKSIZE)])


def _header(name: str, size: int) -> bytes:
    if not (name.isascii() and len(name) <= _NAME.stop and size < 8**11):
        entry = tarfile.TarInfo(name)
        entry.size = size
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
    # The same bytes as above, which would take a tenth of a small view's time.
    header, fields = bytearray(_BLANK), (name.encode(), b"%011o" % size)
    header[: len(name)], header[_SIZE] = fields
    header[_CHECKSUM] = b"%06o" % (_BLANK_SUM + sum(fields[0]) + sum(fields[1]))
    return bytes(header)


def encode_sample(sample: Sample) -> bytes:
    return b"".join(tar_entry(f"{sample.key}.{member}", content) for member, content in sorted(sample.members.items()))


def _names(texts: list[str]) -> NDArray[np.bytes_]:
    return np.array([text.encode(errors="surrogateescape") for text in texts], dtype=np.bytes_)


def scan_shard(path: Path, latents: Sequence[str] = LATENT_NAMES) -> ShardTable:
    """Read one of our shards from end to end."""
    members: list[str] = []
    places, described = [], []
    with open(path, "rb") as file:
        for key, entries in itertools.groupby(_entries(file), key=lambda entry: entry[0]):
            contents = {}
            for _, member, start, content in entries:
                contents[member] = content
                places.append((start, len(content), zlib.crc32(content)))
            members = members or list(contents)
            if list(contents) != members:
                raise InputError(f"Sample {key} has members {list(contents)}, but others have {members}.")
            described.append(describe(Sample(key, contents), latents))
    offset, length, crc32 = (
        np.array(places, dtype=np.uint64).reshape(len(described), len(members), 3).transpose(2, 0, 1)
    )
    objects = [(name, len(list(views))) for name, views in itertools.groupby(row[:2] for row in described)]
    return ShardTable(
        members=_names(members),
        offset=offset,
        length=length.astype(np.uint32),
        crc32=crc32.astype(np.uint32),
        view=np.array([row.view for row in described], dtype=np.int32),
        label=np.array([row.label for row in described], dtype=np.int32),
        latents=np.array([row.latents for row in described], dtype=np.float64),
        synset=_names([synset for (synset, _), _ in objects]),
        model=_names([model for (_, model), _ in objects]),
        views=np.array([count for _, count in objects], dtype=np.int64),
    )


def _entries(file: BinaryIO) -> Iterator[tuple[str, str, int, bytes]]:
    """Key, member, offset and content. It reads only what `encode_sample` writes, which is far quicker than tarfile."""
    long_name, position = None, 0
    while (header := file.read(tarfile.BLOCKSIZE))[:1] not in (b"", b"\0"):
        size, start = int(header[_SIZE], 8), position + tarfile.BLOCKSIZE
        content = file.read(size)
        position = file.seek(start + size + -size % tarfile.BLOCKSIZE)
        if header[_TYPE] == tarfile.XHDTYPE:
            long_name = content.partition(b" path=")[2][:-1]
            continue
        name, long_name = long_name or header[_NAME].rstrip(b"\0"), None
        yield *split_name(name.decode(errors="surrogateescape")), start, content


def split_name(name: str) -> tuple[str, str]:
    """Key and member, divided at the base name's first dot as webdataset does."""
    dot = name.index(".", name.rfind("/") + 1)
    return name[:dot], name[dot + 1 :]
