"""The order of the stages."""

import dataclasses
import itertools
import math

import numpy as np

from iebench.benchmark.errors import InputError
from iebench.render import scene
from iebench.render.engines import Engine, Frame
from iebench.render.engines.fast import fragments, raster
from iebench.render.engines.fast.bake import BakedObject, bake
from iebench.render.engines.fast.camera import Window, camera_for, projection_for
from iebench.render.engines.fast.develop import backdrop_of, develop, dither_offsets, tone_curve
from iebench.render.engines.fast.film import Film, expose, new_film
from iebench.render.engines.fast.floor import new_knots
from iebench.render.engines.fast.lanes import LANES
from iebench.render.engines.fast.lighting import Lighting
from iebench.render.engines.fast.materials import hue_turn
from iebench.render.engines.fast.memory import aligned, blocks_for
from iebench.render.engines.fast.occlusion import new_openings
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.sharing import new_sharing
from iebench.render.engines.fast.triangles import in_front
from iebench.render.engines.fast.visibility import find_visible_faces, new_layers
from iebench.render.jit import announce_compilation
from iebench.render.mesh import Material, Mesh

VERSION = "1"
"""Raise it whenever the pixels change, so that a dataset is never finished by a different engine."""

_STRIP_PIXELS = 1 << 16
"""Large images are drawn in strips of about this many pixels, which bounds memory."""
_FAR_AWAY = 100.0


class FastEngine(Engine):
    """Uses one thread, whatever `threads` is: workers are the way to use more cores."""

    def __init__(self, size: int, masks: bool = False, samples: int | None = None, threads: int = 1) -> None:
        if samples not in (None, LANES):
            raise InputError(f"The fast engine always takes {LANES} samples a pixel. Leave the number of samples out.")
        super().__init__(int(size), bool(masks), samples, threads)
        self._quality = Quality.for_size(self.size)
        self._baked: BakedObject | None = None
        widest = self.size + 2
        self._layers = new_layers(max(_STRIP_PIXELS, 3 * widest))
        capacity = 2 * widest * fragments.MOST_IN_A_PIXEL
        self._fragments, self._sharing = (fragments.new_fragments(capacity), new_sharing(capacity, widest // 2 + 1))
        self._openings = new_openings(blocks_for(capacity), self._quality.axes)
        self._set_up_table = raster.set_up_table()
        self._knots = new_knots(self.size, self._quality.floor_step)
        self._line = aligned((self._knots.shape[1], self._knots.shape[2] + 2 * LANES))

    def start(self) -> str:
        with announce_compilation("the fast engine"):
            rehearsal = FastEngine(16)
            rehearsal.prepare(_textured_triangle())
            rehearsal.render(np.zeros(10))
        return VERSION

    def load(self, mesh: Mesh) -> None:
        self._baked = None  # frees the last object first, and leaves none if this one fails
        self._baked = bake(mesh, self._quality)

    def draw(self, view: scene.View, masks: bool) -> Frame:
        if (baked := self._baked) is None:
            raise InputError("The engine has no mesh. Call prepare(mesh) before render(latents).")
        view = _within_reach(view, baked.radius * view.scale)
        lighting = Lighting(baked, view, self._quality)
        lighting.light_floor(self.size, self._knots)
        triangles, frame = self._framed(baked, view)
        backdrop, curve, dither = backdrop_of(view, self.size), tone_curve(), dither_offsets(self.size)

        padded = LANES * blocks_for(self.size)
        pixels = np.empty((self.size, padded, 3), np.uint8)
        mask = np.zeros((self.size if masks else 0, padded), np.uint8)
        for rows, window in _strips(frame, self.size):
            film = new_film(window, masks)
            if triangles is not None and window.width and window.height:
                self._draw_object(baked, triangles, window, view, lighting, film)
            develop(
                self._knots, self._quality.floor_step, backdrop, film, rows, curve, dither, self._line, pixels, mask
            )
        cropped_mask = np.ascontiguousarray(mask[:, : self.size]) if masks else None
        return Frame(np.ascontiguousarray(pixels[:, : self.size]), cropped_mask)

    def close(self) -> None:
        self._baked = None

    def _framed(self, baked: BakedObject, view: scene.View) -> tuple[raster.Triangles | None, Window]:
        """The triangles in front of the camera, and the window that holds them."""
        projection = projection_for(self.size, Window(0, 0, self.size, self.size), view)
        if (triangles := in_front(baked.triangles, baked.radius * view.scale, projection[3])) is None:
            return None, Window(0, 0, 0, 0)
        x0, x1, y0, y1 = raster.projected_bounds(triangles.corners, projection)
        edges = (x0, x1 + 1, y0 / LANES, y1 / LANES + 1)
        left, right, top, bottom = (math.floor(min(max(edge, -1), self.size + 1)) for edge in edges)
        return triangles, Window(left, top, max(right - left, 0), max(bottom - top, 0))

    def _draw_object(
        self,
        baked: BakedObject,
        triangles: raster.Triangles,
        window: Window,
        view: scene.View,
        lighting: Lighting,
        film: Film,
    ) -> None:
        camera, found = camera_for(self.size, window, view), self._fragments
        find_visible_faces(triangles, camera, window.width, window.height, self._layers, self._set_up_table)
        row = 0
        while row < window.height:
            count, row = fragments.list_fragments(self._layers, window.width, row, window.height, found)
            fragments.locate_fragments(baked.geometry, baked.materials.table, camera, found, count)
            lighting.light(found, count, self._sharing, self._openings)
            expose(baked.materials, hue_turn(view), camera, found, count, film)


def _within_reach(view: scene.View, radius: float) -> scene.View:
    if np.abs(view.object_to_world[:3, 3]).max() < radius + _FAR_AWAY:
        return view
    # So distant an object leaves no trace, and would only cost the floor its precision: put it under the floor.
    out_of_sight = np.eye(4)
    out_of_sight[2, 3] = scene.FLOOR_HEIGHT - 1 - radius
    return dataclasses.replace(view, object_to_world=out_of_sight)


def _strips(frame: Window, size: int) -> list[tuple[tuple[int, int], Window]]:
    """Ranges of rows that make up the image, each with the part of `frame` whose samples reach it."""
    most_rows = max(_STRIP_PIXELS // max(frame.width, 1) - 2, 1)
    cuts = [0, *range(max(frame.top, 0) + most_rows, min(frame.top + frame.height, size), most_rows), size]
    strips = []
    for start, end in itertools.pairwise(cuts):
        top, bottom = max(start - 1, frame.top), min(end + 1, frame.top + frame.height)
        strips.append(((start, end), Window(frame.left, top, frame.width, max(bottom - top, 0))))
    return strips


def _textured_triangle() -> Mesh:
    """A mesh that needs every kernel."""
    corners = (np.eye(3) / 2).astype(np.float32)
    material = Material(texture=np.zeros((2, 2, 3), np.uint8))
    faces = np.arange(3, dtype=np.int32)[None]
    return Mesh(corners, faces, corners[None], corners[None, :, :2], np.zeros(1, np.int32), (material,))
