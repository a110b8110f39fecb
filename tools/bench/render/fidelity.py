"""Render a folder of reference views into a dataset, and compare what is read back."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.builder import Execution, build
from iebench.benchmark.errors import InputError
from iebench.benchmark.latent_table import read_latents_csv
from iebench.benchmark.latents import LatentSampler
from iebench.render.engines import Frame
from iebench.render.producer import RenderSettings, plan_render
from iebench.render.sources import MeshSource
from iebench.tools.bench.engines.references import Reference, read_references


def measure_fidelity(source: MeshSource, folder: Path, size: int) -> dict[str, Any]:
    """Views whose model the source lacks, such as those of an empty floor, are counted and left out."""
    table, listed = read_latents_csv(folder / "latents.csv"), {item[:2] for item in source.objects()}
    known = {name: views for name, views in table.items() if name in listed}
    if not known:
        raise InputError(f"The models include none of those in {folder}, such as {'/'.join(min(table))}.")
    references = read_references(folder)
    wanted = {_identity(view): view.read() for view in references if view[:2] in known}
    for frame in wanted.values():
        if frame.mask is None or frame.pixels.shape[:2] != (size, size) or frame.mask.shape != (size, size):
            raise InputError(f"Each picture in {folder} needs a ..._mask.png, and both must be {size} px (see --size).")
    plan, producer = plan_render(
        source, RenderSettings(size=size, image_format="png", masks=True), LatentSampler(), known
    )
    with tempfile.TemporaryDirectory(prefix="iebench-bench-") as scratch:
        build(plan, producer, Path(scratch, "dataset"), Execution(workers=1, strict=True))
        drawn = read_references(Path(scratch, "dataset"))
        scores = np.array([_scores(view.read(), wanted[_identity(view)]) for view in drawn])
    if np.isnan(scores[:, 1]).all():
        raise InputError(f"No mask in {folder} shows an object. Give references that do.")
    names = ("whole_psnr", "object_psnr", "iou")
    return {
        "views": len(scores),
        "views_without_a_model": len(references) - len(scores),
        **dict(zip(names, np.nanmean(scores, axis=0).tolist(), strict=True)),
        "worst": dict(zip(names, np.nanmin(scores, axis=0).tolist(), strict=True)),
    }


def _identity(view: Reference) -> tuple[str, str, bytes]:
    return view.synset, view.model, view.latents.tobytes()


def _psnr(errors: NDArray[np.float64]) -> float:
    """Capped at 100 dB, so that equal pictures have a finite score."""
    return -10 * np.log10(max(float(np.mean((errors / 255) ** 2)), 1e-10)) if errors.size else np.nan


def _scores(ours: Frame, theirs: Frame) -> tuple[float, float, float]:
    assert ours.mask is not None and theirs.mask is not None
    errors = np.subtract(ours.pixels, theirs.pixels, dtype=np.float64)
    drawn, wanted = ours.mask > 127, theirs.mask > 127
    either = (drawn | wanted).sum()
    return _psnr(errors), _psnr(errors[wanted]), (drawn & wanted).sum() / either if either else np.nan
