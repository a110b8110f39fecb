"""Meshes to pixels. Nothing here imports torch."""

from iebench.render.mesh import Mesh, MeshError
from iebench.render.renderer import Renderer
from iebench.render.sources import load_mesh

__all__ = ["Mesh", "MeshError", "Renderer", "load_mesh"]
