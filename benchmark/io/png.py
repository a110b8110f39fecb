"""A quick PNG writer for maps that are mostly flat. Pillow tries every filter on every row, which is slow."""

import struct
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2
_LESS_THE_LEFT_PIXEL = 1
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"
_BAND = 8


def encode_flat_png(values: NDArray[Any]) -> bytes:
    """(H, W) grey or (H, W, 3) RGB, of 8 or 16 bits."""
    height, width = values.shape[:2]
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    step, filtered = rows.shape[1] // width, np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _LESS_THE_LEFT_PIXEL, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, _GREY if values.ndim == 2 else _RGB)
    varied = np.flatnonzero(filtered[:, 1 + step :].max(axis=1, initial=0))
    top, end = (varied[0] // _BAND * _BAND, (varied[-1] // _BAND + 1) * _BAND) if len(varied) else (0, 0)
    above, below = (
        _flat_rows(part[:, : 1 + step].tobytes(), step, filtered.shape[1]) for part in (filtered[:top], filtered[end:])
    )
    checksum = struct.pack(">I", zlib.adler32(filtered.data))
    packed = b"".join([_ZLIB_HEADER, above, _deflated(filtered[top:end]), below, _LAST_BLOCK, checksum])
    return _SIGNATURE + _chunk(b"IHDR" + header) + _chunk(b"IDAT" + packed) + _chunk(b"IEND")


@lru_cache(maxsize=256)
def _flat_rows(starts: bytes, step: int, length: int) -> bytes:
    """Rows of one value each. Those above and below an object are the same in view after view."""
    return _deflated(np.pad(np.frombuffer(starts, np.uint8).reshape(-1, 1 + step), ((0, 0), (0, length - 1 - step))))


def _deflated(rows: NDArray[np.uint8]) -> bytes:
    """Blocks that others can follow."""
    deflate = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, memLevel=6, strategy=zlib.Z_RLE)
    return deflate.compress(rows.ravel().data) + deflate.flush(zlib.Z_SYNC_FLUSH)


def _chunk(named: bytes) -> bytes:
    return struct.pack(">I", len(named) - 4) + named + struct.pack(">I", zlib.crc32(named))
