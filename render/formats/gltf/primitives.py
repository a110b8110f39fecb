"""A glTF primitive's triangles in the scene: morphed, then skinned or placed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.formats.gltf.document import Document, Entry
from iebench.render.formats.gltf.scene_graph import SceneGraph
from iebench.render.formats.normals import unit
from iebench.render.formats.polygons import from_polygons

_TRIANGLES, _STRIP, _FAN = 4, 5, 6

Vertices = dict[str, NDArray[Any]]
"""By attribute, a row for each vertex."""


class Primitive(NamedTuple):
    """Indexed triangles with glTF's vertex attributes."""

    vertices: Vertices
    faces: NDArray[np.integer]

    def triangles(self) -> NDArray[np.floating]:
        return self.vertices["POSITION"][self.faces]


def has_triangles(primitive: Entry) -> bool:
    return primitive.get("mode", _TRIANGLES) in (_TRIANGLES, _STRIP, _FAN) and "POSITION" in primitive["attributes"]


def stated_size(document: Document, primitive: Entry) -> tuple[int, int]:
    """The number of triangles, and the most vertices that they can use. No vertex data is read."""
    vertices = document.count(primitive["attributes"]["POSITION"])
    corners = document.count(primitive["indices"]) if "indices" in primitive else vertices
    is_list = primitive.get("mode", _TRIANGLES) == _TRIANGLES
    return corners // 3 if is_list else max(corners - 2, 0), min(vertices, corners)


def place(document: Document, scene: SceneGraph, index: int, primitive: Entry, uv_sets: set[str]) -> Primitive:
    """A primitive as the node `index` shows it.

    It has the attributes POSITION, NORMAL, COLOR_0 with four components, and `uv_sets`.
    """
    node, present = document.entry("nodes", index), primitive["attributes"]
    count = len(document.attribute(primitive, "POSITION"))
    faces = _triangles(document, primitive, count)
    # Primitives often share one array of vertices; each takes only its own.
    used, faces = np.unique(faces, return_inverse=True)
    if len(used) and not 0 <= used[0] <= used[-1] < count:
        raise document.invalid(f"a face uses a vertex that is not among its {count:,}")
    weights: Any = node.get("weights", document.entry("meshes", node["mesh"]).get("weights", []))

    def read(name: str, default: tuple[float, ...]) -> NDArray[np.float64]:
        if name not in present:
            return np.broadcast_to(np.array(default, float), (len(used), len(default)))
        values, stored = np.tile(np.array(default, float), (len(used), 1)), document.attribute(primitive, name)[used]
        if name == "COLOR_0" and stored.dtype.kind == "u":  # some exporters forget to mark them as normalised
            stored = stored / np.iinfo(stored.dtype).max
        values[:, : stored.shape[1]] = stored
        for weight, target in zip(weights, primitive.get("targets", []), strict=False):
            if weight and name in target:
                shift = document.accessor(target[name])[used]
                values[:, : shift.shape[1]] += float(weight) * shift
        return values

    positions, normals = read("POSITION", (0, 0, 0)), read("NORMAL", (0, 0, 0))
    vertices = {name: read(name, (0, 0)) for name in uv_sets} | {"COLOR_0": read("COLOR_0", (1, 1, 1, 1)).clip(0, 1)}
    faces = faces.reshape(-1, 3)
    # A one-sided face that is reversed does not repeat the other.
    is_reversed = document.is_one_sided(primitive.get("material")) & ((faces < np.roll(faces, 1, 1)).sum(1) == 2)
    groups = np.flatnonzero(is_reversed), np.flatnonzero(~is_reversed)
    kept = [at[from_polygons(positions, faces[at], [3] * len(at), document.path)[2]] for at in groups]
    faces = faces[np.sort(np.concatenate(kept))]
    if "skin" in node and "JOINTS_0" in present:  # the node's own transform is then ignored
        matrices = _skinning(document, primitive, used, scene.joints(node["skin"]))[None]
    else:
        matrices = scene.matrices(index)[:, None, :3]
    return _transformed(Primitive(vertices | {"POSITION": positions, "NORMAL": normals}, faces), matrices)


def _triangles(document: Document, primitive: Entry, vertices: int) -> NDArray[np.integer]:
    if (faces := document.draco_triangles(primitive)) is not None:
        if len(faces) > stated_size(document, primitive)[0] and "indices" in primitive:
            raise document.invalid("its compressed data holds more triangles than it states")
        return faces
    indices = document.accessor(primitive["indices"])[:, 0] if "indices" in primitive else np.arange(vertices)
    mode, first = primitive.get("mode", _TRIANGLES), np.arange(max(len(indices) - 2, 0))
    if mode == _STRIP:
        return indices[np.column_stack([first, first + 1 + first % 2, first + 2 - first % 2])]
    if mode == _FAN:
        return indices[np.column_stack([first + 1, first + 2, 0 * first])]
    return indices[: len(indices) // 3 * 3].reshape(-1, 3)


def _skinning(document: Document, primitive: Entry, used: NDArray[np.integer], joints: NDArray) -> NDArray[np.float64]:
    """(vertices, 3, 4): the weighted mean of each vertex's joints."""
    blend, total = np.zeros((len(used), 3, 4)), np.zeros(len(used))
    for name in (name for name in primitive["attributes"] if name.startswith("JOINTS_")):
        chosen = document.attribute(primitive, name)[used].astype(np.intp)
        weights = document.attribute(primitive, name.replace("JOINTS", "WEIGHTS"))[used]
        for joint, weight in zip(chosen.T, weights.T, strict=True):
            blend += weight[:, None, None] * joints[np.where(weight > 0, joint, 0), :3]
            total += weight
    blend[total == 0], total[total == 0] = joints[0, :3], 1
    return blend / total[:, None, None]


def _transformed(part: Primitive, matrices: NDArray[np.float64]) -> Primitive:
    """`matrices` is (copies, 1 or vertices, 3, 4)."""
    linear, count = matrices[..., :3], len(part.vertices["POSITION"])
    # Unlike the inverse, the cofactors exist under a scale of zero too.
    cofactors = np.cross(np.roll(linear, -1, axis=-2), np.roll(linear, -2, axis=-2))
    signs = np.where((linear[..., 0, :] * cofactors[..., 0, :]).sum(axis=-1) < 0, -1, 1)
    positions = (linear @ part.vertices["POSITION"][..., None])[..., 0] + matrices[..., 3]
    normals = unit((cofactors @ part.vertices["NORMAL"][..., None])[..., 0]) * signs[..., None]
    is_mirrored = np.broadcast_to(signs, (len(matrices), count))[:, part.faces[:, :1]] < 0
    faces = np.where(is_mirrored, part.faces[:, ::-1], part.faces) + count * np.arange(len(matrices))[:, None, None]
    vertices: Vertices = {
        name: np.tile(values.astype(np.float32), (len(matrices), 1)) for name, values in part.vertices.items()
    }
    vertices |= {"POSITION": positions.reshape(-1, 3), "NORMAL": normals.reshape(-1, 3).astype(np.float32)}
    return Primitive(vertices, faces.reshape(-1, 3))


def merged(parts: list[Primitive]) -> Primitive:
    starts = np.cumsum([0, *(len(part.vertices["POSITION"]) for part in parts[:-1])])
    return Primitive(
        {name: np.concatenate([part.vertices[name] for part in parts]) for name in parts[0].vertices},
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=True)]),
    )
