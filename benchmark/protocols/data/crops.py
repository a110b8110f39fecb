"""Views that are cropped to their object, with the geometry of the crop's pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.shards.decoding import fit, nearest_pixels
from iebench.benchmark.shards.geometry import box_of
from iebench.benchmark.views.derived import COORDINATES, FLOW, derive


class _Window(NamedTuple):
    """A square of whole stored pixels, and which of the crop's pixels show the object."""

    top: int
    left: int
    side: int
    packed_mask: NDArray[np.uint8]


class ObjectCrops:
    """The views of a selection, each cut to the smallest square around what is visible of its object.

    Geometry comes at `resolution` pixels a side. Each of those takes the values of the stored pixel under its centre,
    so nothing is averaged across an edge. Without `crop`, the square is the whole frame.
    """

    photographs = False

    def __init__(self, views: Selection, resolution: int, crop: bool) -> None:
        self.views, self.split, self.resolution, self.crop = views, views.split, resolution, crop
        self.owners = np.repeat(views.objects, np.diff(views.starts))
        """Each view's object."""
        self._windows: dict[int, _Window] = {}

    def __len__(self) -> int:
        return len(self.views)

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.views.identity, "cropped": self.crop}

    def image(self, position: int) -> NDArray[np.uint8]:
        top, left, side, _ = self._window(position)
        return np.ascontiguousarray(self.views.image(position)[top : top + side, left : left + side, :3])

    def planes(self, position: int, side: int) -> NDArray[np.uint8]:
        return np.asarray(fit(Image.fromarray(self.image(position)), (side, side))).transpose(2, 0, 1)

    def mask(self, position: int) -> NDArray[np.bool_]:
        """(R, R): the pixels that show the object."""
        bits = np.unpackbits(self._window(position).packed_mask, count=self.resolution**2)
        return bits.reshape(self.resolution, self.resolution).astype(bool)

    def member(self, position: int, name: str) -> NDArray[Any]:
        """A stored map, such as `depth` (R, R) or `normals` (R, R, 3)."""
        return self._cut(self.views.member(position, name), *self._window(position)[:3])

    def points(self, position: int) -> NDArray[np.float32]:
        """(R, R, 3): each pixel's point on the mesh, whose box has a diagonal of 1 at any scale."""
        coordinates = self._derived(COORDINATES, [position])[COORDINATES][0]
        return self._cut(coordinates.transpose(1, 2, 0), *self._window(position)[:3])

    def visible_in(self, position: int, other: int) -> NDArray[np.bool_]:
        """(R, R): the object's pixels whose points the `other` view shows too."""
        is_seen = self._derived(FLOW, [position, other])[f"{FLOW}_valid"][0]
        return self._cut(is_seen, *self._window(position)[:3]) & self.mask(position)

    def _derived(self, member: str, positions: list[int]) -> dict[str, NDArray[Any]]:
        def read(at: int, name: str) -> bytes:
            return self.views.view(positions[at]).read(0, 0, name)

        size = (self.views.stored_side,) * 2
        return derive([member], self.views.description, self.views.latents[positions], size, read)

    def _window(self, position: int) -> _Window:
        if position not in self._windows:
            mask = self._derived(COORDINATES, [position])[f"{COORDINATES}_valid"][0]
            square = _square_around(mask) if self.crop and mask.any() else (0, 0, len(mask))
            self._windows[position] = _Window(*square, np.packbits(self._cut(mask, *square)))
        return self._windows[position]

    def _cut(self, stored: NDArray[Any], top: int, left: int, side: int) -> NDArray[Any]:
        rows, columns = nearest_pixels((side, side), (self.resolution, self.resolution))
        return stored[np.ix_(top + rows, left + columns)]


def _square_around(mask: NDArray[np.bool_]) -> tuple[int, int, int]:
    """Its top, left and side. It is centred on the mask's box, unless it would then leave the frame."""
    x, y, width, height = box_of(mask.max(axis=1), mask.max(axis=0))
    side = max(width, height)
    top, left = np.clip([y - (side - height) // 2, x - (side - width) // 2], 0, len(mask) - side).tolist()
    return top, left, side
