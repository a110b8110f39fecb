"""`SaliencyModel`, and finding or downloading DeepGaze's two files."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.errors import InputError, says_out_of_memory
from iebench.benchmark.io.files import cache_folder
from iebench.benchmark.io.remote.download import DownloadError, download
from iebench.benchmark.progress import Progress, no_progress
from iebench.models.saliency.densities import centerbias, read_template, resize
from iebench.models.saliency.settings import UNIFORM, SaliencySettings
from iebench.models.saliency.spectral import spectral_log_density

logger = logging.getLogger(__name__)

# The files carry no licence, so each user downloads their own.
RELEASE_URL = "https://github.com/matthias-k/DeepGaze/releases/download/v1.0.0"
_DEFAULTS = SaliencySettings()


class SaliencyModel:
    """A saliency model. Call it on a list of (H, W, 3) uint8 RGB images for a list of float32 maps (H, W).

    A map is the natural logarithm of the probability of a fixation at each pixel, so its exponential sums to 1.
    Images of one shape go through the network in batches, and a batch that does not fit in memory is halved.

    Example:
        >>> (logp,) = SaliencyModel(SaliencySettings("spectral"))([np.zeros((96, 128, 3), np.uint8)])
        >>> logp.shape, round(float(np.exp(logp).sum()), 3)
        ((96, 128), 1.0)
    """

    def __init__(self, settings: SaliencySettings = _DEFAULTS, device: str = "cpu", batch_size: int = 4) -> None:
        if batch_size < 1:
            raise InputError(f"The batch size must be at least 1, not {batch_size}.")
        self.settings = with_files(settings)
        self.batch_size = batch_size
        self._template = read_template(self.settings.centerbias)
        self._network = _load_network(self.settings, device) if settings.is_deepgaze else None

    @property
    def runtime(self) -> str:
        """The library that does the arithmetic."""
        return self._network.runtime if self._network else "numpy"

    def __call__(
        self, images: Sequence[NDArray[np.uint8]], shapes: Sequence[tuple[int, int]] | None = None
    ) -> list[NDArray[np.float32]]:
        """The map of each image. `shapes` are the maps' (rows, columns), by default those of the images."""
        for image in images:
            # Floats in 0..1 would look almost black to DeepGaze, and raise nothing.
            if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)):
                found = f"{image.dtype} of shape {image.shape}" if hasattr(image, "dtype") else type(image).__name__
                raise InputError(f"Saliency takes a list of uint8 arrays of shape (H, W, 3) in 0..255, not {found}.")
        shapes = shapes or [image.shape[:2] for image in images]
        if self._network is None:
            coarse = [spectral_log_density(image) for image in images]
            return [
                resize(logp + centerbias(self._template, logp.shape), shape)
                for logp, shape in zip(coarse, shapes, strict=True)
            ]
        groups = defaultdict(list)
        for position, image in enumerate(images):
            groups[self.settings.working_shape(*image.shape[:2])].append(position)
        maps = {}
        for working_shape, waiting in groups.items():
            while waiting:
                batch = self._largest_batch([images[position] for position in waiting], working_shape)
                for position, logp in zip(waiting, batch, strict=False):
                    maps[position] = resize(logp, shapes[position])
                waiting = waiting[len(batch) :]
        return [maps[position] for position in range(len(images))]

    def _largest_batch(self, images: list[NDArray[np.uint8]], shape: tuple[int, int]) -> NDArray[np.float32]:
        """The maps of as many of the first images as fit."""
        while True:
            batch = images[: self.batch_size]
            try:
                return self._run(batch, shape)
            except Exception as error:
                if not says_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    image = f"One image of {shape[0]} x {shape[1]}"
                    raise InputError(f"{image} does not fit in memory. Lower `workers=` or `work_size=`.") from error
            self.batch_size = len(batch) // 2
            logger.warning("A batch of %d does not fit in memory; going on with %d.", len(batch), self.batch_size)

    def _run(self, images: list[NDArray[np.uint8]], shape: tuple[int, int]) -> NDArray[np.float32]:
        import torch

        assert self._network is not None
        enlarged = [Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR) for image in images]
        pixels = torch.from_numpy(np.stack([np.asarray(image) for image in enlarged])).permute(0, 3, 1, 2)
        bias = torch.from_numpy(centerbias(self._template, shape))
        logp = self._network(pixels / 255 if self.settings.as_published else pixels, bias).cpu().numpy()
        if not np.isfinite(logp).all():
            raise InputError(
                f"DeepGaze overflowed in {self.settings.precision}. Use `precision='float32'`, and check that "
                f"{self.settings.weights} is the official checkpoint."
            )
        return logp


def _load_network(settings: SaliencySettings, device: str) -> Any:
    """The imports are late, because the spectral model needs no PyTorch."""
    from iebench.models.saliency.deepgaze.checkpoint import read_weights
    from iebench.models.saliency.deepgaze.network import DeepGaze
    from iebench.models.saliency.deepgaze.runtimes import release_memory
    from iebench.models.saliency.deepgaze.upstream import UpstreamDeepGaze

    weights = Path(str(settings.weights))
    if settings.model == "deepgaze2e-upstream":
        return UpstreamDeepGaze(read_weights(weights), device)
    network = DeepGaze(read_weights(weights), device, settings.precision)
    release_memory()
    return network


def with_files(settings: SaliencySettings, progress: Progress = no_progress) -> SaliencySettings:
    """The settings with absolute paths for both files. Default files are downloaded. `progress` counts bytes."""
    weights, centerbias = settings.weights, settings.centerbias
    if settings.is_deepgaze:
        weights = Path(weights or _fetch("deepgaze2e.pth", "`weights=FILE`", progress)).absolute()
        centerbias = centerbias or _fetch("centerbias_mit1003.npy", "`centerbias=FILE`", progress)
    centerbias = Path(centerbias).absolute() if centerbias and centerbias != UNIFORM else UNIFORM
    return replace(settings, weights=weights, centerbias=centerbias)


def checked_files(settings: SaliencySettings, progress: Progress = no_progress) -> SaliencySettings:
    """`with_files`, which also reads each file, so that a bad one is refused before any work or download."""
    if settings.model == "deepgaze2e-upstream":
        from iebench.models.saliency.deepgaze.upstream import find_upstream

        find_upstream()
    _read_once(settings.centerbias, settings.weights)
    complete = with_files(settings, progress)
    _read_once(complete.centerbias, None if settings.weights else complete.weights)
    return complete


def _read_once(centerbias: Path | str | None, weights: Path | str | None) -> None:
    read_template(centerbias)
    if weights:
        from iebench.models.saliency.deepgaze.checkpoint import read_weights
        from iebench.models.saliency.deepgaze.runtimes import release_memory

        read_weights(Path(weights))
        release_memory()


def _fetch(name: str, argument: str, progress: Progress) -> Path:
    try:
        return download(f"{RELEASE_URL}/{name}", cache_folder() / "deepgaze" / name, progress=progress)
    except DownloadError as error:
        raise DownloadError(
            f"{error} You can also pass {argument}, or `model='spectral'` for a classical model that needs no files."
        ) from error
