"""Random access to a local dataset, through its index."""

import io
import os
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.errors import DamagedDatasetError, choose
from iebench.benchmark.images import as_rgb
from iebench.benchmark.shards.index import INDEX, Index
from iebench.benchmark.shards.manifest import REPAIR, Manifest
from iebench.benchmark.shards.verify import damage_of, index_damage


def decode_image(content: bytes, manifest: Manifest) -> NDArray[np.uint8]:
    """(H, W, 3) true RGB whatever the stored order, or (H, W, 4) in a saliency dataset."""
    image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
    expected_mode = "RGBA" if manifest.kind == "saliency" else "RGB"
    pixels = np.asarray(image) if image.mode == expected_mode else as_rgb(image)
    if manifest.channel_order == "bgr":
        return np.take(pixels, [2, 1, 0, 3][: pixels.shape[2]], axis=2)
    return pixels


class ShardReader:
    """Holds no open file, so it can be forked, pickled and shared between threads."""

    def __init__(self, folder: str | os.PathLike[str], manifest: Manifest | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.manifest = manifest or Manifest.read(Path(folder))
        for shard in self.manifest.shards:
            if damage := damage_of(self.folder / shard.path, shard.size):
                raise DamagedDatasetError(f"{self.folder / shard.path} {damage}. {REPAIR}")
        # Labels and poses come from the index, so all of it is checked.
        if damage := index_damage(self.folder, self.manifest):
            raise DamagedDatasetError(f"{self.folder / INDEX} {damage}. Rebuild it: iebench inspect DATASET --reindex")
        self.index = Index(self.folder / INDEX, self.manifest)
        self._paths = [str(self.folder / shard.path) for shard in self.manifest.shards]

    def read(self, row: int, member: str) -> bytes:
        index, members = self.index, self.manifest.members
        place = row, members.index(choose("member", member, members))
        path = self._paths[index.shard[row]]
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(int(index.offset[place]))
                content = file.read(int(index.length[place]))
        except FileNotFoundError:
            raise DamagedDatasetError(f"{path} is missing. {REPAIR}") from None
        if zlib.crc32(content) != index.crc32[place]:
            synset, model = index.name_of(index.object[row])
            raise DamagedDatasetError(
                f"{path} is damaged: the {member} of {synset}/{model}, view {index.view[row]}, "
                f"does not match the index. {REPAIR}"
            )
        return content

    def image(self, row: int) -> NDArray[np.uint8]:
        return decode_image(self.read(row, self.manifest.image_member), self.manifest)
