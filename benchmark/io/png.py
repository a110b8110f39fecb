"""A quick PNG writer for maps that are mostly flat. Pillow tries every filter on every row, which is slow."""

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2
_LESS_THE_LEFT_PIXEL = 1


def encode_flat_png(values: NDArray[Any]) -> bytes:
    """(H, W) grey or (H, W, 3) RGB, of 8 or 16 bits."""
    height, width = values.shape[:2]
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    step, filtered = rows.shape[1] // width, np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _LESS_THE_LEFT_PIXEL, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, _GREY if values.ndim == 2 else _RGB)
    deflate = zlib.compressobj(1, memLevel=6, strategy=zlib.Z_RLE)
    packed = deflate.compress(filtered.data) + deflate.flush()
    return _SIGNATURE + _chunk(b"IHDR" + header) + _chunk(b"IDAT" + packed) + _chunk(b"IEND")


def _chunk(named: bytes) -> bytes:
    return struct.pack(">I", len(named) - 4) + named + struct.pack(">I", zlib.crc32(named))
