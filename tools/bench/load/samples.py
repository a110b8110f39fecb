"""Stand-ins for renders, so that the benchmark needs no meshes and times no engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iebench.benchmark.builder import Execution, Item, Plan, Produced, Producer, build
from iebench.benchmark.images import encode_image
from iebench.benchmark.latents import LatentSampler
from iebench.benchmark.shards import Manifest, make_sample

VIEWS = 50
_JPEG_BYTES = 7_000


def pictures(count: int, size: int = 256) -> list[bytes]:
    """JPEGs that cost about what a render does: a lit floor, and a few shaded slabs in the middle."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    encoded = []
    for _ in range(count):
        pixels = (0.7 - 0.15 * (x**2 + y**2))[..., None] * random.uniform(0.6, 1, 3)
        for angle, shift in random.uniform(-1.5, 1.5, (3, 2)):
            along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
            slab = (abs(along) < 0.3) & (abs(across - 0.1 * shift) < 0.08)
            pixels[slab] = random.uniform(0.3, 0.6) + 0.3 * along[slab, None]
        encoded.append(encode_image(np.rint(255 * pixels).astype(np.uint8), "jpg"))
    return encoded


@dataclass(frozen=True)
class _StandInProducer(Producer):
    jpegs: Sequence[bytes]

    def produce(self, items: Sequence[Item]) -> Iterator[Produced]:
        for item in items:
            views = zip(self.jpegs, LatentSampler().sample(item.synset, item.model, item.views), strict=True)
            yield Produced(
                [
                    make_sample(item.synset, item.model, view, item.label, {"jpg": jpeg}, latents)
                    for view, (jpeg, latents) in enumerate(views)
                ]
            )


def build_stand_ins(out: Path, models: int, jpegs: Sequence[bytes], workers: int) -> Manifest:
    items = [Item("00000000", f"{number:032x}", 0, "train", len(jpegs)) for number in range(models)]
    plan = Plan("scenes", {"command": "bench"}, ["stand-in"], items, _JPEG_BYTES, channel_order="bgr")
    return build(plan, _StandInProducer(jpegs), out, Execution(workers))
