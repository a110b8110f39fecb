"""One evaluation's encoder, data and protocol, and the features that its tasks share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch

from iebench.benchmark.actions import Action
from iebench.benchmark.description import Description
from iebench.benchmark.encoders.encoder import Encoder
from iebench.benchmark.loaders.augmentations import AugmentationPolicy
from iebench.benchmark.loaders.saccades import SaccadePolicy
from iebench.benchmark.protocols.data.crops import ObjectCrops
from iebench.benchmark.protocols.data.leakage import Seen
from iebench.benchmark.protocols.data.observations import AugmentedViews, Glimpses, Observations
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.data.subsets import Subset
from iebench.benchmark.protocols.data.transfer_sets import LabelledImages
from iebench.benchmark.protocols.features import drawn_views
from iebench.benchmark.protocols.features.extraction import Draws, Extractor
from iebench.benchmark.protocols.features.patches import Kept, PatchFeatures
from iebench.benchmark.protocols.probes.early_stopping import StandardProbes
from iebench.benchmark.protocols.probes.ridge import RidgeProbes
from iebench.benchmark.protocols.probes.targets import Target
from iebench.benchmark.protocols.probes.trained import Probes, TrainedProbes
from iebench.benchmark.protocols.settings import Protocol
from iebench.benchmark.published import IMAGE_SETS
from iebench.benchmark.shards.location import DatasetPath
from iebench.benchmark.views.stored import StoredViews

_T = TypeVar("_T")
_DEFAULT_OBSERVATIONS = 5


@dataclass(kw_only=True)
class Context:
    """What every task is given: the encoder, the protocol, the seed, and the data of transfer and detection."""

    extractor: Extractor
    protocol: Protocol
    seed: int
    transfer: Mapping[str, tuple[LabelledImages, LabelledImages]] = field(default_factory=dict)
    detection: DatasetPath | StoredViews | None = None
    _kept: dict[Any, Any] = field(default_factory=dict)

    @property
    def encoder(self) -> Encoder:
        return self.extractor.encoder

    @property
    def device(self) -> torch.device:
        return self.extractor.device

    @property
    def full_size(self) -> int:
        """The number of training objects from which data counts as being of the published size."""
        return self.protocol.full_size()

    def once(self, key: object, compute: Callable[[], _T]) -> _T:
        """What `compute` gives, shared between tasks."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def probes(self, label: str) -> Probes:
        if self.protocol.closed_form:
            return RidgeProbes(self.seed)
        stage = partial(self.extractor.stages, f"Probing {label}", "epochs")
        return StandardProbes(TrainedProbes(self.protocol, self.seed, self.device, stage), self.full_size)


@dataclass(kw_only=True)
class Evaluation(Context):
    """The context of the tasks that score a dataset: its fitted and scored splits, and their features."""

    whole: tuple[Selection, Selection]
    seen: Seen
    keeps_seen: bool = False
    """Whether the objects that occur in training are scored all the same."""
    subset: Subset = Subset()
    _wider: "Evaluation | None" = None

    def __post_init__(self) -> None:
        fitted, scored = self.whole
        scored = scored if self.keeps_seen else scored.without(self.seen.by_either)
        self.subset.require_classes(scored, fitted.source)
        self.splits = self.subset.labelled(fitted, self.seed), scored
        self._budgets = self.protocol.train_images, self.protocol.test_images
        self.train, self.test = (
            split.thinned(images, self.seed) for split, images in zip(self.splits, self._budgets, strict=True)
        )

    @cached_property
    def unseen(self) -> "Evaluation":
        """The same without the objects that occur in training."""
        return replace(self, keeps_seen=False, _kept={}, _wider=self)

    @property
    def description(self) -> Description:
        """Of the dataset that the probes are fitted on."""
        return self.train.description

    @property
    def action(self) -> Action:
        return self.encoder.action_on(self.description.schema)

    def actions_between(self, first: np.ndarray, second: np.ndarray, data: Observations) -> torch.Tensor:
        """What the encoder is told, from the factors of some of `data`."""
        return self.encoder.actions(self.action, first, second, data.schema)

    @property
    def stored_side(self) -> int:
        return self.whole[0].stored_side

    @property
    def side(self) -> int:
        return self.encoder.known_preprocessing().size or self.stored_side

    @property
    def input_side(self) -> int:
        """Of one observation: a whole image, or a patch."""
        return self.policy.patch_side(self.side) if self.sees_patches else self.side

    @property
    def sees_patches(self) -> bool:
        return self.encoder.saccades is not None

    @property
    def policy(self) -> SaccadePolicy:
        return self.encoder.saccades or SaccadePolicy()

    @property
    def augmentations(self) -> AugmentationPolicy:
        usual = IMAGE_SETS[self.train.description.image_set]
        return self.encoder.augmentations or AugmentationPolicy(usual.blur_kernel)

    @property
    def observations(self) -> int:
        return int(self.encoder.observations or _DEFAULT_OBSERVATIONS)

    @property
    def has_views(self) -> bool:
        """Whether the encoder is shown several posed views of each object."""
        return not self.sees_patches and all(split.description.has_latents for split in self.splits)

    @property
    def full_size(self) -> int:
        train = self.splits[0]
        return self.protocol.full_size(len(train) / len(train.objects) if train.description.has_latents else None)

    def unambiguous(self, target: Target) -> Target:
        """Outside the published range a quaternion's sign jumps, so a rotation is probed and scored as a matrix."""
        if target.change.is_rotation and not all(
            each.schema.has_published_rotations(each.latents) for each in self.whole
        ):
            return target.as_matrix
        return target

    def whole_images(self, selection: Selection, method: str = "forward") -> Observations:
        return self.once((selection, method), lambda: selection.observed(self._features(selection, method)))

    def _features(self, selection: Selection, method: str) -> np.ndarray:
        if (wider := self._wider) and selection is self.test and np.isin(selection.rows, wider.test.rows).all():
            return wider.whole_images(wider.test, method).features[np.searchsorted(wider.test.rows, selection.rows)]
        label = f"{'Encoding' if method == 'forward' else 'Embedding'} {selection.split}"
        return self.extractor.extract(label, selection, self.side, method)["features"]

    @cached_property
    def crops(self) -> tuple[ObjectCrops, ObjectCrops]:
        """The fitted and the scored views of the dense tasks. A probe learns more from objects than from views."""
        dense = self.protocol.dense
        views = max(dense.train_images // len(self.train.objects), 1)
        train = self.train.subset(dense.train_images, views, self.seed)
        test = self.test.thinned(dense.test_images, self.seed)
        return ObjectCrops(train, dense.resolution, dense.crop), ObjectCrops(test, dense.resolution, dense.crop)

    def among_scored(self, crops: ObjectCrops, positions: np.ndarray) -> np.ndarray:
        """Where these of the scored crops lie in `test`."""
        return np.searchsorted(self.test.rows, crops.views.rows[positions])

    def patch_features(self, images: Selection | ObjectCrops, stages: Kept = "last grid") -> PatchFeatures:
        label = f"Encoding feature maps of {images.split}"
        return self.once((images, stages), partial(PatchFeatures, self.extractor, images, self.side, label, stages))

    def views(self) -> tuple[Observations, Observations]:
        return self.whole_images(self.train), self.whole_images(self.test)

    def singles(self) -> tuple[Observations, Observations]:
        """One observation a row: a whole image, or for a saccade encoder the first patch of a sequence."""
        if not self.sees_patches:
            return self.views()
        train, test = self.glimpses()
        return train.first_patches(), test.first_patches()

    def single_selections(self) -> list[Selection]:
        """The objects of `singles`."""
        return self._affordable(self._patches_kept)[0] if self.sees_patches else [self.train, self.test]

    def sequences(self, length: int) -> tuple[Observations, Observations]:
        """Observations of the kind that the encoder's actions describe, from which `length` can be drawn."""
        if self.sees_patches:
            return self.glimpses(length)
        return self.views() if self.has_views and self.action.mode != "augmentations" else self.augmented(length)

    def glimpses(self, length: int | None = None) -> tuple[Glimpses, Glimpses]:
        """Fixations are drawn as in pre-training, `length` + 1 at a time; the last one is not encoded."""
        drawn = length or self.observations
        kept = self._patches_kept if drawn == self.observations else max(drawn, 2)
        selections, sequences = self._affordable(kept)
        # An encoder of whole images gets patches of the stored image, at the size that it expects.
        side = self.side if self.sees_patches else self.stored_side
        resize = None if self.sees_patches else self.encoder.known_preprocessing().size
        draws = partial(drawn_views.saccades, self.policy, sequences, drawn, kept, resize)
        return self._drawn("patches", selections, side, draws, partial(Glimpses, length=kept))

    def augmented(self, length: int = 1) -> tuple[AugmentedViews, AugmentedViews]:
        wanted = max(length, self.observations if self.encoder.offers("aggregate") else 1)
        selections, targets = self._affordable(2, wanted - 1)
        contexts = max(targets, wanted)
        draws = partial(drawn_views.augmentations, contexts, targets, self.side, self.augmentations.blur_kernel)
        observed = partial(AugmentedViews, contexts=contexts)
        return self._drawn("augmented views", selections, self.stored_side, draws, observed)

    @property
    def _patches_kept(self) -> int:
        return max(2, self.observations if self.encoder.offers("aggregate") else 0)

    def _affordable(self, each_draw: int, besides: int = 0) -> tuple[list[Selection], int]:
        """One image of each object, and how many draws of `each_draw` views the protocol's budget allows for it."""
        draws, budget = self.protocol.draws, self._budgets[0]
        if budget:
            draws = int(np.clip((budget // len(self.splits[0].objects) - besides) // each_draw, 1, draws))
        selections = []
        for split, images in zip(self.splits, self._budgets, strict=True):
            objects = (images or 0) // (draws * each_draw + besides) or len(split.objects)
            selections.append(self.once((split, objects), partial(split.subset, objects, 1, self.seed)))
        return selections, draws

    def _drawn(
        self, what: str, selections: list[Selection], side: int, draws: partial[Draws], observed: Callable[..., _T]
    ) -> tuple[_T, _T]:
        found = []
        for role, selection in enumerate(selections):
            plan = draws(seed=2 * self.seed + role)
            label = f"Encoding {what} of {selection.split}"
            extract = partial(self.extractor.extract, label, selection, side, draws=plan)
            arrays = self.once((selection, str(plan.identity), plan.count), extract)
            fields = arrays["features"], arrays["factors"], selection.starts * plan.count, selection.labels
            found.append(observed(*fields, numbers=selection.objects))
        return found[0], found[1]
