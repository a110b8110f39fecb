"""The members that are computed while loading: the camera from the latents, and coordinates and flow from the depth."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import poses
from iebench.benchmark.camera import Camera, intrinsics
from iebench.benchmark.description import Description
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.latents import FACTORS
from iebench.benchmark.poses import Array
from iebench.benchmark.shards.decoding import Size, nearest_pixels
from iebench.benchmark.shards.geometry import CARD_DEPTH, DEPTH_STEPS, OBJECTS, fitted_intrinsics, stored_fields
from iebench.benchmark.shards.members import DEPTH, INSTANCES, PixelMap, pixel_map, pixel_maps

CAMERA, COORDINATES, FLOW = DERIVED = ("camera", "coordinates", "flow")
_ROUNDING = 0.51 / DEPTH_STEPS


def choose_members(
    asked: str | Sequence[str], description: Description, views: int
) -> tuple[list[PixelMap], list[str]]:
    """The stored maps among them, and the derived members."""
    names = dict.fromkeys([asked] if isinstance(asked, str) else asked)
    derived = [name for name in names if choose("member", name, [*pixel_maps(), *DERIVED]) in DERIVED]
    if CAMERA in derived and not description.schema.is_scene:
        raise InputError("This dataset has no camera, since its images are not renders. Leave that member out.")
    if (needy := [name for name in derived if name != CAMERA]) and DEPTH.name not in pixel_maps(description):
        raise InputError(f"This dataset has no depth to compute {needy[0]} from. Build one with {DEPTH.made_by}.")
    if FLOW in derived and views < 2:
        raise InputError("Flow leads from one view to the next. Give `views=2` or more.")
    return [pixel_map(name, description) for name in names if name not in DERIVED], derived


def sources_of(derived: Sequence[str], description: Description) -> list[str]:
    """The stored members that these are computed from."""
    if set(derived) <= {CAMERA}:
        return []
    if description.objects_per_scene:
        return [DEPTH.suffix, INSTANCES.suffix, "json"]
    return [DEPTH.suffix, "json"] if CARD_DEPTH in stored_fields(description) else [DEPTH.suffix]


class _Placement(NamedTuple):
    camera: Camera
    pose: Array
    """4 x 4, from the scaled mesh to the camera."""
    mesh_to_camera: Array

    @classmethod
    def of(cls, latents: Array, names: Sequence[str]) -> "_Placement":
        factors = dict(zip(names, latents.tolist(), strict=True))
        camera, scale = Camera.of(factors), factors.get("scale", FACTORS["scale"].default)
        pose = camera.world_to_camera @ poses.pose_matrix(latents)
        return cls(camera, pose, pose * [scale, scale, scale, 1])


class _DepthView(NamedTuple):
    """A view's depth at its stored size, and what each pixel shows."""

    depth: NDArray[np.float32]
    parts: list[tuple[NDArray[np.bool_], Array]]
    """The floor and then each object: its pixels, and the 4 x 4 matrix from its own frame to the camera's."""


def derive(
    wanted: Sequence[str], description: Description, latents: Array, size: Size, read: Callable[[int, str], bytes]
) -> dict[str, NDArray[Any]]:
    """Each array has a first axis of views, or of steps between them. `read` takes a view's place in the item."""
    placements = [_Placement.of(row, description.schema.names) for row in latents]
    found: list[dict[str, NDArray[Any]]] = [{} for _ in placements]
    if sources_of(wanted, description):
        depth_views = [_depth_view(description, placement, view, read) for view, placement in enumerate(placements)]
    for view, entries in enumerate(found):
        if CAMERA in wanted:
            entries |= _camera(placements[view], size)
        if COORDINATES in wanted:
            entries |= _coordinates(depth_views[view], size)
        if FLOW in wanted and view + 1 < len(found):
            entries |= _flow(depth_views[view], depth_views[view + 1], size)
    return {name: np.stack([entries[name] for entries in found if name in entries]) for name in found[0]}


def _camera(placement: _Placement, size: Size) -> dict[str, NDArray[Any]]:
    lens, pose = fitted_intrinsics(size), placement.pose[:3]
    parts = {
        CAMERA: lens @ placement.mesh_to_camera[:3],
        "cam_K": lens,
        "cam_R_m2c": pose[:, :3],
        "cam_t_m2c": pose[:, 3],
    }
    return {name: values.astype(np.float32) for name, values in parts.items()}


def _depth_view(
    description: Description, placement: _Placement, view: int, read: Callable[[int, str], bytes]
) -> _DepthView:
    """The floor and the card are known by their depths, so no mask is needed, whose filtered edges would mislead."""
    depth = DEPTH.load(read(view, DEPTH.suffix))
    fields = json.loads(read(view, "json")) if "json" in sources_of([FLOW], description) else {}
    is_solid = (depth > 0) & (np.abs(depth - fields.get(CARD_DEPTH, 0.0)) > _ROUNDING)
    if description.objects_per_scene:
        instances, matrices = INSTANCES.load(read(view, INSTANCES.suffix)), list(map(_mesh_to_camera, fields[OBJECTS]))
    else:
        # In a dataset that `add_saliency()` has shrunk, a pixel has the depth of some point within it.
        lower = 0.0 if len(depth) == description.render_specification["size"] else 0.5
        floor = placement.camera.floor_depths(len(depth), lower)[:, None]
        instances, matrices = depth < floor - _ROUNDING, [placement.mesh_to_camera]
    frames = enumerate([placement.camera.world_to_camera, *matrices])
    return _DepthView(depth, [(is_solid & (instances == number), matrix) for number, matrix in frames])


def _mesh_to_camera(fields: dict[str, Any]) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = fields["scale"] * np.reshape(fields["cam_R_m2c"], (3, 3)), fields["cam_t_m2c"]
    return matrix


def _points(seen: _DepthView, part: NDArray[np.bool_], size: Size) -> tuple[NDArray[np.intp], Array]:
    """The pixels at `size` that show this part, counted along the rows, and their points (3, N) before the camera.

    A point is that of the stored pixel's own centre, so it lies on the surface at any size.
    """
    rows, columns = nearest_pixels(part.shape, size)
    pixels = np.flatnonzero(part if part.shape == size else part[rows][:, columns])
    down, across = np.divmod(pixels, size[1])
    y, x, lens = rows[down], columns[across], intrinsics(len(part))
    z = seen.depth[y, x].astype(np.float64)
    return pixels, np.stack([(x - lens[0, 2]) / lens[0, 0] * z, (y - lens[1, 2]) / lens[1, 1] * z, z])


def _moved(matrix: NDArray[np.floating], points: Array) -> Array:
    # Not a matrix product, for which BLAS would wake its threads in every worker.
    return np.einsum("ij,jn->in", matrix[:3, :3], points) + matrix[:3, 3:]


def _coordinates(seen: _DepthView, size: Size) -> dict[str, NDArray[Any]]:
    values, valid = np.zeros((3, *size), np.float32), np.zeros(size, bool)
    for part, mesh_to_camera in seen.parts[1:]:
        pixels, points = _points(seen, part, size)
        values.reshape(3, -1)[:, pixels] = _moved(np.linalg.inv(mesh_to_camera), points)
        valid.reshape(-1)[pixels] = True
    return {COORDINATES: values, f"{COORDINATES}_valid": valid}


def _flow(first: _DepthView, second: _DepthView, size: Size) -> dict[str, NDArray[Any]]:
    """Each object moves with its pose and scale, and the floor only with the camera."""
    flow, valid = np.zeros((2, *size), np.float32), np.zeros(size, bool)
    lens = fitted_intrinsics(size)
    for number, ((part, undo), (_, do)) in enumerate(zip(first.parts, second.parts, strict=True)):
        pixels, start = _points(first, part, size)
        end = _moved(do @ np.linalg.inv(undo), start)
        in_front = end[2] > _ROUNDING
        slopes = end[:2] / np.where(in_front, end[2], 1)
        shift = lens[0, 0] * (slopes - start[:2] / start[2]) * in_front
        in_frame = (np.abs(lens[0, 0] * slopes) <= lens[:2, 2:] + 0.5).all(axis=0)
        for axis in range(2):
            flow[axis].reshape(-1)[pixels] = shift[axis]
        valid.reshape(-1)[pixels] = in_front & in_frame & _is_seen(second, slopes, end[2], number)
    return {FLOW: flow, f"{FLOW}_valid": valid}


def _is_seen(seen: _DepthView, slopes: Array, z: Array, part: int) -> NDArray[np.bool_]:
    """Whether the view shows these points of one of its parts, to within half a pixel's width in depth."""
    last, lens = len(seen.depth) - 1, intrinsics(len(seen.depth))
    x, y = (lens[0, 0] * slopes + lens[0, 2]).clip(0, last)
    nearest = (y + 0.5).astype(np.intp), (x + 0.5).astype(np.intp)
    on_part = seen.parts[part][0][nearest]
    if part == 0:
        return on_part
    # The nearest pixel tells at an edge, and the four around the point on a steep slope.
    top, left = y.astype(np.intp), x.astype(np.intp)
    between = sum(
        seen.depth[np.minimum(row, last), np.minimum(column, last)] * (1 - abs(y - row)) * (1 - abs(x - column))
        for row in (top, top + 1)
        for column in (left, left + 1)
    )
    error = np.minimum(abs(seen.depth[nearest] - z), abs(between - z))
    return on_part & (error <= 0.5 * z / lens[0, 0] + 2 * _ROUNDING)
