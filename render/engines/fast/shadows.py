"""The spot's shadow: one depth map a view, read with percentage-closer soft shadows."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast import raster
from iebench.render.engines.fast.directions import disc_points
from iebench.render.engines.fast.lanes import LANES, Floats, Mask, bits, floats, floor, largest, maximum, where
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, gather, load, store
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.triangles import in_front
from iebench.render.engines.fast.vectors import Triple, clamp, dot, plus_scaled
from iebench.render.jit import kernel, kernel_part

_WIDEST = 0.35
"""The tangent of a half angle that holds the cone and its soft edge."""
_MOST_TEXELS = 320
_LIFT = 0.2


class ShadowMap(NamedTuple):
    texels: FloatArray
    """(band, column, lane): one over the depth of the nearest surface, or zero."""
    projection: FloatArray
    across: Triple
    down: Triple
    """How a ray from the spot changes from one texel to the next."""
    nearest: float
    penumbra: float
    """Its radius in texels, for each unit of inverse depth between a blocker and a receiver."""
    lift: float
    search_taps: FloatArray


@cache
def taps(count: int, with_centre: bool = False) -> FloatArray:
    """(count, 3): points of the unit disc and their distance from its centre."""
    points = disc_points(count - with_centre)
    points = np.vstack([np.zeros((int(with_centre), 2)), points - points.mean(0)])
    return np.column_stack([points, np.linalg.norm(points, axis=1)]).astype(np.float32)


def draw_shadow_map(
    triangles: raster.Triangles,
    radius: float,
    scale: float,
    lamp: NDArray[np.float64],
    aim: NDArray[np.float64],
    quality: Quality,
) -> ShadowMap:
    """The map frames the object; or the spot's cone, if the object is so large or so near that this is narrower."""
    distance = math.hypot(*lamp)
    half_width = radius / math.sqrt(max(distance**2 - radius**2, 1e-12))
    forward, half_width = (-lamp / distance, half_width) if half_width < _WIDEST else (aim, _WIDEST)
    bands = blocks_for(min(max(math.ceil(2 * radius / quality.shadow_texel_width), 24), _MOST_TEXELS))
    width = bands * LANES
    focal = (width / 2 - 2) / half_width
    frame, middle = _frame(*forward.tolist()), (width - 1) / 2
    projection = np.empty((4, 4), np.float32)
    projection[:, :3] = rows = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 0], [0, 0, 1]]) @ frame
    projection[:, 3] = rows @ -lamp
    projection[2, 3] = 1
    texels, nearest = aligned((bands, width, LANES)), 0.0
    if (drawn := in_front(triangles, radius, projection[3])) is not None:
        nearest = _draw(drawn, projection, texels, raster.set_up_table())
    across, down, _ = map(tuple, (frame / focal).tolist())
    penumbra, lift = scene.SPOT_RADIUS / scale * focal, _LIFT * 2 * radius / width
    return ShadowMap(texels, projection, across, down, nearest, penumbra, lift, taps(quality.search_taps, True))


def _frame(x: float, y: float, z: float) -> NDArray[np.float64]:
    """An orthonormal frame whose last row is given."""
    sign = math.copysign(1.0, z)
    a = -1 / (sign + z)
    return np.array([[1 + sign * x * x * a, sign * x * y * a, -sign * x], [x * y * a, sign + y * y * a, -y], [x, y, z]])


@kernel_part
def _plot(texels: FloatArray, band: int, column: int, inside: Mask, z: Floats, face: int, opacity: float) -> None:
    z = where(raster.screen_door(inside, band, column, face, opacity, 0), z, 0.0)
    store(texels, (band, column), maximum(z, load(texels, (band, column))))


_rasterise = raster.rasteriser(_plot)


@kernel
def _draw(triangles: raster.Triangles, projection: FloatArray, texels: FloatArray, table: FloatArray) -> float:
    """Returns the greatest value drawn."""
    _rasterise(triangles, projection, texels.shape, floats(0.0), table, texels)
    nearest = floats(0.0)
    for band in range(len(texels)):
        for column in range(texels.shape[1]):
            nearest = maximum(load(texels, (band, column)), nearest)
    return largest(nearest)


@kernel_part
def _tap(shadow: ShadowMap, receiver: tuple, radius: Floats, pattern: FloatArray, tap: int) -> tuple[Mask, Floats]:
    """Whether a texel near the receiver is in front of the receiver's plane, and by how much inverse depth."""
    x, y, nearness, slope_x, slope_y = receiver
    width = shadow.texels.shape[1]
    column = floor(clamp(x + 0.5 + radius * pattern[tap, 0], 0.0, width - 1))
    row = floor(clamp(y + 0.5 + radius * pattern[tap, 1], 0.0, width - 1))
    gap = gather(shadow.texels, raster.texel_offset(column, row, width)) - nearness
    return gap > maximum(slope_x * (column - x) + slope_y * (row - y), 0.0), gap


@kernel_part
def unshadowed(shadow: ShadowMap, position: Triple, facing: Triple, clearance: Floats, pattern: FloatArray) -> Floats:
    """The share of the spot's disc that a point sees. `clearance` is the spot's height above the point's plane."""
    x, y, nearness = raster.project(shadow.projection, plus_scaled(position, facing, shadow.lift))
    reach, middle = (maximum(shadow.penumbra * (shadow.nearest - nearness), 0.7), shadow.texels.shape[1] / 2)
    in_reach = (nearness > 0.0) & (maximum(abs(x - middle), abs(y - middle)) < middle + reach)
    if not bits(in_reach):
        return floats(1.0)
    tilt = -1.0 / clearance
    receiver = (x, y, nearness, tilt * dot(facing, shadow.across), tilt * dot(facing, shadow.down))

    blockers = gaps = floats(0.0)
    for tap in range(len(shadow.search_taps)):
        blocks, gap = _tap(shadow, receiver, reach, shadow.search_taps, tap)
        blocks &= shadow.penumbra * gap + 1.5 > 0.7 * reach * shadow.search_taps[tap, 2]  # its penumbra gets here
        blockers += where(blocks, 1.0, 0.0)
        gaps += where(blocks, gap, 0.0)
    shaded = in_reach & (blockers > 0.0)
    if not bits(shaded):
        return floats(1.0)

    radius, hidden = maximum(shadow.penumbra * gaps / blockers, 0.7), floats(0.0)
    for tap in range(len(pattern)):
        hidden += where(_tap(shadow, receiver, radius, pattern, tap)[0], 1.0, 0.0)
    return where(shaded, 1.0 - hidden / len(pattern), 1.0)
