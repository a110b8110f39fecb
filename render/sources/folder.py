"""Any folder of mesh files."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import InputError, choose
from iebench.render.mesh import Mesh
from iebench.render.sources.assets import FolderAssets, UnavailableFileError, is_hidden
from iebench.render.sources.base import SourceObject, check_exists, describe_contents
from iebench.render.sources.formats import READERS, read_mesh
from iebench.render.sources.surface import UP_AXES

_EXPECTED = f"mesh files ({', '.join(READERS)}), in one subfolder a class if they have classes"
_FINGERPRINT_BYTES = 1 << 16


class MeshFolderSource:
    """Every mesh file under `path`, scaled to ShapeNet's size; or one mesh file.

    An object's synset is its first subfolder, which is also its class, and its model is the rest of its path, with the
    extension. Files that lie directly in `path` have the synset "" and the label -1.
    """

    def __init__(self, path: str | os.PathLike[str], up: str = "y") -> None:
        self.path = Path(os.path.abspath(path))
        self.up = choose("up axis", up, UP_AXES)
        check_exists(self.path, _EXPECTED)
        self._root = self.path if self.path.is_dir() else self.path.parent
        self.classes = sorted({file.partition("/")[0] for file in self._files() if "/" in file})

    def describe(self) -> dict[str, Any]:
        """The fingerprint covers each mesh file's name, size and start, so that other meshes are another recipe."""
        digest = hashlib.sha256()
        assets = FolderAssets(self._root)
        for file in self._files():
            digest.update(os.fsencode(file) + b"\0")
            with suppress(OSError, UnavailableFileError):  # loading will report it
                if (target := assets.resolve(file)).is_file():
                    with open(target, "rb") as stream:
                        digest.update(b"%d\0" % target.stat().st_size + stream.read(_FINGERPRINT_BYTES))
        return {"name": "meshes", "up": self.up, "fingerprint": digest.hexdigest()[:16]}

    def objects(self) -> list[SourceObject]:
        labels = {name: label for label, name in enumerate(self.classes)}
        found = []
        for file in self._files():
            synset, model = file.split("/", 1) if "/" in file else ("", file)
            found.append(SourceObject(synset, model, labels.get(synset, -1), file))
        return sorted(found)

    def load(self, item: SourceObject) -> Mesh:
        return read_mesh(FolderAssets(self._root), item.source, self.up, normalise=True)

    def _files(self) -> list[str]:
        paths = self._walk() if self.path.is_dir() else [self.path]
        files = sorted(path.relative_to(self._root).as_posix() for path in paths if path.suffix.lower() in READERS)
        if not files:
            raise InputError(
                f"{self.path} holds no meshes. Expected {_EXPECTED}. Found {describe_contents(self.path)}."
            )
        return files

    def _walk(self) -> list[Path]:
        def refuse(error: OSError) -> None:
            raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.")

        found = []
        for folder, subfolders, names in os.walk(self.path, onerror=refuse):
            subfolders[:] = [name for name in subfolders if not is_hidden(name)]
            for link in filter(Path.is_symlink, (Path(folder, name) for name in subfolders)):
                # A link that stays inside would only repeat meshes that are listed under their own names.
                if not link.resolve().is_relative_to(self.path.resolve()):
                    raise InputError(f"{link} is a link that points outside {self.path}. Copy the folder in instead.")
            found += [Path(folder, name) for name in names if not is_hidden(name)]
        return found
