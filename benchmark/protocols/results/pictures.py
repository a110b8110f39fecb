"""The pictures that tasks leave beside the results: rows of framed views."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from iebench.benchmark.io.images import encode_image

NEIGHBOURS, NEIGHBOURS_ALL = "neighbours.png", "neighbours-all.png"
RETRIEVED, RETRIEVED_FITTED = "retrieved.png", "retrieved-fitted.png"
SURFACES, MATCHES = {"depth": "depth.png", "normals": "normals.png"}, "correspondence.png"
SEGMENTED, DISCOVERED = "segmentation.png", "discovery.png"
PICTURES = NEIGHBOURS, NEIGHBOURS_ALL, RETRIEVED, RETRIEVED_FITTED, *SURFACES.values(), MATCHES, SEGMENTED, DISCOVERED
PICTURED = 8
GIVEN, RIGHT, WRONG = "#555555", "#0072b2", "#e69f00"
Tile = tuple[NDArray[np.uint8], str]
"""Pixels, and the colour of their frame."""

_TILE, _FRAME, _GAP, _HEADING = 96, 3, 12, 22
_STEP = _TILE + 2 * _FRAME + 2
_MATCHED_TILE = 176


class Matched(NamedTuple):
    """Two images, and points (N, 2) that are matched between them, as x and y from 0 to 1."""

    images: Sequence[NDArray[np.uint8]]
    starts: NDArray[np.floating]
    ends: NDArray[np.floating]
    are_right: NDArray[np.bool_]


def sheet(rows: Sequence[Sequence[Tile]], given: int = 1, headings: Sequence[str] = ()) -> bytes:
    """A PNG, with a gap after the first `given` columns."""
    top, columns = _HEADING if headings else 0, max(map(len, rows))
    lefts = [column * _STEP + (_GAP if column >= given else 0) for column in range(columns)]
    page = Image.new("RGB", (columns * _STEP + _GAP, top + len(rows) * _STEP), "white")
    for left, heading in zip(lefts, headings, strict=False):
        ImageDraw.Draw(page).text((left + _STEP / 2, top / 2), heading, "black", ImageFont.load_default(14), "mm")
    for line, tiles in enumerate(rows):
        for left, (pixels, colour) in zip(lefts, tiles, strict=False):
            tile = ImageOps.fit(Image.fromarray(pixels[..., :3]), (_TILE, _TILE))
            page.paste(ImageOps.expand(tile, _FRAME, colour), (left, top + line * _STEP))
    return encode_image(np.asarray(page), "png")


class Predictions:
    """A sheet of a dense task's answers in the first view of some objects. Each object's views begin at `starts`."""

    def __init__(self, image: Callable[[int], NDArray[np.uint8]], starts: NDArray[np.int64]) -> None:
        self._image, self._pictured = image, starts[:PICTURED]
        self._rows: list[list[Tile]] = []

    def add(self, position: int, maps: Iterable[NDArray[np.uint8]]) -> None:
        """The true, the predicted and the control's map, in colour. They are read only if the view is pictured."""
        if position in self._pictured or not self._rows:
            self._rows.append([(pixels, GIVEN) for pixels in (self._image(position), *maps)])

    def png(self) -> bytes:
        return sheet(self._rows, headings=["input", "true", "predicted", "control"])


def query_and_neighbours(picture: Image.Image, count: int) -> tuple[Image.Image, Image.Image]:
    """The first column of a sheet with one given view, and the next `count` columns."""
    left, height = _STEP + _GAP, picture.height
    right = max(left + 1, min(left + count * _STEP, picture.width))
    return picture.crop((0, 0, _STEP, height)), picture.crop((left, 0, right, height))


def matches(pairs: Sequence[Matched]) -> bytes:
    """A PNG with a row for each pair, and a line for each match."""
    step = _MATCHED_TILE + _FRAME
    page = Image.new("RGB", (2 * step, len(pairs) * step), "white")
    draw = ImageDraw.Draw(page)
    for line, (images, starts, ends, are_right) in enumerate(pairs):
        for column, pixels in enumerate(images):
            page.paste(ImageOps.fit(Image.fromarray(pixels), (_MATCHED_TILE,) * 2), (column * step, line * step))
        lines = _MATCHED_TILE * np.hstack([starts, ends]) + [0, line * step, step, line * step]
        for ends_of_line, is_right in zip(lines.tolist(), are_right, strict=True):
            draw.line(ends_of_line, RIGHT if is_right else WRONG, width=2)
    return encode_image(np.asarray(page), "png")
