"""One view's light: on the patches and the floor first, and then on any shading points."""

import math

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast.ambient import light_from_surroundings
from iebench.render.engines.fast.bake import BakedObject
from iebench.render.engines.fast.bounce import add_bounced_light, new_radiosity, solve_radiosity
from iebench.render.engines.fast.brdf import lobe_table
from iebench.render.engines.fast.camera import world_rays
from iebench.render.engines.fast.directions import daylight
from iebench.render.engines.fast.floor import Floor, floor_seen_by_object, light_floor, probe_directions
from iebench.render.engines.fast.floor_shade import FloorShader
from iebench.render.engines.fast.lanes import LANES
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.shadows import draw_shadow_map, taps
from iebench.render.engines.fast.spot import Spot, add_spot_light, cone_table
from iebench.render.engines.fast.vectors import triple


class Lighting:
    def __init__(self, baked: BakedObject, view: scene.View, world_to_object: np.ndarray, quality: Quality) -> None:
        self._baked, self._quality = baked, quality
        rotation = view.object_to_world[:3, :3]
        self._daylight = daylight(quality.axes, quality.coarse_axes, rotation)

        lamp = view.spot_position @ rotation + world_to_object[:3, 3]
        aim = view.spot_position @ rotation / -scene.SPOT_DISTANCE
        shadow = draw_shadow_map(baked.triangles, baked.radius, lamp, aim, quality)
        self._spot = Spot(triple(lamp), triple(aim), triple(view.spot_colour), cone_table(), shadow)

        shader = FloorShader(view.object_to_world, baked.radius, self._daylight, quality)
        shader.add_sun_shadow(baked.silhouettes)
        reflectance = triple(view.floor_albedo / math.pi)
        self._floor = Floor(reflectance, shader.shade, world_to_object.astype(np.float32), taps(quality.floor_taps))
        self._floor_radiance = np.empty((quality.coarse_axes, 3), np.float32)
        probes = (view.object_to_world @ baked.probes).astype(np.float32)[None]
        jitter = probe_directions(quality.coarse_axes)
        floor_seen_by_object(self._floor, self._spot, self._daylight.directions, probes, jitter, self._floor_radiance)

        self._light_directly(baked.patches.points, len(baked.patches.points), taps(4))
        self._radiosity = new_radiosity(baked.patches, quality.coarse_axes)
        solve_radiosity(baked.patches, self._radiosity)
        shader.add_glow(baked.coarse_silhouettes, self._radiosity.outward)

    def light(self, points: FloatArray, blocks: int) -> None:
        self._light_directly(points, blocks, taps(self._quality.shadow_taps))
        add_bounced_light(points, blocks, self._baked.patches.grid, self._radiosity.seen)

    def floor_knots(self, size: int) -> FloatArray:
        """(row, channel, column): the floor's radiance at every `floor_step`th pixel."""
        count = int((size - 1) / self._quality.floor_step) + 2
        knots = aligned((count, 3, LANES * blocks_for(count)))
        light_floor(self._floor, self._spot, world_rays(size).astype(np.float32), self._quality.floor_step, knots)
        return knots

    def _light_directly(self, points: FloatArray, blocks: int, shadow_taps: FloatArray) -> None:
        maps = self._baked.depth_maps
        light_from_surroundings(points, blocks, maps, self._daylight, self._floor_radiance, lobe_table())
        add_spot_light(points, blocks, self._spot, shadow_taps)
