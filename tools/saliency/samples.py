"""A picture and its map as a stored sample."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.images import encode_image, open_image
from iebench.benchmark.shards import Sample
from iebench.tools.saliency.pictures import LOGP, Picture

_MASK = "mask.png"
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

    def sample(self, picture: Picture, logp: NDArray[np.float32], channel_order: str) -> Sample:
        """`logp` has the stored shape."""
        pixels, members = picture.pixels, dict(picture.members)
        if logp.shape != pixels.shape[:2]:
            size = logp.shape[1], logp.shape[0]
            pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))
            if _MASK in members:
                members[_MASK] = _shrunk_mask(members[_MASK], size, picture.key)
        # At least 1: some tools discard the colour of a pixel that is wholly transparent.
        alpha = np.maximum(np.rint(255 * np.exp(logp - logp.max())), 1).astype(np.uint8)
        members["png"] = encode_image(
            np.dstack([pixels[..., ::-1] if channel_order == "bgr" else pixels, alpha]), "png"
        )
        if self.logp:
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(logp, dtype=np.float16))
            members[LOGP] = buffer.getvalue()
        return Sample(picture.key, members)


def _shrunk_mask(content: bytes, size: tuple[int, int], key: str) -> bytes:
    """By the nearest pixel, since someone else's mask may hold class numbers."""
    open_image(content, f"{key}.{_MASK}").resize(size, Image.Resampling.NEAREST).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
