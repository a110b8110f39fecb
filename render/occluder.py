"""The occluding card, which hides a share of the object.

It is unlit and casts no shadow, so it can be composited over any engine's frame.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.camera import NEAR, TAN_HALF_FIELD_OF_VIEW
from iebench.benchmark.poses import Array
from iebench.render import scene
from iebench.render.dither import dither_pattern

NORMAL = np.array([0.0, 0.0, -1.0])
"""In the camera's frame: the card is parallel to the image."""
_MARGIN = 1.1
_BISECTIONS = 16


@dataclass(frozen=True)
class Card:
    """A grey square that is parallel to the image and nearer than everything else in sight.

    It is placed in rotated image coordinates. For a pixel (x, y), `along` = x cos(side) + y sin(side) points to the
    side from which the card comes, and `across` = y cos(side) - x sin(side).
    """

    size: int
    """The side of the image in pixels."""
    side: float
    edge: float
    """The card reaches from `along` = `edge` to `edge` + `width`."""
    middle: float
    """Its centre's `across`."""
    width: float
    depth: float

    def covers(self) -> NDArray[np.bool_]:
        """(size, size): whether the card is at each pixel's centre."""
        return np.minimum(*self._insets()) >= 0

    def coverage(self) -> Array:
        """(size, size): its share of each pixel, through the pixel filter."""
        along, across = self._insets()
        return scene.share_beyond_edge(along) * scene.share_beyond_edge(across)

    def _insets(self) -> tuple[Array, Array]:
        steps, half = np.arange(self.size, dtype=np.float64), self.width / 2
        along, across = _turned(steps, steps[:, None], self.side)
        return half - np.abs(along - self.edge - half), half - np.abs(across - self.middle)


def place_card(view: scene.View, silhouette: NDArray[np.uint8], vertices: NDArray[np.float32]) -> Card | None:
    """Slide a card in from the view's side until it hides `view.occlusion` of `silhouette`, the object's mask.

    The card is always large enough to hide the whole object. There is no card if there is nothing to hide.
    """
    rows, columns = np.nonzero(silhouette)
    if not (view.occlusion and len(rows)):
        return None
    weights = silhouette[rows, columns].astype(np.float64)
    along, across = _turned(columns.astype(np.float64), rows.astype(np.float64), view.occlusion_side)
    low, high = along.min() - scene.FILTER_RADIUS, along.max() + scene.FILTER_RADIUS
    width = _MARGIN * max(np.ptp(along), np.ptp(across)) + 4 * scene.FILTER_RADIUS
    for _ in range(_BISECTIONS):
        edge = (low + high) / 2
        hides_too_much = weights @ scene.share_beyond_edge(along - edge) > view.occlusion * weights.sum()
        low, high = (edge, high) if hides_too_much else (low, edge)
    middle = (across.min() + across.max()) / 2
    return Card(len(silhouette), view.occlusion_side, float(edge), float(middle), float(width), _depth(view, vertices))


def lay_card(
    card: Card, pixels: NDArray[np.uint8], mask: NDArray[np.uint8]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The picture and the object's mask, with the card in front. Pixels that it does not touch are unchanged."""
    coverage, pixels = card.coverage(), pixels.copy()
    touched = coverage > 0
    share, dither = coverage[touched, None], dither_pattern(card.size)[touched, None]
    radiance = share * scene.CARD_RADIANCE + (1 - share) * scene.radiance_of(pixels[touched] - dither)
    pixels[touched] = np.clip(np.rint(scene.display_levels(radiance) + dither), 0, 255)
    return pixels, np.rint(mask * (1 - coverage)).astype(np.uint8)


def _depth(view: scene.View, vertices: NDArray[np.float32]) -> float:
    camera = view.camera
    to_depth = (camera.world_to_camera @ view.mesh_to_world)[2]
    steepest_descent = -camera.axes[2, 2] - TAN_HALF_FIELD_OF_VIEW * camera.axes[1, 2]
    nearest_floor = (camera.position[2] - camera.floor_height) / steepest_descent
    return float(max(NEAR, min((vertices @ to_depth[:3]).min() + to_depth[3], nearest_floor) / _MARGIN))


def _turned(x: Array, y: Array, angle: float) -> tuple[Array, Array]:
    sin, cos = math.sin(angle), math.cos(angle)
    return x * cos + y * sin, y * cos - x * sin
