"""STL, binary or text."""

import io

import numpy as np
from numpy.typing import NDArray
from trimesh.exchange.stl import load_stl

from iebench.render.formats import limits
from iebench.render.formats.assets import Assets
from iebench.render.formats.parsing import UTF16_MARKS, as_utf8, parsing
from iebench.render.formats.polygons import from_polygons
from iebench.render.formats.surface import Surface, no_faces
from iebench.render.mesh import MeshError

_HEADER_BYTES = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(assets: Assets, path: str) -> Surface:
    content = assets.read(path)
    # Binary files may start with "solid" too. But their count has a zero byte, and no text does except UTF-16.
    is_binary = 0 in content[_HEADER_BYTES - 4 : _HEADER_BYTES] and not content.startswith(UTF16_MARKS)
    positions = _read_binary(content, path) if is_binary else _read_text(content, path)
    return from_polygons(positions, np.arange(len(positions)), np.full(len(positions) // 3, 3), path)[0]


def _read_binary(content: bytes, path: str) -> NDArray[np.floating]:
    held = max(len(content) - _HEADER_BYTES, 0) // _TRIANGLE.itemsize
    # Exporters that write to a stream leave the count at zero. Others append bytes of their own.
    count = int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little") or held
    if count > held:
        raise MeshError(f"{path} is cut short: it states {count:,} triangles and holds {held:,}. Copy it again.")
    if count > limits.MAX_TRIANGLES:
        raise limits.too_many_triangles(path)
    if not count:
        raise no_faces(path)
    return np.frombuffer(content, _TRIANGLE, count, _HEADER_BYTES)["corners"].reshape(-1, 3)


def _read_text(content: bytes, path: str) -> NDArray[np.floating]:
    content = as_utf8(content)
    with parsing(path, "STL"):
        loaded = load_stl(io.BytesIO(content))
        solids = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
        if not solids:
            raise no_faces(path)
        return np.concatenate([solid["vertices"] for solid in solids])
