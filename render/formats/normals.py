"""Shading normals for corners whose file gives none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[Any]


def unit(vectors: Vectors) -> Vectors:
    """Scaled to length 1 along the last axis; zero where there is no direction."""
    with np.errstate(all="ignore"):
        scaled = vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    if not np.isfinite(scaled).all():
        scaled[~np.isfinite(scaled).all(axis=-1)] = 0
    return scaled


def face_normals(triangles: Vectors) -> Vectors:
    return unit(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]))


def shading_normals(given: Vectors, positions: Vectors, faces: NDArray[np.integer]) -> Vectors:
    """(T, 3, 3) of length 1. A corner without a direction takes its face's, or +Z if that has no area."""
    if not given.any():
        return np.broadcast_to(_flat(positions, faces).astype(np.float32)[:, None], given.shape)
    normals = unit(given)
    missing = np.einsum("tci,tci->tc", normals, normals) < 0.5
    if len(repaired := np.flatnonzero(missing.any(axis=1))):
        flat = _flat(positions, faces[repaired])
        normals[repaired] = np.where(missing[repaired, :, None], flat[:, None], normals[repaired])
    return normals


def _flat(positions: Vectors, faces: NDArray[np.integer]) -> Vectors:
    flat = face_normals(positions.take(faces, axis=0))
    flat[np.einsum("ti,ti->t", flat, flat) == 0] = (0, 0, 1)
    return flat


def smooth_normals(positions: Vectors, faces: NDArray[np.integer], groups: NDArray[np.integer]) -> Vectors:
    """(T, 3, 3): at each corner, the mean over the faces of its group that share the vertex, weighted by angle."""
    triangles = positions[faces]
    edges = unit(np.roll(triangles, -1, axis=1) - triangles)
    angles = np.arccos(np.clip(-np.einsum("tci,tci->tc", edges, np.roll(edges, 1, axis=1)), -1, 1))
    weighted = (angles[..., None] * face_normals(triangles)[:, None]).reshape(-1, 3)
    _, shared = np.unique((groups.astype(np.int64)[:, None] * len(positions) + faces).ravel(), return_inverse=True)
    sums = np.stack([np.bincount(shared, weighted[:, axis]) for axis in range(3)], axis=1)
    return unit(sums)[shared].reshape(-1, 3, 3)
