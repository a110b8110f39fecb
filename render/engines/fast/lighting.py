"""One view's light: on the patches and the floor first, and then on any shading points."""

from typing import NamedTuple

from iebench.render import scene
from iebench.render.engines.fast.ambient import light_from_surroundings
from iebench.render.engines.fast.bake import Baked
from iebench.render.engines.fast.bounce import add_bounced_light, solve_radiosity
from iebench.render.engines.fast.clock import Laps, Stage, lap
from iebench.render.engines.fast.directions import Daylight, daylight
from iebench.render.engines.fast.floor import Floor, floor_for, floor_seen_by_object
from iebench.render.engines.fast.floor_shade import Silhouettes, add_glow, add_sun_shadow, blank_shade
from iebench.render.engines.fast.memory import FloatArray
from iebench.render.engines.fast.occlusion import Openings, find_openings
from iebench.render.engines.fast.patch_light import light_patches
from iebench.render.engines.fast.raster import Queue
from iebench.render.engines.fast.shadows import Casters, draw_shadow_map
from iebench.render.engines.fast.shot import Shot, direction_in_mesh, point_in_mesh
from iebench.render.engines.fast.spot import Spot, light_from_spot
from iebench.render.engines.fast.vectors import scaled, single
from iebench.render.engines.fast.workspace import Lights
from iebench.render.jit import kernel_part

_SPOT_DISTANCE = scene.SPOT_DISTANCE


class Lighting(NamedTuple):
    daylight: Daylight
    floor: Floor
    """With the spot."""


@kernel_part
def light_scene(
    baked: Baked,
    casters: Casters,
    silhouettes: tuple[Silhouettes, Silhouettes],
    shot: Shot,
    lights: Lights,
    queue: Queue,
    laps: Laps,
) -> Lighting:
    day = daylight(lights.sky, shot.pose)
    lap(laps, Stage.DIRECTIONS)
    lamp = point_in_mesh(shot, shot.spot_position)
    aim = direction_in_mesh(shot, scaled(shot.spot_position, -shot.scale / _SPOT_DISTANCE))
    shadow = draw_shadow_map(casters, shot.scale, lamp, aim, queue)
    spot = Spot(single(lamp), single(aim), single(shot.spot_colour), lights.cone, shadow, 1 / shot.scale)
    lap(laps, Stage.SHADOWS)
    floor = floor_for(shot, blank_shade(shot, casters.radius, lights.shade_grid), spot, lights.floor_taps)
    add_sun_shadow(silhouettes[0], shot.scale, day, floor.shade)
    lap(laps, Stage.FLOOR_SHADE)
    floor_seen_by_object(floor, shot, day.frames, baked.probes, lights.floor_radiance)
    lap(laps, Stage.FLOOR)
    records, axes, state = baked.patches.records, baked.depth_maps.axes, baked.radiosity
    opened, below, taps = baked.patch_openings, lights.floor_radiance, lights.patch_taps
    light_patches(records, axes, opened, day, below, spot, taps, shot.hue_turn, state.first, state.gain)
    lap(laps, Stage.PATCH_LIGHT)
    solve_radiosity(baked.patches, state)
    lap(laps, Stage.BOUNCE)
    add_glow(silhouettes[1], shot.scale, day, baked.radiosity.outward, floor.shade)
    lap(laps, Stage.FLOOR_SHADE)
    return Lighting(day, floor)


@kernel_part
def light_points(
    baked: Baked, lighting: Lighting, lights: Lights, points: FloatArray, blocks: int, openings: Openings, laps: Laps
) -> None:
    find_openings(points, blocks, baked.depth_maps, lighting.daylight.axes_in_use, openings)
    lap(laps, Stage.OCCLUSION)
    axes, day = baked.depth_maps.axes, lighting.daylight
    light_from_surroundings(points, blocks, axes, openings.lanes, day, lights.floor_radiance, lights.lobes)
    lap(laps, Stage.AMBIENT)
    light_from_spot(points, blocks, lighting.floor.spot, lights.object_taps)
    lap(laps, Stage.SPOT)
    add_bounced_light(points, blocks, baked.patches.grid, baked.radiosity.seen_at_sites)
    lap(laps, Stage.BOUNCE)
