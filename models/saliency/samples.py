"""A picture and its map as a stored sample."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.io.images import encode_image
from iebench.benchmark.shards import Sample
from iebench.benchmark.shards.decoding import fit
from iebench.benchmark.shards.geometry import fitted_fields
from iebench.benchmark.shards.members import LOGP, PixelMap, member_of
from iebench.benchmark.sources.pictures import Picture, PictureSource

# What small photographs take as RGBA PNG; large ones and renders take less.
_PNG_BYTES_PER_PIXEL = 2.7


@dataclass(frozen=True)
class Storage:
    """`size` is the longest side that is stored; a smaller image is never enlarged."""

    size: int | None = None
    logp: bool = True

    def shape(self, picture: Picture) -> tuple[int, int]:
        height, width = picture.pixels.shape[:2]
        scale = min(1.0, self.size / max(height, width)) if self.size else 1.0
        return max(1, round(height * scale)), max(1, round(width * scale))

    def estimated_bytes(self, picture: Picture) -> int:
        height, width = self.shape(picture)
        others = sum(map(len, picture.members.values()))
        return round(height * width * (_PNG_BYTES_PER_PIXEL + 2 * self.logp)) + others

    def sample(self, picture: Picture, logp: NDArray[np.float32], source: PictureSource) -> Sample:
        """`logp` has the stored shape."""
        pixels, members = picture.pixels, dict(picture.members)
        if logp.shape != pixels.shape[:2]:
            pixels = np.asarray(fit(Image.fromarray(pixels), logp.shape, Image.Resampling.LANCZOS))
            for suffix, content in picture.members.items():
                if isinstance(member := member_of(suffix, source.origin), PixelMap):
                    members |= member.store(np.asarray(member.open(content, logp.shape)))
            if source.origin.engine:
                members["json"] = json.dumps(fitted_fields(json.loads(members["json"]), logp.shape)).encode()
        # At least 1: some tools discard the colour of a pixel that is wholly transparent.
        alpha = np.maximum(np.rint(255 * np.exp(logp - logp.max())), 1).astype(np.uint8)
        members["png"] = encode_image(
            np.dstack([pixels[..., ::-1] if source.channel_order == "bgr" else pixels, alpha]), "png"
        )
        if self.logp:
            members |= LOGP.store(logp)
        return Sample(picture.key, members)
