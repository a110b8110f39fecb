"""A folder or archive of pictures: flat, `<class>/...`, or `<split>/<class>/...`."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.builder import Item
from iebench.benchmark.errors import InputError
from iebench.benchmark.images import as_rgb, open_image
from iebench.benchmark.progress import Progress, no_progress
from iebench.tools.sources.trees import FileTree

# The last three cannot be decoded; they are listed so that they are reported rather than passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"),
    *(".tga", ".heic", ".heif", ".avif"),
)
SPLIT_FOLDERS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["unlabeled", "unlabelled"], "unlabeled"),
}


class ImageFolderSource:
    """An item's `synset` is its class, or empty, and its `model` is its path below the top of the layout.

    Labels are the ranks of the class names over all splits. A compressed tar needs a `spool` (see `FileTree`).
    """

    def __init__(self, path: Path, spool: Path | None = None, progress: Progress = no_progress) -> None:
        self._tree = FileTree(path, spool)
        self.notices: list[str] = []
        files = dict(sorted(self._tree.list(lambda name: name.lower().endswith(_SUFFIXES), progress)))
        if not files:
            raise InputError(f"{path} holds no images. Expected JPEG, PNG, BMP, GIF, TIFF or WebP files at any depth.")
        top = _wrapper(list(files), is_archive=self._tree.format != "folder")
        paths = [name[len(top) :] for name in files]
        layout = _splits_and_classes(paths, path)
        self.classes = sorted({name for _, name in layout if name})
        labels = {name: label for label, name in enumerate(self.classes)}
        self._items = [
            Item(synset=name, model=model, label=labels.get(name, -1), split=split, source=file)
            for model, (split, name), file in zip(paths, layout, files.items(), strict=True)
        ]
        listing = json.dumps([(model, place.size) for model, place in zip(paths, files.values(), strict=True)])
        self._description = {
            "source": "folder",
            "images": len(files),
            "listing_sha256": hashlib.sha256(listing.encode()).hexdigest(),
        }
        self._note_oddities(layout)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_items": []}

    def describe(self) -> dict[str, Any]:
        return self._description

    def items(self) -> list[Item]:
        return self._items

    def content(self, item: Item) -> bytes:
        """The file's bytes."""
        return self._tree.read(*item.source)

    def size_of(self, item: Item) -> int:
        """The file's length in bytes."""
        return item.source[1].size

    def pixels(self, item: Item) -> NDArray[np.uint8]:
        return as_rgb(open_image(self.content(item), item.model))

    def _note_oddities(self, layout: list[tuple[str, str]]) -> None:
        if self.classes and (loose := sum(not name and split != "unlabeled" for split, name in layout)):
            self.notices.append(f"{loose:,} images lie in no class folder and get the label -1.")
        trained = {name for split, name in layout if split == "train" and name}
        if trained and (others := sorted(set(self.classes) - trained)):
            self.notices.append(f"{len(others):,} classes, such as {others[0]!r}, have no images in train.")


def _wrapper(names: list[str], is_archive: bool) -> str:
    """The lone outer folders, as archives have them. In a folder, one that holds images itself is a class."""
    top = ""
    while "/" in names[0][len(top) :]:
        folder = names[0][len(top) :].split("/")[0]
        inner = f"{top}{folder}/"
        if folder.lower() in SPLIT_FOLDERS or not all(name.startswith(inner) for name in names):
            break
        if not (is_archive and not top) and any("/" not in name[len(inner) :] for name in names):
            break
        top = inner
    return top


def _splits_and_classes(paths: list[str], root: Path) -> list[tuple[str, str]]:
    folders = [path.split("/")[:-1] for path in paths]
    outer = {parts[0] for parts in folders if parts}
    splits = {name for name in outer if name.lower() in SPLIT_FOLDERS}
    if splits != outer and len(splits) > 1:
        raise InputError(
            f"{root} has the splits {', '.join(sorted(splits))} beside the folder {min(outer - splits)!r}, which could "
            "be a split or a class. Move it out, or into a split."
        )
    # `train` beside `bus` and `car` is a class.
    if not splits or splits != outer:
        return [("train", parts[0] if parts else "") for parts in folders]
    layout = []
    for parts in folders:
        split = SPLIT_FOLDERS[parts[0].lower()] if parts else "unlabeled"
        layout.append((split, parts[1] if len(parts) > 1 and split != "unlabeled" else ""))
    return layout
