"""What the saliency pipeline needs from a source, and plain images and iebench datasets as such sources."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.builder import Item
from iebench.benchmark.shards import ShardReader, make_sample, sample_key
from iebench.tools.sources import ImageSource

LOGP = "logp.npy"
_INHERITED = ("preset", "split", "engine", "sweep")


class Picture(NamedTuple):
    key: str
    pixels: NDArray[np.uint8]
    """(H, W, 3), in true RGB."""
    members: Mapping[str, bytes]
    """All that the sample holds besides this image."""


class PictureSource(Protocol):
    """Picklable, and light when pickled."""

    classes: list[str]
    notices: list[str]
    channel_order: str

    def describe(self) -> dict[str, Any]: ...

    def items(self) -> list[Item]: ...

    def pictures(self, item: Item) -> Iterator[Picture]:
        """One for each view. An image that cannot be read raises `InputError`."""


class PlainImages:
    """STL-10, or a folder."""

    channel_order = "rgb"

    def __init__(self, images: ImageSource) -> None:
        self._images = images
        self.classes, self.notices = images.classes, images.notices

    def describe(self) -> dict[str, Any]:
        return self._images.describe()

    def items(self) -> list[Item]:
        return self._images.items()

    def pictures(self, item: Item) -> Iterator[Picture]:
        sample = make_sample(item.synset, item.model, 0, item.label, {})
        yield Picture(sample.key, self._images.pixels(item), sample.members)


class StoredDataset:
    """A dataset that iebench built. Its objects, splits, labels and latents carry over; older maps do not."""

    def __init__(self, folder: Path) -> None:
        self._reader = ShardReader(folder)
        manifest = self._reader.manifest
        self.classes, self.channel_order = manifest.classes, manifest.channel_order
        self.notices = [f"{folder} has saliency maps already. The copy gets new ones."] * (manifest.kind == "saliency")
        self._kept = [member for member in manifest.members if member not in (manifest.image_member, LOGP)]

    def describe(self) -> dict[str, Any]:
        manifest = self._reader.manifest
        return {
            # Export and evaluation look these up at the top of a recipe.
            **{name: manifest.recipe[name] for name in _INHERITED if name in manifest.recipe},
            "source": "shards",
            "source_fingerprint": manifest.fingerprint,
            "source_recipe": manifest.recipe,
        }

    def items(self) -> list[Item]:
        index = self._reader.index
        return [
            Item(
                *index.name_of(number), int(index.object_label[number]), split, int(index.object_views[number]), number
            )
            for split in self._reader.manifest.splits
            for number in index.objects(split)
        ]

    def pictures(self, item: Item) -> Iterator[Picture]:
        first = int(self._reader.index.object_first[item.source])
        for row in range(first, first + item.views):
            members = {member: self._reader.read(row, member) for member in self._kept}
            key = sample_key(item.synset, item.model, int(self._reader.index.view[row]))
            yield Picture(key, self._reader.image(row)[..., :3], members)
