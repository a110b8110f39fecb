"""Transfer to detection: a Faster R-CNN head on the frozen encoder's stages, beside the same with random weights."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from iebench.benchmark.devices import seeded
from iebench.benchmark.encoders.encoder import Encoder
from iebench.benchmark.errors import IebenchError, InputError
from iebench.benchmark.protocols.context import Context
from iebench.benchmark.protocols.data.boxes import Annotated, BoxData, read_boxes
from iebench.benchmark.protocols.features.extraction import Extractor
from iebench.benchmark.protocols.features.prefetch import ahead, pinned, sent
from iebench.benchmark.protocols.metrics.average_precision import Boxes, average_precision
from iebench.benchmark.protocols.metrics.knn import some_queries
from iebench.benchmark.protocols.metrics.scores import Outcome
from iebench.benchmark.protocols.settings import Detector
from iebench.benchmark.protocols.tasks.transfer import with_random_weights
from iebench.benchmark.shards.decoding import fit, typical_side

_Examples = Sequence[Callable[[], Annotated]]
_Batch = Sequence[tuple[int, bool]]
"""Each example's position, and whether it is flipped."""
_POOLED_SIDE = 7
_BATCHES_AHEAD = 2


class _Pyramid(nn.Module):
    """Holds the encoder only through a function, so that it is neither trained nor put in training mode."""

    def __init__(self, encoder: Encoder, example: Tensor, channels: int) -> None:
        super().__init__()
        self.stages, self.out_channels = encoder.feature_maps, channels
        with torch.no_grad():
            self.widths = [stage.shape[1] for stage in self.stages(example)]
        self.pyramid = FeaturePyramidNetwork(self.widths, channels, LastLevelMaxPool())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            stages = self.stages(images)
        if not all(stage.isfinite().all() for stage in stages):
            raise InputError("The encoder's feature maps are non-finite (NaN or infinity). Use an earlier checkpoint.")
        return self.pyramid({str(level): stage for level, stage in enumerate(stages)})


def _detector(encoder: Encoder, side: int, classes: int, settings: Detector, device: torch.device) -> FasterRCNN:
    backbone = _Pyramid(encoder, torch.zeros(1, 3, side, side, device=device), settings.channels)
    levels, preprocessing = len(backbone.widths), encoder.known_preprocessing()
    return FasterRCNN(
        backbone,
        min_size=side,
        max_size=2 * side,
        image_mean=preprocessing.mean,
        image_std=preprocessing.std,
        rpn_anchor_generator=AnchorGenerator([(16 << n,) for n in range(levels + 1)], [(0.5, 1, 2)] * (levels + 1)),
        rpn_pre_nms_top_n_train=settings.proposals,
        rpn_post_nms_top_n_train=settings.proposals,
        rpn_pre_nms_top_n_test=settings.proposals // 2,
        rpn_post_nms_top_n_test=settings.proposals // 2,
        box_roi_pool=MultiScaleRoIAlign([str(level) for level in range(levels)], _POOLED_SIDE, sampling_ratio=2),
        box_head=TwoMLPHead(settings.channels * _POOLED_SIDE**2, settings.hidden),
        box_predictor=FastRCNNPredictor(settings.hidden, classes + 1),
        box_batch_size_per_image=settings.regions,
    ).to(device)


def _tensors(example: Annotated, bgr: bool, flip: bool, crowds: bool) -> dict[str, Tensor]:
    pixels, boxes = example.pixels[..., ::-1] if bgr else example.pixels, example.boxes
    if flip:
        width = pixels.shape[1]
        pixels = pixels[:, ::-1]
        boxes = np.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1)
    kept = ~example.crowd | crowds
    arrays: dict[str, np.ndarray] = {
        "pixels": pixels,
        "boxes": boxes[kept],
        "labels": example.labels[kept],
        "iscrowd": example.crowd[kept].astype(np.int64),
    }
    return {name: torch.from_numpy(values.copy()) for name, values in arrays.items()}


def _loaded(
    examples: _Examples, batches: Iterable[_Batch], bgr: bool, crowds: bool, device: torch.device
) -> Iterator[tuple[list[Tensor], list[dict[str, Tensor]]]]:
    """Each batch's images and targets on the device. Later ones are decoded meanwhile."""

    def prepare(batch: _Batch) -> list[dict[str, Tensor]]:
        found = (_tensors(examples[at](), bgr, flip, crowds) for at, flip in batch)
        return [{name: pinned(values, device) for name, values in each.items()} for each in found]

    for prepared in ahead(prepare, batches, _BATCHES_AHEAD):
        targets = [{name: sent(values, device) for name, values in each.items()} for each in prepared]
        yield [target.pop("pixels").permute(2, 0, 1) / 255 for target in targets], targets


def _train(
    model: FasterRCNN, examples: _Examples, bgr: bool, settings: Detector, extractor: Extractor, seed: int
) -> int:
    random, per_epoch = np.random.default_rng(seed), math.ceil(len(examples) / settings.batch_size)
    epochs = max(settings.epochs, math.ceil(settings.min_steps / per_epoch))
    steps = epochs * per_epoch
    optimiser = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [steps * 16 // 24, steps * 22 // 24])
    batches = (batch for _ in range(epochs) for batch in np.array_split(random.permutation(len(examples)), per_epoch))
    flipped = ([(at, random.random() < 0.5) for at in batch] for batch in batches)
    with extractor.stages("Training a detector", "steps") as progress, torch.enable_grad():
        for done, (images, targets) in enumerate(_loaded(examples, flipped, bgr, False, extractor.device), start=1):
            loss = torch.stack(list(model(images, targets).values())).sum()
            if not loss.isfinite():
                raise IebenchError("The detector diverged: the encoder's feature maps are too large. Scale them down.")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            progress(done, steps)
    return epochs


@torch.no_grad()
def _detect(model: FasterRCNN, examples: _Examples, bgr: bool, device: torch.device) -> tuple[list[Boxes], list[Boxes]]:
    """The found and the true boxes of each image."""
    found: list[Boxes] = []
    true: list[Boxes] = []
    places = [(at, False) for at in range(len(examples))]
    batches = (places[start : start + 16] for start in range(0, len(places), 16))
    for images, targets in _loaded(examples, batches, bgr, True, device):
        for kept, batch in [(found, model(images)), (true, targets)]:
            kept += [{name: values.cpu() for name, values in each.items()} for each in batch]
    return found, true


def _boxes(context: Context) -> BoxData:
    assert context.detection is not None
    return context.once("boxes", partial(read_boxes, context.detection, context.encoder.lineage))


def _side(context: Context) -> int:
    return context.encoder.known_preprocessing().size or typical_side(_boxes(context).train, lambda each: each().pixels)


def check(context: Context) -> None:
    """Bad data, and an encoder without stages, are refused before any task runs."""
    examples, side = _boxes(context).train[:4], _side(context)
    pixels = np.stack([np.asarray(fit(Image.fromarray(each().pixels), (side, side))) for each in examples])
    # The detector calls the stages itself, so they are put through the encoder's check here.
    maps = context.extractor.feature_maps(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    if len(maps) > 1 and maps[0].shape[2:] == maps[-1].shape[2:]:
        raise InputError("Detection needs stages of falling resolution. Use a ResNet, or declare such `feature_maps`.")


def detection(context: Context) -> Outcome:
    data, extractor, protocol, seed = _boxes(context), context.extractor, context.protocol, context.seed
    fitted = some_queries(len(data.train), protocol.train_images or len(data.train), seed)
    scored = some_queries(len(data.test), protocol.test_images or len(data.test), seed)
    train, test = [data.train[at] for at in fitted], [data.test[at] for at in scored]
    side, device = _side(context), context.device
    bgr = context.encoder.known_preprocessing().channel_order == "bgr"
    outcome = Outcome(details={"train": len(train), "test": len(test), "size": side, **asdict(protocol.detector)})
    outcome.details |= {"fingerprint": data.fingerprint, "seen": data.seen.describe()}
    outcome.notes += data.notes
    for suffix, encoder in [("", extractor.encoder), ("_random", with_random_weights(extractor.encoder, seed))]:
        with seeded(seed, device):
            model = _detector(encoder.to(device), side, data.classes, protocol.detector, device)
            outcome.details["epochs"] = _train(model.train(), train, bgr, protocol.detector, extractor, seed)
        found = average_precision(*_detect(model.eval(), test, bgr, device), data.owners[scored])
        if not found:
            raise InputError("The scored images have no boxes, so there is no average precision. Add annotations.")
        outcome.scores |= {f"detection_{name}{suffix}": score for name, score in found.items()}
    return outcome
