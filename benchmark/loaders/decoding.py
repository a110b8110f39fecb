"""Stored members to arrays, channels first."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin, PngImagePlugin

from iebench.benchmark.errors import InputError
from iebench.benchmark.images import MAX_IMAGE_PIXELS, as_rgb
from iebench.benchmark.shards import Manifest

Size = tuple[int, int]
"""Height and width."""


def _open(content: bytes) -> Image.Image:
    # `Image.open` would first search its plugins.
    reader = JpegImagePlugin.JpegImageFile if content.startswith(b"\xff\xd8") else PngImagePlugin.PngImageFile
    image = reader(io.BytesIO(content))
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"The dataset has an image of more than {MAX_IMAGE_PIXELS:,} pixels, which iebench never stores."
        )
    return image


def _resized(image: Image.Image, size: Size | None) -> Image.Image:
    if size is None or size == (image.height, image.width):
        return image
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def image_planes(content: bytes, manifest: Manifest, size: Size | None) -> tuple[list[bytes], Size]:
    """The bytes of red, green and blue, whatever their stored order, and then of saliency if there is any."""
    image = _open(content)
    bands = "BGR" if manifest.channel_order == "bgr" else "RGB"
    saliency = []
    if manifest.kind == "saliency":
        # Apart, since Pillow would take the fourth channel for opacity and weight the colours by it.
        saliency = [_resized(image.getchannel("A"), size).tobytes()]
        image = image.convert("RGB")
    elif image.mode != "RGB":
        image = Image.fromarray(as_rgb(image))
    image = _resized(image, size)
    return [*(image.tobytes("raw", band) for band in bands), *saliency], (image.height, image.width)


def mask(content: bytes, size: Size | None) -> NDArray[np.uint8]:
    return np.asarray(_resized(_open(content).convert("L"), size))


def log_density(content: bytes, size: Size | None) -> NDArray[np.float32]:
    """A resized map is resampled as probabilities, and sums to 1 again."""
    logp = np.load(io.BytesIO(content), allow_pickle=False).astype(np.float32)
    if size is None or size == logp.shape:
        return logp
    density = np.asarray(_resized(Image.fromarray(np.exp(logp - logp.max())), size))
    return np.log(np.maximum(density / density.sum(), np.finfo(np.float32).tiny))
