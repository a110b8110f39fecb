"""Running the frozen encoder over images, into the cache."""

import itertools
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from iebench.benchmark.encoders.checks import finite
from iebench.benchmark.encoders.encoder import Encoder, weights_digest
from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.progress import Stages, no_stages
from iebench.benchmark.protocols.features.cache import Block, Extraction, cached
from iebench.benchmark.protocols.features.inference import Runner
from iebench.benchmark.protocols.features.prefetch import ahead, fetching, one_behind, pinned, sent

_IMAGES_PER_BLOCK = 16
_DRAWN_IMAGES_PER_BLOCK = 4
_OUTPUTS = ("forward", "embed", "embed_target")


class Images(typing.Protocol):
    """A sequence of true-RGB pictures. `identity` changes whenever they do."""

    @property
    def identity(self) -> Mapping[str, Any]: ...

    @property
    def photographs(self) -> bool:
        """False for rendered scenes, whose edges show the factors and are never cropped away."""

    def __len__(self) -> int: ...

    def image(self, position: int) -> NDArray[np.uint8]:
        """(H, W, C), at the stored size."""

    def planes(self, position: int, side: int) -> NDArray[np.uint8]:
        """(3, side, side), or with a fourth plane of saliency."""


@dataclass(frozen=True)
class Draws:
    """A plan for seeded augmentations or saccades.

    `make` turns uint8 images (B, C, H, W) into `count` views of each (B, count, 3, h, w), with their factors.
    """

    identity: Mapping[str, Any]
    count: int
    seed: int
    make: Callable[[Tensor, torch.Generator], tuple[Tensor, Tensor]]


def usual_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 256


@dataclass(frozen=True)
class Extractor:
    """An encoder on a device, with the folder that caches its features."""

    encoder: Encoder
    device: torch.device
    folder: Path
    batch_size: int
    stages: Stages = no_stages
    embedded: list[Images] = field(default_factory=list, init=False, compare=False)
    """The images whose embeddings will be wanted too. One pass over them then gives all of the encoder's outputs."""
    _together: dict[tuple[int, int], dict[str, Block]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def weights(self) -> str:
        return weights_digest(self.encoder)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.encoder, self.device, self.batch_size == 1)

    def giga_multiply_adds(self, side: int | None) -> dict[str, float]:
        """Of one input of this side, and of M inputs and their aggregate, as far as these have been computed."""
        counted = self._runner.multiply_adds
        if not (single := counted.get(("forward", torch.Size([3, side or 0, side or 0])))):
            return {}
        joins = {shape[0]: count for (method, shape), count in counted.items() if method == "aggregate"}
        totals = {
            f"gmacs_agg@{length}": length * single + count for length, count in joins.items() if count is not None
        }
        return {name: count / 1e9 for name, count in {"gmacs": single, **totals}.items()}

    def call(self, method: str, *inputs: Tensor) -> np.ndarray:
        """One of the encoder's methods on a batch: finite float32 (B, D), or an error."""
        return self.checked(method, self._runner.function(method), *inputs)

    def checked(self, method: str, function: Callable[..., Any], *inputs: Tensor) -> np.ndarray:
        """The features that `function` gives. The first batch of each `method` is also the encoder's check."""
        return finite(self._runner.checked(method, function, *inputs), method).float().cpu().numpy()

    def feature_maps(self, views: Tensor) -> list[Tensor]:
        """The encoder's stages for one batch of true-RGB views, on the device."""
        normalise = self.encoder.known_preprocessing().normalise
        return self._runner.feature_maps(normalise(sent(views, self.device)).contiguous())

    def encode(self, views: Tensor, method: str = "forward") -> np.ndarray:
        """Features of true-RGB views (N, 3, h, w), uint8 or in 0..1."""
        return self._started([views], [method])()[method]

    def _started(self, pieces: Sequence[Tensor], methods: Sequence[str]) -> Callable[[], Block]:
        """Queues the work on the device. The function waits for each method's features."""
        normalise, views = self.encoder.known_preprocessing().normalise, [sent(each, self.device) for each in pieces]
        fetches = [
            fetching(self._runner.outputs(methods, normalise(batch).contiguous()), self.device)
            for batch in (views[0] if len(views) == 1 else torch.cat(views)).split(self.batch_size)
        ]

        def features() -> Block:
            batches = [fetched() for fetched in fetches]
            return {name: np.concatenate([finite(each[name], name).numpy() for each in batches]) for name in methods}

        return features

    def extract(
        self, label: str, images: Images, side: int, method: str = "forward", draws: Draws | None = None
    ) -> Block:
        """`features` of each image, or `features` and `factors` of each of its draws."""
        if draws or not any(images is each for each in self.embedded):
            return self._extract(label, images, side, [method], draws)[method]
        if (key := (id(images), side)) not in self._together:
            methods = [name for name in _OUTPUTS if self.encoder.offers(name)]
            self._together[key] = self._extract(label, images, side, methods, None)
        return self._together[key][method]

    def _extract(
        self, label: str, images: Images, side: int, methods: Sequence[str], draws: Draws | None
    ) -> dict[str, Block]:
        block = _DRAWN_IMAGES_PER_BLOCK if draws else _IMAGES_PER_BLOCK
        edges = np.append(np.arange(0, len(images), block), len(images))
        count, preprocessing = draws.count if draws else 1, self.encoder.known_preprocessing()
        # Drawn views are cut from the whole picture, as in pre-training.
        planes = images.planes if draws else framed(images, preprocessing)

        def prepare(number: int) -> tuple[Tensor, Block]:
            batch = torch.from_numpy(np.stack([planes(at, side) for at in range(*edges[number : number + 2])]))
            if draws is None:
                return pinned(batch[:, :3].contiguous(), self.device), {}
            # A seed for each block, so that a resumed run draws what an unbroken one would.
            seed = int(np.random.SeedSequence([draws.seed, number]).generate_state(1)[0])
            views, factors = draws.make(batch, torch.Generator().manual_seed(seed))
            return pinned(views.flatten(0, 1), self.device), {"factors": factors.flatten(0, 1).double().numpy()}

        def start(numbers: Sequence[int]) -> Iterator[tuple[list[tuple[Tensor, Block]], Callable[[], Block]]]:
            together = max(1, self.batch_size // (block * count))
            prepared = ahead(prepare, numbers, 2 * together)
            while group := list(itertools.islice(prepared, together)):
                yield group, self._started([views for views, _ in group], methods)

        def compute(numbers: Sequence[int]) -> Iterator[list[Block]]:
            for group, wait in start(numbers) if self.device.type == "cpu" else one_behind(start(numbers)):
                features, row = wait(), 0
                for views, others in group:
                    yield [{"features": features[name][row : row + len(views)], **others} for name in methods]
                    row += len(views)

        identity = self.identity(images, side, block, draws)
        work = Extraction([identity | {"method": name} for name in methods], edges * count, compute, self.device.type)
        with self.stages(label, "images") as progress:
            return dict(zip(methods, cached(self.folder, work, progress), strict=True))

    def identity(self, images: Images, side: int, block: int, draws: Draws | None = None) -> dict[str, Any]:
        """All that decides a file of the cache, except the method."""
        origin = self.encoder.provenance
        identity: dict[str, Any] = {
            "weights": self.weights,
            "file": origin.sha256,
            "class": type(self.encoder.network).__qualname__,
            "preprocessing": asdict(self.encoder.known_preprocessing()) | {"size": side},
            "images": images.identity,
            "block": block,
            "draws": draws and {**draws.identity, "count": draws.count, "seed": draws.seed},
        }
        choices = [origin.arch, origin.key, origin.layer, origin.pool, getattr(self.encoder, "code_sha256", None)]
        if any(choices):
            identity["choices"] = choices
        return identity


def framed(images: Images, preprocessing: Preprocessing) -> Callable[[int, int], NDArray[np.uint8]]:
    """`images.planes`, resized and cropped in the way that the encoder declares."""
    if not images.photographs:
        preprocessing = replace(preprocessing, crop=1.0, squash=False)
    plain = (preprocessing.interpolation, preprocessing.crop, preprocessing.squash) == ("bilinear", 1.0, False)
    if plain and type(preprocessing).frame is Preprocessing.frame:
        return images.planes
    return lambda at, side: preprocessing.frame(images.image(at), side)
