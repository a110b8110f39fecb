"""The steps of baking a mesh, in their order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast.bake.depth_maps import (
    DepthMaps,
    MovingDepthMaps,
    bake_depth_maps,
    bake_visibility,
    map_width,
    new_visibility,
)
from iebench.render.engines.fast.bake.intersections import find_intersections
from iebench.render.engines.fast.bake.materials import MaterialTable, materials_of
from iebench.render.engines.fast.bake.patches import Patches, bake_patches
from iebench.render.engines.fast.bake.simplify import IndexedMesh, simplified
from iebench.render.engines.fast.lighting.contact import NO_CONTACT, Contact, bake_contact
from iebench.render.engines.fast.lighting.floor_shadow import SilhouetteCache
from iebench.render.engines.fast.lighting.points import POSITION
from iebench.render.engines.fast.lighting.radiosity import Radiosity, new_radiosity
from iebench.render.engines.fast.lighting.shadow_map import ShadowCasters, new_casters, shadow_width
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.raster.rasteriser import Queue, Triangles
from iebench.render.engines.fast.raster.triangles import MeshArrays, arrays_of, pack
from iebench.render.engines.fast.simd.lanes import LANES
from iebench.render.engines.fast.simd.load_store import FloatArray
from iebench.render.mesh import Mesh, StandingMesh


class BakedData(NamedTuple):
    """The results of a bake that every view uses unchanged."""

    geometry: MeshArrays
    materials: MaterialTable
    depth_maps: DepthMaps
    patches: Patches
    patch_visibility: NDArray[np.uint8]
    radiosity: Radiosity
    """Buffers for one view's solution."""
    probes: FloatArray
    """(1, 3, lane): eight points with the surface's mean and standard deviation."""
    contact: Contact


class BakedMesh(NamedTuple):
    """A mesh that is ready to draw. A view may clip its triangles and casters."""

    baked: BakedData
    triangles: Triangles
    casters: ShadowCasters
    silhouettes: SilhouetteCache | None
    """For a floating object."""
    still: "StillPart | None"


class StillPart(NamedTuple):
    """What was baked of the objects that stay while another moves."""

    mesh: Mesh
    materials: MaterialTable
    copies: tuple[IndexedMesh, IndexedMesh]
    depth_maps: MovingDepthMaps


def bake(mesh: Mesh, quality: Quality, queue: Queue, still: StillPart | None) -> BakedMesh:
    """`still` is from an earlier bake with the same `mesh.still`. It saves time, and changes no result."""
    geometry = arrays_of(mesh)
    materials, opacity = materials_of(mesh, geometry, still.materials if still else None)
    radius = max(float(np.sqrt(np.einsum("ij,ij->i", geometry.vertices, geometry.vertices).max())), 1e-3)
    whole = IndexedMesh(geometry.vertices, geometry.faces, np.arange(len(opacity), dtype=np.int32), opacity)
    one_sided = np.array([each.one_sided for each in mesh.materials])[geometry.face_materials]
    depth_maps = None
    if isinstance(mesh, StandingMesh) and mesh.still:
        radius, (staying, moving) = mesh.radius, _split(whole, mesh.still)
        if still is None:
            copies = _copies(staying, radius, quality)
            maps = bake_depth_maps(pack(*copies[1], one_sided), radius, quality, queue)
            still = StillPart(mesh.still, materials, copies, MovingDepthMaps(maps))
        copies = _copies(moving, radius, quality)
        depth_maps = still.depth_maps.with_part(pack(*copies[1], one_sided), queue)
        for_spot, for_maps = map(_joined, still.copies, copies)
    else:
        for_spot, for_maps = _copies(whole, radius, quality)
    triangles = pack(*whole, one_sided)
    casters = triangles if for_spot is whole else pack(*for_spot, one_sided)
    coarse = casters if for_maps is for_spot else pack(*for_maps, one_sided)

    depth_maps = depth_maps or bake_depth_maps(coarse, radius, quality, queue)
    hits, hit_area = find_intersections(geometry, coarse, radius, depth_maps, quality, queue)
    patches = bake_patches(geometry, materials, hits, hit_area, quality)
    visibility = new_visibility(len(patches.records), quality.axes)
    bake_visibility(patches.records, depth_maps, visibility)
    radiosity, contact, silhouettes = new_radiosity(patches, quality.coarse_axes), NO_CONTACT, None
    if isinstance(mesh, StandingMesh):
        contact = bake_contact(depth_maps, patches, visibility.lanes, radius, mesh.floor_height, quality)
    else:
        silhouettes = SilhouetteCache(depth_maps, radius, quality)
    baked = BakedData(geometry, materials, depth_maps, patches, visibility.lanes, radiosity, _probes(patches), contact)
    return BakedMesh(baked, triangles, new_casters(casters, radius, quality), silhouettes, still)


def _copies(mesh: IndexedMesh, radius: float, quality: Quality) -> tuple[IndexedMesh, IndexedMesh]:
    """Simplified for the spot's shadow, and for the depth maps."""
    for_spot = simplified(mesh, 2 * radius / shadow_width(radius, quality))
    return for_spot, simplified(for_spot, 2 * radius / map_width(radius, quality))


def _split(whole: IndexedMesh, first: Mesh) -> tuple[IndexedMesh, IndexedMesh]:
    vertices, faces = len(first.vertices), len(first.faces)
    return (
        IndexedMesh(whole.vertices[:vertices], whole.indices[:faces], whole.faces[:faces], whole.opacity[:faces]),
        IndexedMesh(
            whole.vertices[vertices:], whole.indices[faces:] - vertices, whole.faces[faces:], whole.opacity[faces:]
        ),
    )


def _joined(first: IndexedMesh, second: IndexedMesh) -> IndexedMesh:
    second = second._replace(indices=second.indices + len(first.vertices))
    return IndexedMesh._make(map(np.concatenate, zip(first, second, strict=True)))


def _probes(patches: Patches) -> FloatArray:
    """The corners of a box, one standard deviation to each side of the patches' mean position."""
    positions = patches.records[:, POSITION : POSITION + 3].transpose(1, 0, 2).reshape(3, -1)[:, : len(patches.slots)]
    signs = 2 * (3 * np.arange(LANES) >> np.arange(3)[:, None] & 1) - 1
    corners = positions.mean(1, keepdims=True) + signs * positions.std(1, keepdims=True)
    return np.ascontiguousarray(corners[None], np.float32)
