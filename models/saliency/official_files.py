"""DeepGaze's checkpoint and centre bias. They carry no licence, so each user fetches their own."""

from dataclasses import replace
from pathlib import Path

from iebench.benchmark.download import DownloadError, download
from iebench.benchmark.files import cache_folder
from iebench.benchmark.progress import Progress, no_progress
from iebench.models.saliency.settings import UNIFORM, SaliencySettings

RELEASE_URL = "https://github.com/matthias-k/DeepGaze/releases/download/v1.0.0"


def with_files(settings: SaliencySettings, progress: Progress = no_progress) -> SaliencySettings:
    """The settings with every default file fetched, and every file named in full. `progress` counts bytes."""
    weights, centerbias = settings.weights, settings.centerbias
    if settings.is_deepgaze:
        weights = Path(weights or _fetch("deepgaze2e.pth", "--weights FILE", progress)).absolute()
        centerbias = centerbias or _fetch("centerbias_mit1003.npy", "--centerbias FILE|uniform", progress)
    centerbias = Path(centerbias).absolute() if centerbias and centerbias != UNIFORM else UNIFORM
    return replace(settings, weights=weights, centerbias=centerbias)


def _fetch(name: str, flag: str, progress: Progress) -> Path:
    try:
        return download(f"{RELEASE_URL}/{name}", cache_folder() / "deepgaze" / name, progress=progress)
    except DownloadError as error:
        raise DownloadError(
            f"{error} You can also pass {flag}, or --model spectral for a classical model that needs no files."
        ) from error
