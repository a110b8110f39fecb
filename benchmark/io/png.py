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
_BAND_BYTES = 12_000


def encode_flat_png(values: NDArray[Any]) -> bytes:
    """(H, W) grey or (H, W, 3) RGB, of 8 or 16 bits."""
    height, width = values.shape[:2]
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    step, filtered = rows.shape[1] // width, np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _LESS_THE_LEFT_PIXEL, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, _GREY if values.ndim == 2 else _RGB)
    band = max(_BAND_BYTES // filtered.shape[1], 1)
    bands = (_deflated(filtered[top : top + band].tobytes()) for top in range(0, height, band))
    packed = b"".join([_ZLIB_HEADER, *bands, _LAST_BLOCK, struct.pack(">I", zlib.adler32(filtered.data))])
    return _SIGNATURE + _chunk(b"IHDR" + header) + _chunk(b"IDAT" + packed) + _chunk(b"IEND")


@lru_cache(maxsize=64)
def _deflated(band: bytes) -> bytes:
    """On its own, since the bands above and below an object are the same in view after view."""
    deflate = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, memLevel=6, strategy=zlib.Z_RLE)
    return deflate.compress(band) + deflate.flush(zlib.Z_SYNC_FLUSH)


def _chunk(named: bytes) -> bytes:
    return struct.pack(">I", len(named) - 4) + named + struct.pack(">I", zlib.crc32(named))
