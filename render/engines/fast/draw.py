"""The order of a view's stages, in one compiled call."""

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast.bake import Baked
from iebench.render.engines.fast.camera import Window, camera_for, window_round
from iebench.render.engines.fast.clock import Laps, Stage, lap, start_clock
from iebench.render.engines.fast.develop import Backdrop, develop
from iebench.render.engines.fast.film import blank_film
from iebench.render.engines.fast.floor import light_floor
from iebench.render.engines.fast.floor_shade import Silhouettes
from iebench.render.engines.fast.fragments import list_fragments, locate_fragments
from iebench.render.engines.fast.lighting import light_points, light_scene
from iebench.render.engines.fast.raster import Triangles
from iebench.render.engines.fast.shading import Shader, shade_fragments
from iebench.render.engines.fast.shadows import Casters
from iebench.render.engines.fast.sharing import share_points
from iebench.render.engines.fast.shot import Shot
from iebench.render.engines.fast.visibility import find_visible_faces
from iebench.render.engines.fast.workspace import Workspace
from iebench.render.jit import kernel


@kernel
def draw_view(
    baked: Baked,
    triangles: Triangles,
    casters: Casters,
    silhouettes: tuple[Silhouettes, Silhouettes],
    shot: Shot,
    backdrop: Backdrop,
    workspace: Workspace,
    pixels: NDArray[np.uint8],
    mask: NDArray[np.uint8],
    laps: Laps,
) -> None:
    """`triangles` lie in front of the camera, and `casters` in front of the spot. An empty `mask` is not drawn."""
    queue, lights, (projection, layers, fragments, sharing, openings, shades), darkroom = workspace
    size, strip_rows, step, knots, line, curve, dither, stock = darkroom
    start_clock(laps)
    lighting = light_scene(baked, casters, silhouettes, shot, lights, queue, laps)
    # Under a background the floor is lit as if it were white, and `develop` colours it.
    albedo = (1.0, 1.0, 1.0) if len(backdrop.albedo) else shot.floor_albedo
    light_floor(lighting.floor, albedo, shot, size, step, curve, knots)
    lap(laps, Stage.FLOOR)

    frame = window_round(triangles.vertices, size, shot, projection)
    for start in range(0, size, strip_rows):
        end = min(start + strip_rows, size)
        top, bottom = max(start - 1, frame.top), min(end + 1, frame.top + frame.height)
        window = Window(frame.left, top, frame.width, max(bottom - top, 0) if frame.width else 0)
        camera, film = camera_for(size, window, shot, projection), blank_film(stock, window, len(mask) > 0)
        if window.height:
            find_visible_faces(triangles, camera, window.width, window.height, layers, queue)
        lap(laps, Stage.VISIBILITY)
        shader = Shader(baked.materials, shot.hue_turn, camera, lighting.floor.spot, lights.object_taps, sharing)
        row = 0
        while row < window.height:
            count, quads, row = list_fragments(layers, window.width, row, window.height, fragments)
            locate_fragments(baked.geometry, camera, fragments, count)
            lap(laps, Stage.FRAGMENTS)
            blocks = share_points(fragments, quads, camera.eye, baked.materials.table, sharing)
            lap(laps, Stage.SHARING)
            light_points(baked, lighting, lights, sharing.points, blocks, openings, laps)
            shade_fragments(shader, fragments, count, shades, film)
            lap(laps, Stage.SHADING)
        develop(knots, step, backdrop, film, (start, end), curve, dither, line, pixels, mask)
        lap(laps, Stage.DEVELOP)
