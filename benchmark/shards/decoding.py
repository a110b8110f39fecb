"""Stored bytes and a size to pixels. Loading, training and evaluation all see what this gives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps

from iebench.benchmark.io.images import MAX_IMAGE_PIXELS, as_rgb, open_image
from iebench.benchmark.shards.manifest import Manifest

Size = tuple[int, int]
"""Height and width."""
_LONGEST = 16


def open_stored(content: bytes) -> Image.Image:
    return open_image(content, "An image of the dataset", upright=False)


def fit(image: Image.Image, size: Size | None, method: Image.Resampling = Image.Resampling.BILINEAR) -> Image.Image:
    """The largest central part that has the shape of `size`, resized. Pillow's bilinear filter is the papers'."""
    return image if size in (None, (image.height, image.width)) else ImageOps.fit(image, size[::-1], method)


def nearest_pixels(stored: Sequence[int], size: Size) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The stored row under the centre of each row that `fit` gives, and the same for columns."""
    old, new = min(zip(stored, size, strict=True), key=lambda sides: sides[0] / sides[1])
    # In whole numbers, since a centre often falls exactly between two pixels.
    rows, columns = (
        ((2 * np.arange(wanted) + 1 - wanted) * old + length * new) // (2 * new)
        for length, wanted in zip(stored, size, strict=True)
    )
    return rows, columns


def fit_unblended(image: Image.Image, size: Size) -> Image.Image:
    """Like `fit`, for values that must not be averaged. Maps of any mode take the same pixels."""
    rows, columns = nearest_pixels((image.height, image.width), size)
    return Image.fromarray(np.asarray(image)[rows][:, columns])


def resize_and_crop(
    pixels: NDArray[np.uint8],
    side: int,
    interpolation: str,
    crop: float,
    squash: bool,
    rounded: Callable[[float], int] = round,
) -> NDArray[np.uint8]:
    """(H, W, C) to (3, side, side) as ImageNet models are tested: resized to `side / crop`, then the centre is cut."""
    # The far ends of a long, thin image go first, since enlarging it would take memory without bound.
    top, left = (0 if squash else max(length - _LONGEST * min(pixels.shape[:2]), 0) // 2 for length in pixels.shape[:2])
    image, short = Image.fromarray(pixels[top : -top or None, left : -left or None, :3]), int(side / crop)
    width, height = (short if squash else short * length // min(image.size) for length in image.size)
    resized = np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))
    top, left = rounded((height - side) / 2), rounded((width - side) / 2)
    return resized[top : top + side, left : left + side].transpose(2, 0, 1)


def decode_image(content: bytes, manifest: Manifest, size: Size | None = None) -> NDArray[np.uint8]:
    """(C, H, W): true red, green and blue whatever their stored order, and then saliency if there is any."""
    return np.stack(channels(content, manifest, size), dtype=np.uint8, casting="unsafe")


def channels(content: bytes, manifest: Manifest, size: Size | None) -> list[NDArray[Any]]:
    """`decode_image` as (H, W) arrays with the pixels in their lowest byte, to be cast while copied into place."""
    if fast := _jpeg_channels(content, size):
        return fast[::-1] if manifest.channel_order == "bgr" else fast
    image, saliency = open_stored(content), []
    if manifest.kind == "saliency":
        # Apart, since Pillow would take the fourth channel for opacity and weight the colours by it.
        saliency = [fit(image.getchannel("A"), size).tobytes()]
        image = image.convert("RGB")
    elif image.mode != "RGB":
        image = Image.fromarray(as_rgb(image))
    image = fit(image, size)
    planes = [image.tobytes("raw", band) for band in manifest.channel_order.upper()] + saliency
    return [np.frombuffer(plane, np.uint8).reshape(image.height, image.width) for plane in planes]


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
