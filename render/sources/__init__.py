"""Where meshes come from: ShapeNet, folders of mesh files and procedural shapes."""

from iebench.render.sources.base import MeshSource, SourceObject
from iebench.render.sources.demo import DemoSource
from iebench.render.sources.folder import MeshFolderSource
from iebench.render.sources.formats import load_mesh, warm_up
from iebench.render.sources.shapenet import ShapeNetSource

__all__ = ["DemoSource", "MeshFolderSource", "MeshSource", "ShapeNetSource", "SourceObject", "load_mesh", "warm_up"]
