"""Stored members to arrays, channels first."""

import io
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.images import MAX_IMAGE_PIXELS, as_rgb, open_image
from iebench.benchmark.shards import Manifest

Size = tuple[int, int]
"""Height and width."""


def _open(content: bytes) -> Image.Image:
    return open_image(content, "An image of the dataset", upright=False)


def _resized(image: Image.Image, size: Size | None) -> Image.Image:
    if size is None or size == (image.height, image.width):
        return image
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def channels(content: bytes, manifest: Manifest, size: Size | None) -> list[NDArray[Any]]:
    """`image_planes` as (H, W) arrays with the pixels in their lowest byte, to be cast while copied into place."""
    if fast := _jpeg_channels(content, size):
        return fast[::-1] if manifest.channel_order == "bgr" else fast
    planes, shape = image_planes(content, manifest, size)
    return [np.frombuffer(plane, np.uint8).reshape(shape) for plane in planes]


def image_planes(content: bytes, manifest: Manifest, size: Size | None) -> tuple[list[bytes], Size]:
    """The bytes of red, green and blue, whatever their stored order, and then of saliency if there is any."""
    image = _open(content)
    saliency = []
    if manifest.kind == "saliency":
        # Apart, since Pillow would take the fourth channel for opacity and weight the colours by it.
        saliency = [_resized(image.getchannel("A"), size).tobytes()]
        image = image.convert("RGB")
    elif image.mode != "RGB":
        image = Image.fromarray(as_rgb(image))
    image = _resized(image, size)
    colours = [image.tobytes("raw", band) for band in manifest.channel_order.upper()]
    return colours + saliency, (image.height, image.width)


def _jpeg_channels(content: bytes, size: Size | None) -> list[NDArray[Any]] | None:
    """Pillow's pixels in about half the time, for an ordinary JPEG that needs no resizing."""
    if not content.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
        if colour_space != "YCbCr" or size not in (None, (height, width)) or height * width > MAX_IMAGE_PIXELS:
            return None
        pixels = np.empty(4 * height * width + 4, np.uint8)
        simplejpeg.decode_jpeg(content, "RGBX", buffer=pixels)
    except ValueError:  # libjpeg-turbo refuses some flaws that Pillow, which checked the file, lets pass
        return None
    # Narrowing words is vectorised, and picking every fourth byte is not.
    return [pixels[band : band - 4].view("<u4").reshape(height, width) for band in range(3)]


def mask(content: bytes, size: Size | None) -> NDArray[np.uint8]:
    return np.asarray(_resized(_open(content).convert("L"), size))


def log_density(content: bytes, size: Size | None) -> NDArray[np.float32]:
    """A resized map is resampled as probabilities, and sums to 1 again."""
    logp = np.load(io.BytesIO(content), allow_pickle=False).astype(np.float32)
    if size is None or size == logp.shape:
        return logp
    density = np.asarray(_resized(Image.fromarray(np.exp(logp - logp.max())), size))
    return np.log(np.maximum(density / density.sum(), np.finfo(np.float32).tiny))
