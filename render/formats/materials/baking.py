"""Texture baking. Engines know only plain colours and textures, so vertex colours are drawn into new textures."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iebench.render.formats.materials.textures import TextureLoader
from iebench.render.formats.surface import Surface

Shader = Callable[[NDArray[np.integer], NDArray[np.floating]], NDArray[np.floating]]
"""From faces and (points, 3) barycentric weights to (faces, points, 4): sRGB and opacity in 0..1."""

DETAILS_ACROSS = 512
_MOST_DETAILS = 1 << 21
_BATCH = 1 << 18
_TEXEL_BUDGET = 1 << 20


def longest_edges(triangles: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=-1).max(axis=1)


def finest_detail(parts: Sequence[NDArray[np.floating]]) -> float:
    """The smallest length that baking resolves on these (T, 3, 3) triangles. It grows to bound the work."""
    ends = np.array([end(part, axis=(0, 1)) for part in parts for end in (np.min, np.max)])
    squares = sum(np.square(longest_edges(part)).sum() for part in parts)
    return float(max(np.linalg.norm(np.ptp(ends, axis=0)) / DETAILS_ACROSS, math.sqrt(squares / _MOST_DETAILS)))


def by_size(
    triangles: NDArray[np.floating], detail: float, least: int, most: int
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Group triangles by size. Yields each power of two, with the triangles that are about that many details long."""
    powers = np.rint(np.log2(np.nan_to_num(longest_edges(triangles) / detail).clip(least, most)))
    for power in np.unique(powers):
        yield 1 << int(power), np.flatnonzero(powers == power)


def bake(surface: Surface, shade: Shader, detail: float, largest_tile: int, textures: TextureLoader) -> None:
    """Bake `shade` into textures for a surface of one material.

    Each face gets a square tile, and each size of tile gets an atlas.
    """
    material = surface.materials.pop()
    for tile, faces in by_size(surface.positions[surface.faces], detail, 2, largest_tile):
        rows, columns = _atlas_shape(len(faces))
        textures.count_pixels(rows * columns * tile * tile)
        # The colours go on past the face, so that coarser mip levels take little from other tiles.
        margin = tile // 8
        span = tile - 1 - 2 * margin
        down, right = (np.indices((tile, tile)).reshape(2, -1) - margin) / span
        weights = np.column_stack([1 - right - down, right, down])
        tiles = np.full((rows * columns, tile * tile, 4), 255, np.uint8)
        step = max(_BATCH // len(weights), 1)
        for start in range(0, len(faces), step):
            batch = slice(start, min(start + step, len(faces)))
            tiles[batch] = np.rint(255 * np.nan_to_num(shade(faces[batch], weights)).clip(0, 1))
        tiles[len(faces) :] = tiles[len(faces) - 1]
        atlas, surface.uvs[faces] = _atlas(tiles.reshape(rows, columns, tile, tile, 4), len(faces), margin)
        surface.face_materials[faces] = len(surface.materials)
        coverage = atlas[..., 3].copy() if atlas[..., 3].min() < 255 else None
        surface.materials.append(replace(material, texture=atlas[..., :3].copy(), alpha=1.0, alpha_texture=coverage))


def paint_vertex_colours(surface: Surface, colours: NDArray[np.floating]) -> None:
    """Give the untextured faces their corners' (T, 3, 3) sRGB colours, in 0..1. A face with a NaN is left alone.

    Each face gets a square tile that continues its linear blend, which bilinear filtering then reproduces.
    """
    untextured = np.array([each.texture is None and each.alpha_texture is None for each in surface.materials], bool)
    chosen = untextured[surface.face_materials] & np.isfinite(colours).all(axis=(1, 2))
    if not (count := int(chosen.sum())):
        return
    tile, (rows, columns) = min(max(math.isqrt(_TEXEL_BUDGET // count), 2), 8), _atlas_shape(count)
    first, second, third = 255 * colours[chosen].swapaxes(0, 1).astype(np.float32)
    tiles = np.zeros((rows * columns, tile, tile, 3), np.uint8)
    for down, right in np.ndindex(tile, tile):
        blend = first + ((second - first) * right + (third - first) * down) / (tile - 1)
        tiles[:count, down, right] = np.rint(np.clip(blend, 0, 255))
    atlas, uvs = _atlas(tiles.reshape(rows, columns, tile, tile, 3), count, margin=0)
    used, renumbered = np.unique(surface.face_materials[chosen], return_inverse=True)
    surface.uvs[chosen], surface.face_materials[chosen] = uvs.astype(np.float32), len(surface.materials) + renumbered
    surface.materials += [replace(surface.materials[index], texture=atlas) for index in used]


def _atlas_shape(tiles: int) -> tuple[int, int]:
    columns = math.ceil(math.sqrt(tiles))
    return math.ceil(tiles / columns), columns


def _atlas(tiles: NDArray[np.uint8], count: int, margin: int) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Join (row, column, y, x, channel) tiles into one image, with UVs for the first `count` tiles' faces."""
    rows, columns, tile = tiles.shape[:3]
    span, (row, column) = tile - 1 - 2 * margin, np.divmod(np.arange(count)[:, None], columns)
    u = (column * tile + margin + 0.5 + np.array([0, span, 0])) / (columns * tile)
    v = 1 - (row * tile + margin + 0.5 + np.array([0, 0, span])) / (rows * tile)
    return tiles.swapaxes(1, 2).reshape(rows * tile, columns * tile, -1), np.stack([u, v], axis=-1)


def unit_colours(values: ArrayLike) -> NDArray[np.float32]:
    """RGB in 0..1, from integers of any width or from floats. Alpha is dropped."""
    colours = np.asarray(values)[..., :3]
    if colours.dtype.kind == "f":
        white = 255 if (colours > 1.5).any() else 1
    else:
        white = 65535 if colours.dtype == np.uint16 else 255
    return (colours / white).astype(np.float32)
