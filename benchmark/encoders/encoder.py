"""The one class that evaluation scores, and that every loader of weights returns."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from iebench.benchmark.actions import Action
from iebench.benchmark.columns import LatentSchema
from iebench.benchmark.encoders.layers import feature_maps_of
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.encoders.preprocessing import Preprocessing, UnknownInput, UnknownInputError, preprocessing_of
from iebench.benchmark.errors import InputError
from iebench.benchmark.loaders.augmentations import AugmentationPolicy
from iebench.benchmark.loaders.saccades import SaccadePolicy
from iebench.benchmark.poses import Array

_NETWORK = "network."


@dataclass(frozen=True)
class Provenance:
    """A record of where an encoder comes from, which is copied into its results.

    `data` is the dataset that it was trained on, and `notes` are shown with its scores.
    Reports take runs with equal `settings` (plain JSON values, the seed left out) for seeds of one experiment.
    `arch`, `key`, `layer` and `pool` are what `load_encoder` was told to take from the weights.
    `device_hours` is the time of its training, summed over the ranks, for each kind of device.
    `images` counts the views that training read, with repeats. `given` names the settings that the user chose.

    Example:
        >>> encoder = torch.nn.Flatten()
        >>> encoder.provenance = Provenance(method="pixels", seed=0, notes=("Nothing was trained.",))
    """

    method: str | None = None
    recipe: str | None = None
    seed: int | None = None
    data: str | None = None
    source: str | None = None
    sha256: str | None = None
    notes: tuple[str, ...] = ()
    settings: Mapping[str, Any] | None = None
    arch: str | None = None
    key: str | None = None
    layer: int | None = None
    pool: str | None = None
    device_hours: Mapping[str, float] | None = None
    images: int | None = None
    given: tuple[str, ...] = ()


class Encoder(nn.Module):
    """A frozen network from normalised images (B, 3, H, W) to features (B, D), with all that is known about it.

    `load_encoder` returns one, and `evaluate` wraps a plain module in one. The network's own attributes, such as
    `aggregate` or `transform`, are reached through the encoder, and its state dict has the network's keys.

    Attributes:
        network: The module that computes the features.
        preprocessing: The input that it expects.
        provenance: Where its weights come from.
        lineage: What it was trained on.
        action: The name of the action that its `transform` and `aggregate` take.
        saccades: The `SaccadePolicy` of an encoder that sees patches, or None.
        augmentations: The augmentations that it was trained on, or None.

    Example:
        >>> encoder = Encoder(torch.nn.Flatten(), Preprocessing(size=8))
        >>> tuple(encoder(torch.zeros(2, 3, 8, 8)).shape), encoder.offers("aggregate")
        ((2, 192), False)
    """

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing | UnknownInput | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        """What is not given is read from the attributes of `network`, which the manual lists."""
        super().__init__()
        self.training = network.training
        self.network = network
        self.preprocessing = preprocessing or preprocessing_of(network)
        declared = provenance or getattr(network, "provenance", None)
        self.provenance = declared if isinstance(declared, Provenance) else Provenance(type(network).__name__)
        lineage = getattr(network, "lineage", None)
        self.lineage = lineage if isinstance(lineage, Lineage) else Lineage()
        self.action: str = getattr(network, "action", "rotation")
        self.trained_action: Action | None = None
        """The action that it was trained with, which knows whether a name means a table's column."""
        self.saccades: SaccadePolicy | None = getattr(network, "saccades", None)
        self.augmentations: AugmentationPolicy | None = getattr(network, "augmentations", None)
        self.observations: int | None = getattr(network, "observations", None)
        self.parts: Mapping[str, slice] = getattr(network, "parts", None) or {}
        self.quaternion_sign_unknown = bool(getattr(network, "quaternion_sign_unknown", False))
        self.register_state_dict_post_hook(_drop_prefix)
        self.register_load_state_dict_pre_hook(_add_prefix)

    @classmethod
    def wrap(cls, module: object) -> "Encoder":
        """An encoder as it is, or a plain module inside a new one."""
        if not isinstance(module, nn.Module):
            raise InputError(f"The encoder must be a torch.nn.Module, not a {type(module).__name__}.")
        return module if isinstance(module, Encoder) else cls(module)

    def with_network(self, network: nn.Module, provenance: Provenance) -> "Encoder":
        """Other features of the same weights. The input and the training are the same, so all of that is kept."""
        other = Encoder(network, self.preprocessing, provenance)
        other.lineage, other.action, other.trained_action = self.lineage, self.action, self.trained_action
        other.saccades, other.augmentations = self.saccades, self.augmentations
        return other

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "network" or name.startswith("__"):
                raise
            return getattr(self.network, name)

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def offers(self, method: str) -> bool:
        """Whether it has an optional method, such as `transform`. One that is set to None is not offered."""
        return callable(getattr(self, method, None))

    def known_preprocessing(self) -> Preprocessing:
        """Raises an error that says what to give, if the input would have to be guessed."""
        if isinstance(declared := preprocessing_of(self), UnknownInput):
            raise UnknownInputError(declared)
        return declared

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """The outputs (B, D, H, W) of up to four stages, finest first. A transformer's hold its patches alone."""
        return feature_maps_of(self.network, images)

    def action_on(self, schema: LatentSchema) -> Action:
        """Its action. For an encoder that iebench did not train, a name may mean a column of the data at hand."""
        if self.trained_action and self.trained_action.name == self.action:
            return self.trained_action
        return Action(self.action, schema.table)

    def actions(self, action: Action, first: Array, second: Array, schema: LatentSchema) -> Tensor:
        """What it is told of the step between two observations, from their factors."""
        first, second = np.array(first, np.float64), np.array(second, np.float64)
        if action.mode == "poses" and self.offers("actions_between"):
            latents = (torch.from_numpy(schema.in_published_layout(each)) for each in (first, second))
            return self.actions_between(*latents).float()
        if action.has_matrix and getattr(self, "takes_matrices", False):
            return torch.from_numpy(action.matrix_between(first, second, schema)).flatten(-2).float()
        return torch.from_numpy(action.between(first, second, schema)).float()


def weights_digest(network: nn.Module) -> str:
    if isinstance(network, Encoder):
        network = network.network
    digest = hashlib.sha256()
    for name, tensor in itertools.chain(network.named_parameters(), network.named_buffers()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _drop_prefix(encoder: Encoder, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    _rename_keys(state, prefix + _NETWORK, prefix)


def _add_prefix(encoder: Encoder, state: dict[str, Any], prefix: str, *others: Any) -> None:
    _rename_keys(state, prefix, prefix + _NETWORK)


def _rename_keys(state: dict[str, Any], old: str, new: str) -> None:
    renamed = {new + key.removeprefix(old): state.pop(key) for key in list(state) if key.startswith(old)}
    state.update(renamed)
