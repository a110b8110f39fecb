"""Plain images to shards. A file that is already an upright picture in the stored format keeps its bytes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import ExifTags, Image

from iebench.benchmark.builder import Failed, Item, Plan, Produced, Producer, limit_items
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.images import IMAGE_FORMATS, encode_image, open_image
from iebench.benchmark.shards import make_sample
from iebench.tools.published.producer import STORED_FORMATS
from iebench.tools.sources.folder import ImageFolderSource
from iebench.tools.sources.source import ImageSource

logger = logging.getLogger(__name__)

_STL10_BYTES = {"png": 20_000, "jpg": 5_000}
_PNG_BYTES_PER_JPEG_BYTE = 5
_TASK_BYTES, _TASK_IMAGES = 20_000_000, 500


@dataclass(frozen=True)
class ImageProducer(Producer):
    source: ImageSource
    image_format: str

    def produce(self, items: Sequence[Item]) -> Iterator[Produced | Failed]:
        for item in items:
            try:
                content, notices = self._encoded(item)
            except InputError as error:
                yield Failed(str(error))
            else:
                yield Produced(
                    [make_sample(item.synset, item.model, 0, item.label, {self.image_format: content})], notices
                )

    def _encoded(self, item: Item) -> tuple[bytes, list[str]]:
        notices = []
        if isinstance(self.source, ImageFolderSource):
            content = self.source.content(item)
            image = open_image(content, item.model, upright=False)
            if STORED_FORMATS.get(image.format or "") == self.image_format and _is_plain(image):
                return content, []
            if self.image_format == "jpg" and _is_jpeg(item):
                notices = [
                    "It is rotated, or not an RGB JPEG, so it was encoded again. --image-format png is lossless."
                ]
        return encode_image(self.source.pixels(item), self.image_format), notices


def _is_plain(image: Image.Image) -> bool:
    """Whether every reader will take it for the same RGB picture."""
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) not in range(2, 9)
    return is_upright and image.mode in ("RGB", "L") and "transparency" not in image.info


def _is_jpeg(item: Item) -> bool:
    return item.model.lower().endswith((".jpg", ".jpeg", ".jpe", ".jfif"))


def plan_images(
    source: ImageSource, image_format: str | None, limit: int | None, seed: int
) -> tuple[Plan, ImageProducer]:
    """By default the format is JPEG if all files are, and else PNG, so that nothing is lost."""
    for notice in source.notices:
        logger.warning("%s", notice)
    items = limit_items(source.items(), limit, seed)
    if image_format is not None:
        choose("image format", image_format, IMAGE_FORMATS)
    if isinstance(source, ImageFolderSource):
        jpegs = sum(map(_is_jpeg, items))
        if image_format is None and 0 < jpegs < len(items):
            logger.info("The formats are mixed, so all images are stored as PNG. --image-format jpg takes less room.")
        image_format = image_format or ("jpg" if jpegs == len(items) else "png")
        growth = _PNG_BYTES_PER_JPEG_BYTE if image_format == "png" else 1
        total = sum(source.size_of(item) * (growth if _is_jpeg(item) else 1) for item in items)
        bytes_per_view = max(1, total // len(items))
    else:
        image_format = image_format or "png"
        bytes_per_view = _STL10_BYTES[image_format]
    recipe = {"command": "import", "source": source.describe(), "image_format": image_format, "objects": len(items)}
    items_per_task = max(1, min(_TASK_IMAGES, _TASK_BYTES // bytes_per_view))
    plan = Plan("images", recipe, source.classes, items, bytes_per_view, seed, items_per_task=items_per_task)
    return plan, ImageProducer(source, image_format)
