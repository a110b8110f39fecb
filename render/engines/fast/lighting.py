"""One view's light: on the patches and the floor first, and then on any shading points."""

import math

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast.ambient import light_from_surroundings
from iebench.render.engines.fast.bake import BakedObject
from iebench.render.engines.fast.bounce import add_bounced_light, solve_radiosity
from iebench.render.engines.fast.brdf import lobe_table
from iebench.render.engines.fast.camera import world_rays
from iebench.render.engines.fast.develop import tone_curve
from iebench.render.engines.fast.directions import daylight
from iebench.render.engines.fast.floor import Floor, floor_seen_by_object, light_floor, probe_directions
from iebench.render.engines.fast.floor_shade import FloorShader
from iebench.render.engines.fast.fragments import Fragments
from iebench.render.engines.fast.materials import hue_turn
from iebench.render.engines.fast.memory import FloatArray, blocks_for
from iebench.render.engines.fast.occlusion import Openings, find_openings
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.shadows import draw_shadow_map, taps
from iebench.render.engines.fast.sharing import Sharing, hand_out_light, share_points
from iebench.render.engines.fast.spot import Spot, add_spot_light, cone_table
from iebench.render.engines.fast.vectors import triple

_PATCH_TAPS = 4


class Lighting:
    def __init__(self, baked: BakedObject, view: scene.View, quality: Quality) -> None:
        self._baked, self._view, self._quality = baked, view, quality
        rotation = view.object_to_world[:3, :3]
        self._daylight = daylight(quality.axes, quality.coarse_axes, rotation)

        world_to_object, to_object = np.empty((3, 4), np.float32), rotation / view.scale
        world_to_object[:, :3], world_to_object[:, 3] = (to_object.T, -view.object_to_world[:3, 3] @ to_object)
        lamp = (view.spot_position - view.object_to_world[:3, 3]) @ to_object
        aim = view.spot_position @ rotation / -scene.SPOT_DISTANCE
        shadow = draw_shadow_map(baked.triangles, baked.radius, view.scale, lamp, aim, quality)
        self._spot = Spot(triple(lamp), triple(aim), triple(view.spot_colour), cone_table(), shadow, 1 / view.scale)

        silhouettes, coarse_silhouettes = baked.outlines.at_scale(view.scale)
        shader = FloorShader(view.object_to_world, baked.radius * view.scale, self._daylight)
        shader.add_sun_shadow(silhouettes)
        reflectance = triple(view.floor_albedo / math.pi)
        self._floor = Floor(reflectance, shader.shade, world_to_object, triple(rotation[2]), taps(quality.floor_taps))
        self._floor_radiance = np.empty((quality.coarse_axes, 3), np.float32)
        probes = (view.mesh_to_world @ baked.probes).astype(np.float32)[None]
        jitter = probe_directions(quality.coarse_axes)
        floor_seen_by_object(self._floor, self._spot, self._daylight.frames, probes, jitter, self._floor_radiance)

        points = baked.patches.points
        self._add_surroundings(points, len(points), baked.patch_openings)
        add_spot_light(points, len(points), self._spot, taps(_PATCH_TAPS))
        solve_radiosity(baked.patches, hue_turn(view), baked.radiosity)
        shader.add_glow(coarse_silhouettes, baked.radiosity.outward)

    def light(self, fragments: Fragments, count: int, sharing: Sharing, openings: Openings) -> None:
        baked, points, blocks = (self._baked, sharing.points, share_points(fragments, count, sharing))
        find_openings(points, blocks, baked.depth_maps, self._daylight.axes_in_use, openings)
        self._add_surroundings(points, blocks, openings)
        add_bounced_light(points, blocks, baked.patches.grid, baked.radiosity.seen_at_sites)
        hand_out_light(sharing, fragments, blocks_for(count))
        add_spot_light(fragments.points, blocks_for(count), self._spot, taps(self._quality.shadow_taps))

    def light_floor(self, size: int, knots: FloatArray) -> None:
        """Under a background the floor is lit as if it were white, and `develop` colours it."""
        camera = self._view.camera
        floor = self._floor._replace(reflectance=(1 / math.pi,) * 3) if self._view.background else self._floor
        eye, rays = triple(camera.position), world_rays(size, camera)
        light_floor(floor, self._spot, eye, rays, self._quality.floor_step, tone_curve(), knots)

    def _add_surroundings(self, points: FloatArray, blocks: int, openings: Openings) -> None:
        axes, floor = self._baked.depth_maps.axes, self._floor_radiance
        light_from_surroundings(points, blocks, axes, openings.lanes, self._daylight, floor, lobe_table())
