"""What `outputs=` can name, and the members and fields that it adds to a sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.camera import intrinsics
from iebench.benchmark.errors import choose
from iebench.benchmark.latent_table import OCCLUSION_SIDE
from iebench.benchmark.shards.geometry import CARD_DEPTH, OBJECTS, POSE, box_of
from iebench.benchmark.shards.members import DEPTH, INSTANCES, MASK, NORMALS
from iebench.render.geometry.gbuffer import GBuffer, GBufferRenderer
from iebench.render.jit import announce_compilation
from iebench.render.mesh import Mesh, warm_up_mesh
from iebench.render.occluder import Card
from iebench.render.scene import View

OUTPUTS = (MASK.name, DEPTH.name, NORMALS.name, POSE)
_ALL_OUTPUTS = (*OUTPUTS, INSTANCES.name)


def choose_outputs(asked: str | Sequence[str], masks: bool = False) -> tuple[bool, tuple[str, ...]]:
    """Whether the engine must draw a mask, and the other outputs in a fixed order. Instances bring the pose."""
    names = asked.split(",") if isinstance(asked, str) else asked
    chosen = {choose("output", name.strip(), _ALL_OUTPUTS) for name in names}
    if INSTANCES.name in chosen:
        chosen.add(POSE)
    return masks or MASK.name in chosen, tuple(name for name in _ALL_OUTPUTS[1:] if name in chosen)


class GeometryOutputs:
    """The maker of the depth, normals, instances and poses of some meshes.

    `factors` are the dataset's. With occlusion among them, every sample has the card's direction and depth as fields.
    """

    def __init__(self, wanted: Sequence[str], meshes: Sequence[Mesh], size: int, factors: Sequence[str] = ()) -> None:
        self._wanted, self._has_cards = wanted, "occlusion" in factors
        self._renderer = GBufferRenderer(meshes, size) if wanted else None

    def of(
        self, view: View, card: Card | None, object_views: Sequence[View] = (), names: Sequence[Mapping[str, Any]] = ()
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """The members and the JSON fields that the outputs add to one sample.

        `object_views` have each mesh's own pose. `names` begin the entries of `objects`.
        """
        members: dict[str, bytes] = {}
        fields: dict[str, Any] = {OCCLUSION_SIDE: view.occlusion_side} if self._has_cards else {}
        if self._renderer is None:
            return members, fields
        buffer = self._renderer.render(object_views or [view], card)
        if DEPTH.name in self._wanted:
            members.update(DEPTH.store(buffer.depth))
            if self._has_cards:
                fields[CARD_DEPTH] = card.depth if card else 0.0
        if NORMALS.name in self._wanted:
            members.update(NORMALS.store(buffer.normals))
        if POSE in self._wanted:
            fields.update(pose_fields(view, buffer))
        if INSTANCES.name in self._wanted:
            members.update(INSTANCES.store(buffer.instances))
            described = enumerate(zip(names, object_views, buffer.silhouettes, strict=True), start=1)
            fields[OBJECTS] = [
                {**name, "scale": own.scale, **_pose_of(own, buffer.instances == number, silhouette)}
                for number, (name, own, silhouette) in described
            ]
        return members, fields


def pose_fields(view: View, buffer: GBuffer) -> dict[str, Any]:
    """Of all objects as one."""
    lens = intrinsics(len(buffer.instances))
    return {"cam_K": lens.ravel().tolist(), **_pose_of(view, buffer.shown, sum(buffer.silhouettes))}


def _pose_of(view: View, shown: NDArray[np.bool_], silhouette: float) -> dict[str, Any]:
    pose = view.object_to_camera
    return {
        "cam_R_m2c": pose[:3, :3].ravel().tolist(),
        "cam_t_m2c": pose[:3, 3].tolist(),
        "box": box_of(shown.max(axis=1), shown.max(axis=0)),
        "visible_fraction": int(np.count_nonzero(shown)) / max(silhouette, 1.0),
    }


def compile_geometry() -> None:
    with announce_compilation("depth, normals and pose"):
        GBufferRenderer([warm_up_mesh()], 4).render([View.from_factors({})])
