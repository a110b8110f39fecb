"""The tasks `depth` and `normals`: a probe predicts the object's surface from the patch features of one view."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from matplotlib import colormaps
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from iebench.benchmark.devices import seeded
from iebench.benchmark.errors import IebenchError
from iebench.benchmark.poses import Array, Integers
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.crops import ObjectCrops
from iebench.benchmark.protocols.features.patches import PatchFeatures
from iebench.benchmark.protocols.features.prefetch import ahead, in_batches
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.metrics.scores import Outcome, Score, mean_score, percent_score
from iebench.benchmark.protocols.metrics.surfaces import NEAREST, depth_scores, normal_scores, relative_depth
from iebench.benchmark.protocols.probes import dpt
from iebench.benchmark.protocols.probes.pixel_ridge import PixelRidge
from iebench.benchmark.protocols.results import pictures

_Probe = Callable[[list[Tensor]], Tensor]
_CONTROL_IMAGES = 2000
_CONTROL_BLUR = 1 / 16  # of the crop's side
_HELD_OUT_EVERY = 5


@dataclass(frozen=True)
class Surface:
    """A quantity that is predicted at each pixel. Functions of arrays take the object's pixels (P, C)."""

    member: str
    channels: int
    target: Callable[[Array], Array]
    """From the stored values."""
    limits: tuple[float, float]
    scores: Callable[[Array, Array], dict[str, float]]
    colours: Callable[[Array], Array]
    head_outputs: int
    from_head: Callable[[Tensor], Tensor]
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]


def _depth_colours(depth: Array) -> Array:
    return colormaps["viridis_r"](depth[:, 0])[:, :3]


def _normal_colours(normals: Array) -> Array:
    # Reversed, so that a face that looks at the camera has the usual light blue.
    return 0.5 + normals * [0.5, -0.5, -0.5] / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)


DEPTH = Surface(
    member="depth",
    channels=1,
    target=relative_depth,
    limits=(NEAREST, 1.0),
    scores=depth_scores,
    colours=_depth_colours,
    head_outputs=dpt.DEPTH_BINS,
    from_head=dpt.binned_depth,
    loss=dpt.depth_loss,
)
NORMALS = Surface(
    member="normals",
    channels=3,
    target=lambda normals: normals,
    limits=(-math.inf, math.inf),
    scores=normal_scores,
    colours=_normal_colours,
    head_outputs=4,
    from_head=lambda outputs: outputs[:, :3],
    loss=dpt.normal_loss,
)


def surface_task(surface: Surface, evaluation: Evaluation) -> Outcome:
    (train, test), closed_form = evaluation.crops, evaluation.protocol.closed_form
    fitted, scored = (
        evaluation.patch_features(crops, "last grid" if closed_form else "every grid") for crops in (train, test)
    )
    outcome, control = Outcome(details={"maps": scored.shapes}, notes=scored.notes), _control(surface, train)
    if closed_form:
        probe: _Probe = _fit_ridge(surface, evaluation, fitted, control, outcome)
    else:
        probe = _train_head(surface, evaluation, fitted)

    views, values, controls = [], [], []
    sheet = pictures.Predictions(test.image, test.views.starts)
    for position, predicted, truth, mask in _predictions(surface, evaluation, probe, scored):
        own, true, constant = (each[:, mask].T.double().numpy() for each in (predicted, truth, control))
        views.append(position)
        values.append(surface.scores(own, true))
        controls.append(surface.scores(constant, true))
        sheet.add(position, (_painted(surface.colours(each), mask.numpy()) for each in (true, own, constant)))

    for metric in values[0]:
        score = _mean_of(metric, values, test.owners[views]).at(evaluation.among_scored(test, np.array(views)))
        outcome.scores[metric] = replace(score, constant=_mean_of(metric, controls, test.owners[views]).value)
    outcome.details |= {"train_images": len(train), "test_images": len(views)}
    if hidden := len(test) - len(views):
        outcome.notes.append(f"{surface.member}: views that do not show their object are left out: {hidden:,}.")
    outcome.files[pictures.SURFACES[surface.member]] = sheet.png()
    return outcome


def _mean_of(name: str, by_view: Sequence[dict[str, float]], objects: Integers) -> Score:
    values, metric = np.array([each[name] for each in by_view]), metric_named(name)
    return percent_score(values, objects) if metric.unit == "%" else mean_score(values, objects, metric.top or 1.0)


def _truths(surface: Surface, crops: ObjectCrops, positions: Integers) -> tuple[Tensor, Tensor]:
    """The targets (B, C, R, R), which are 0 off the object, and the object's masks (B, R, R)."""
    masks = np.stack([crops.mask(position) for position in positions])
    truth = np.zeros((*masks.shape, surface.channels), np.float32)
    for values, mask, position in zip(truth, masks, positions, strict=True):
        if mask.any():
            values[mask] = surface.target(crops.member(position, surface.member)[mask].reshape(-1, surface.channels))
    return torch.from_numpy(truth).permute(0, 3, 1, 2), torch.from_numpy(masks)


def _examples(
    surface: Surface, crops: ObjectCrops, features: PatchFeatures, batches: Sequence[Integers]
) -> Iterator[tuple[Integers, list[Tensor], Tensor, Tensor]]:
    """Each batch's positions, feature maps, targets and masks."""
    truths = ahead(partial(_truths, surface, crops), batches, 2)
    for positions, maps, (truth, masks) in zip(batches, features.batches(batches), truths, strict=True):
        yield positions, maps, truth, masks


def _control(surface: Surface, crops: ObjectCrops) -> Tensor:
    """(C, R, R): the mean training target at each position. It is smoothed, or a few images would make it noisy."""
    sums, counts = np.zeros((surface.channels, *[crops.resolution] * 2)), np.zeros([crops.resolution] * 2)
    positions = np.arange(0, len(crops), math.ceil(len(crops) / _CONTROL_IMAGES))
    for truth, masks in ahead(partial(_truths, surface, crops), in_batches(positions, 16), 2):
        sums += truth.sum(dim=0).numpy()
        counts += masks.sum(dim=0).numpy()
    overall = sums.sum(axis=(1, 2), keepdims=True) / max(counts.sum(), 1)
    sums, counts = (gaussian_filter(each, _CONTROL_BLUR * crops.resolution, axes=(-2, -1)) for each in (sums, counts))
    # One imagined image of the overall mean fills the positions that no object reaches.
    return torch.from_numpy((sums + overall) / (counts + 1)).float()


def _fit_ridge(
    surface: Surface, evaluation: Evaluation, features: PatchFeatures, control: Tensor, outcome: Outcome
) -> _Probe:
    crops = evaluation.crops[0]
    probe = PixelRidge(features.shapes[-1][0], control, evaluation.seed)
    held_out = torch.from_numpy(np.isin(crops.owners, crops.views.objects[::_HELD_OUT_EVERY]))
    batches = in_batches(np.arange(len(crops)), evaluation.protocol.dense.batch_size)
    for positions, maps, truth, masks in _examples(surface, crops, features, batches):
        probe.add(maps[-1], truth, masks, held_out[positions])
    outcome.details["penalty"] = probe.solve()
    if outcome.details["penalty"] is None:
        outcome.notes.append(
            f"{surface.member}: the probe gains nothing on held-out objects, so the control is scored."
        )
    return probe


def _train_head(surface: Surface, evaluation: Evaluation, features: PatchFeatures) -> _Probe:
    crops, settings, device = evaluation.crops[0], evaluation.protocol.dense, evaluation.device
    with seeded(evaluation.seed):
        head = dpt.DptHead(features.shapes, settings.width, surface.head_outputs, settings.resolution).to(device)
    random = np.random.default_rng(evaluation.seed)
    epochs = (in_batches(random.permutation(len(crops)), settings.batch_size) for _ in range(settings.epochs))
    batches = [batch for epoch in epochs for batch in epoch]
    optimiser = torch.optim.AdamW(head.parameters(), settings.learning_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: dpt.rate_factor(step / len(batches)))
    with evaluation.extractor.stages(f"Probing {surface.member}", "steps") as progress, torch.enable_grad():
        for done, (_, maps, truth, masks) in enumerate(_examples(surface, crops, features, batches), start=1):
            loss = surface.loss(head(maps), truth.to(device), masks.to(device))
            if not loss.isfinite():
                raise IebenchError("The DPT head diverged: the encoder's feature maps are too large. Scale them down.")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            progress(done, len(batches))
    head.requires_grad_(False)
    return lambda maps: surface.from_head(head(maps)).cpu()


def _predictions(
    surface: Surface, evaluation: Evaluation, probe: _Probe, features: PatchFeatures
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """The position, prediction, target and mask of each scored view that shows its object."""
    crops = evaluation.crops[1]
    batches = in_batches(np.arange(len(crops)), evaluation.protocol.dense.batch_size)
    for positions, maps, truths, masks in _examples(surface, crops, features, batches):
        predictions = probe(maps).clamp(*surface.limits)
        for position, predicted, truth, mask in zip(positions.tolist(), predictions, truths, masks, strict=True):
            if mask.any():
                yield position, predicted, truth, mask


def _painted(colours: Array, mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    pixels = np.full((*mask.shape, 3), 255, np.uint8)
    pixels[mask] = 255 * colours.clip(0, 1)
    return pixels
