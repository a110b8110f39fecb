"""The work that is done once for each object."""

from dataclasses import dataclass

import numpy as np

from iebench.render.engines.fast.bounce import Radiosity, new_radiosity
from iebench.render.engines.fast.crossings import find_crossings
from iebench.render.engines.fast.depth_maps import DepthMaps, bake_depth_maps
from iebench.render.engines.fast.floor_shade import Outlines
from iebench.render.engines.fast.lanes import LANES
from iebench.render.engines.fast.materials import Materials, materials_of
from iebench.render.engines.fast.memory import FloatArray
from iebench.render.engines.fast.occlusion import Openings, find_openings, new_openings
from iebench.render.engines.fast.patches import Patches, bake_patches
from iebench.render.engines.fast.points import POSITION
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.raster import Triangles
from iebench.render.engines.fast.triangles import Geometry, geometry_of, pack
from iebench.render.mesh import Mesh


@dataclass(frozen=True, eq=False)
class BakedObject:
    geometry: Geometry
    materials: Materials
    triangles: Triangles
    radius: float
    depth_maps: DepthMaps
    patches: Patches
    patch_openings: Openings
    radiosity: Radiosity
    """Room for one view's solution."""
    outlines: Outlines
    probes: FloatArray
    """(4, lane): eight points spread like the surface, in homogeneous coordinates."""


def bake(mesh: Mesh, quality: Quality) -> BakedObject:
    geometry = geometry_of(mesh)
    materials, opacity = materials_of(mesh, geometry)
    triangles = pack(geometry.vertices, geometry.faces, np.arange(len(opacity), dtype=np.int32), opacity)
    radius = max(float(np.sqrt(np.einsum("ij,ij->i", geometry.vertices, geometry.vertices).max())), 1e-3)
    depth_maps = bake_depth_maps(triangles, radius, quality)
    patches = bake_patches(
        geometry, materials, *find_crossings(geometry, triangles, radius, depth_maps, quality), quality
    )
    openings = new_openings(len(patches.points), quality.axes)
    find_openings(patches.points, len(patches.points), depth_maps, np.arange(quality.axes, dtype=np.int32), openings)
    radiosity = new_radiosity(patches, quality.coarse_axes)
    outlines = Outlines(depth_maps, radius, quality)
    return BakedObject(
        geometry, materials, triangles, radius, depth_maps, patches, openings, radiosity, outlines, _probes(patches)
    )


def _probes(patches: Patches) -> FloatArray:
    """The corners of a box with the mean and the spread of the patches."""
    positions = patches.points[:, POSITION : POSITION + 3].transpose(1, 0, 2).reshape(3, -1)[:, : len(patches.slots)]
    signs = 2 * (3 * np.arange(LANES) >> np.arange(3)[:, None] & 1) - 1
    corners = positions.mean(1, keepdims=True) + signs * positions.std(1, keepdims=True)
    return np.vstack([corners, np.ones(LANES)]).astype(np.float32)
