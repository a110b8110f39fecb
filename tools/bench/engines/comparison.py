"""Draws the reference's views again, an object at a time, and gathers what is compared."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark import poses
from iebench.benchmark.errors import InputError
from iebench.benchmark.images import encode_image
from iebench.benchmark.latents import LATENT_NAMES, TRANSLATION, LatentSampler
from iebench.benchmark.progress import Progress
from iebench.render.engines import Frame
from iebench.render.renderer import make_engine
from iebench.render.sources import DemoSource, MeshSource, SourceObject
from iebench.tools.bench.engines.references import Reference
from iebench.tools.bench.engines.statistics import Views, cosines, probes

_PROBE_SEED = 982_451_653  # not one that a reference is likely to have used


def compare(
    references: Sequence[Reference],
    every: int,
    source: MeshSource,
    engine_name: str,
    samples: int | None,
    encoder: str | None,
    degrees: float,
    probe_views: int,
    progress: Progress,
) -> dict[str, Any]:
    listed = {item[:2]: item for item in source.objects()}
    if isinstance(source, DemoSource):  # which can make any name
        listed = {view[:2]: SourceObject(*view[:2], source.classes.index(view.synset), None) for view in references}
    known = [view for view in references if view[:2] in listed]
    if not known:
        raise InputError(f"The source has none of the reference's objects, such as {'/'.join(references[0][:2])}.")
    chosen, size = known[::every], len(known[0].read().pixels)
    encode = _load_encoder(encoder, size) if encoder else None
    scores: list[tuple[float, float, float]] = []
    features: dict[str, list[NDArray]] = defaultdict(list)
    tested, fitted = Views(), Views()
    with closing(make_engine(engine_name, size, True, samples)) as engine:
        version = engine.start()
        for number, (name, group) in enumerate(groupby(chosen, lambda view: view[:2])):
            views, item = list(group), listed[name]
            engine.prepare(source.load(item))
            theirs, ours = [view.read() for view in views], [engine.render(view.latents) for view in views]
            scores += map(_pixel_scores, theirs, ours)
            if encode:
                others = LatentSampler(seed=_PROBE_SEED).sample(item.synset, item.model, probe_views)
                tested.add(number, item.label, [view.latents for view in views])
                fitted.add(number, item.label, others)
                for kind, images in {
                    "reference": [frame.pixels for frame in theirs],
                    "engine": [frame.pixels for frame in ours],
                    "turned": [engine.render(turned_in_place(view.latents, degrees)).pixels for view in views],
                    "fitted": [engine.render(latents).pixels for latents in others],
                }.items():
                    features[kind].append(encode(list(map(_as_stored, images))))
                features["lossless"].append(encode([frame.pixels for frame in theirs]))
            progress(len(scores), len(chosen))
    whole, on_object, iou = (column[~np.isnan(column)] for column in np.array(scores).T)
    result = {
        "engine": engine_name,
        "engine_version": version,
        "size": size,
        "views": len(chosen),
        "objects": number + 1,
        "views_without_a_model": len(references) - len(known),
        "pixels": {
            "whole_psnr": whole.mean(),
            "object_psnr": on_object.mean(),
            "iou": iou.mean() if iou.size else None,
        },
        "encoder": encoder,
    }
    if not encode:
        return result
    found = {kind: np.concatenate(parts).astype(np.float64) for kind, parts in features.items()}
    another_view = np.array([part[0] for part in features["fitted"]])[tested.objects]
    pairs = {
        "the_two_engines": (found["engine"], found["reference"]),
        "the_reference_as_png_and_jpeg": (found["lossless"], found["reference"]),
        "neighbouring_poses": (found["engine"], found["turned"]),
        "two_views_of_one_object": (found["engine"], another_view),
    }
    return result | {
        "degrees": degrees,
        "probe_views": len(found["fitted"]),
        "cosines": {name: cosines(*pair, centre=found["fitted"].mean(axis=0)) for name, pair in pairs.items()},
        "probes": probes(fitted, found["fitted"], tested, found["engine"], found["reference"]),
    }


def turned_in_place(latents: NDArray[np.float64], degrees: float) -> NDArray[np.float64]:
    """The object turned about the vertical through its centre, with all else held."""
    turned = latents.copy()
    turned[LATENT_NAMES.index("rot_z")] += np.radians(degrees)
    turned[TRANSLATION] = poses.rotation_matrix(turned).T @ poses.translation(latents, "base")
    return turned


def _as_stored(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Networks see a dataset's JPEG files, so features are taken from those."""
    return np.asarray(Image.open(io.BytesIO(encode_image(pixels, "jpg"))))


def _pixel_scores(theirs: Frame, ours: Frame) -> tuple[float, float, float]:
    """PSNR on the whole image and on the object, and the silhouettes' IoU; NaN for what cannot be measured."""
    assert ours.mask is not None
    drawn = ours.mask > 127
    wanted = drawn if theirs.mask is None else theirs.mask > 127
    errors = np.square(ours.pixels - theirs.pixels.astype(np.float64))

    def psnr(squares: NDArray[np.float64]) -> float:
        return (
            10 * np.log10(255**2 / max(squares.mean(), 255**2 * 1e-10)) if squares.size else np.nan
        )  # 100 dB if equal

    iou = (drawn & wanted).sum() / (drawn | wanted).sum() if theirs.mask is not None and wanted.any() else np.nan
    return psnr(errors), psnr(errors[wanted]), iou


def _load_encoder(source: str, size: int) -> Callable[[list[NDArray[np.uint8]]], NDArray[np.float32]]:
    import torch

    from iebench.benchmark.protocols.encoder import preprocessing_of
    from iebench.models.encoders import load_encoder

    network = load_encoder(source, size=size)

    @torch.no_grad()
    def encode(images: list[NDArray[np.uint8]]) -> NDArray[np.float32]:
        batches = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).split(32)
        return torch.cat([network(preprocessing_of(network).normalise(batch)) for batch in batches]).numpy()

    return encode
