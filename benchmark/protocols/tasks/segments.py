"""The tasks `segmentation` and `discovery`: the whole frame's segments from patch features, with labels or not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from iebench.benchmark.io.images import instance_colours
from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.segments import UNLABELLED, classes_of, instances_of
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.features.patches import PatchFeatures
from iebench.benchmark.protocols.features.prefetch import in_batches
from iebench.benchmark.protocols.metrics import segments
from iebench.benchmark.protocols.metrics.scores import Outcome, percent_score
from iebench.benchmark.protocols.probes.pixel_classifier import PixelClassifier
from iebench.benchmark.protocols.results import pictures

_BATCH = 16
_K_MEANS_STEPS = 25
_CONTROL_IMAGES = 1000
_CONTROL_BLUR = 1 / 16  # of the side
_DISCOVERY = {"fg_ari": segments.foreground_ari, "mbo": segments.mean_best_overlap}


def segmentation(evaluation: Evaluation) -> Outcome:
    (train, test), side = evaluation.crops, evaluation.protocol.dense.resolution
    names = list(dict.fromkeys([*train.views.description.classes, *test.views.description.classes]))
    fitted, scored = (evaluation.patch_features(each.views) for each in (train, test))
    probe = PixelClassifier(fitted.shapes[-1][0], len(train), evaluation.seed)
    counts = np.zeros((len(names) + 1, side, side))
    for position, features in _maps(fitted):
        truth = classes_of(train.views, position, side, names)
        probe.add(features, truth)
        counts += truth == np.arange(len(counts))[:, None, None]
    probe.fit(len(counts))
    control = gaussian_filter(counts, _CONTROL_BLUR * side, axes=(1, 2)).argmax(axis=0)

    areas, sheet = [], pictures.Predictions(test.views.image, test.views.starts)
    for position, features in _maps(scored):
        truth, predicted = classes_of(test.views, position, side, names), _resized_best(probe(features), side)
        tables = (
            segments.overlaps(truth[truth != UNLABELLED], each[truth != UNLABELLED], len(counts))
            for each in (predicted, control)
        )
        areas.append(list(map(segments.class_areas, tables)))
        sheet.add(position, map(instance_colours, [truth, predicted, control]))
    score, constant = (segments.mean_iou(each, test.owners) for each in np.swapaxes(areas, 0, 1))
    details = {"maps": scored.shapes, "train_images": len(train), "test_images": len(test)}
    return Outcome(
        {"miou": replace(score, constant=constant.value)}, details, scored.notes, {pictures.SEGMENTED: sheet.png()}
    )


def discovery(evaluation: Evaluation) -> Outcome:
    """Every image gets as many segments as the fullest scene needs, so its own number of objects is not given away."""
    (train, test), side = evaluation.crops, evaluation.protocol.dense.resolution
    count, scored = 1 + max(test.views.description.objects_per_scene or [1]), evaluation.patch_features(test.views)
    controls = _fixed_segments(train.views, side, count)
    sheet = pictures.Predictions(test.views.image, test.views.starts)
    views, values = [], []
    for position, features in _maps(scored):
        if (truth := instances_of(test.views, position, side)).any():
            predicted = _clustered(functional.normalize(features, dim=0), count, side)
            tables = [segments.overlaps(truth, each, count) for each in (predicted, *controls)]
            views.append(position)
            values.append([[100 * metric(table) for table in tables] for metric in _DISCOVERY.values()])
            sheet.add(position, map(instance_colours, [truth, predicted + 1, controls[-1]]))
    outcome = Outcome(details={"maps": scored.shapes, "segments": count, "test_images": len(views)}, notes=scored.notes)
    if hidden := len(test) - len(views):
        outcome.notes.append(f"discovery: views that show no object are left out: {hidden:,}.")
    if views:
        for name, by_view in zip(_DISCOVERY, np.swapaxes(values, 0, 1), strict=True):
            score = percent_score(by_view[:, 0], test.owners[views]).at(evaluation.among_scored(test, np.array(views)))
            outcome.scores[name] = replace(score, constant=float(by_view[:, 1:].mean(axis=0).max()))
        outcome.files[pictures.DISCOVERED] = sheet.png()
    return outcome


def _maps(features: PatchFeatures) -> Iterator[tuple[int, Tensor]]:
    """Each image's position, and its map (D, H, W)."""
    batches = in_batches(np.arange(len(features.images)), _BATCH)
    for positions, maps in zip(batches, features.batches(batches), strict=True):
        yield from zip(positions.tolist(), maps[-1].cpu(), strict=True)


def _resized_best(scores: Tensor, side: int) -> Integers:
    """From (segments, H, W) to the best segment of each pixel."""
    return functional.interpolate(scores[None], (side, side), mode="bilinear")[0].argmax(dim=0).numpy()


def _clustered(features: Tensor, count: int, side: int) -> Integers:
    points = features.flatten(1).T.double()
    distances = torch.cdist(_k_means(points, count), points)
    return _resized_best(-distances.square().view(count, *features.shape[1:]), side)


def _k_means(points: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """The centres (count, D). They start far apart, so that small objects on a wide floor get their own."""
    weights = torch.ones(len(points), dtype=points.dtype) if weights is None else weights
    centres = points[torch.cdist(points.mean(dim=0, keepdim=True), points).argmin()][None]
    while len(centres) < count:
        centres = torch.cat([centres, points[torch.cdist(centres, points).amin(dim=0).argmax()][None]])
    for _ in range(_K_MEANS_STEPS):
        members = (torch.cdist(centres, points).argmin(dim=0) == torch.arange(count)[:, None]) * weights
        sizes = members.sum(dim=1, keepdim=True)
        previous, centres = centres, torch.where(sizes > 0, members @ points / sizes, centres)
        if torch.equal(previous, centres):
            break
    return centres


def _fixed_segments(train: Selection, side: int, count: int) -> list[Integers]:
    """Two controls, which cluster the places where objects often are in training. The second has a background too."""
    shown = [instances_of(train, at, side) > 0 for at in range(0, len(train), 1 + len(train) // _CONTROL_IMAGES)]
    often = torch.from_numpy(gaussian_filter(np.mean(shown, axis=0), _CONTROL_BLUR * side).ravel())
    places, controls = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float64)] * 2), []
    usual = often >= often.max() / 4
    for cells in (count, count - 1):
        nearest = torch.cdist(_k_means(places[usual], cells, often[usual]), places).argmin(dim=0)
        controls.append(nearest if cells == count else (nearest + 1) * usual)
    return [each.view(side, side).numpy() for each in controls]
