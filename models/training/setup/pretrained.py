"""Weights to start from: whatever `load_encoder` opens, with its network, its input and its lineage."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from iebench.benchmark.encoders.checks import as_features
from iebench.benchmark.encoders.encoder import Encoder, weights_digest
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.encoders.preprocessing import Preprocessing, UnknownInput, UnknownInputError
from iebench.benchmark.errors import InputError
from iebench.benchmark.io.redaction import last_name
from iebench.benchmark.views.stored import StoredViews
from iebench.models.checkpoints.dataset_lookup import fingerprint_at
from iebench.models.checkpoints.format import CHECKPOINT, Checkpoint
from iebench.models.checkpoints.loading import load_encoder
from iebench.models.checkpoints.method_network import MethodNetwork
from iebench.models.checkpoints.state_dicts import misfit, read_any
from iebench.models.config import Config
from iebench.models.methods import METHODS, Method
from iebench.models.networks.backbones import Backbone, ResNet
from iebench.models.networks.backbones.described import DESCRIBED, describe, timm_name
from iebench.models.user_code import split_code_name

READING = ("normalise", "channel_order", "key", "stem", "arch")
"""The arguments of `load_encoder` that `train` passes on."""
_SHAPE = ("backbone", "backbone_channels", "backbone_blocks", "backbone_description")
_LARGEST_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Init:
    """The user's choice of weights to start from. Where a run is repeated, they must have this `sha256`."""

    source: str
    reading: Mapping[str, Any] = field(default_factory=dict)
    sha256: str | None = None


class Pretrained:
    """The weights of an `Init`, opened for a run with this `config`."""

    def __init__(self, init: Init, config: Config, source: StoredViews) -> None:
        self.source, self.config = init.source, config
        self._checkpoint = _own_checkpoint(Path(init.source))
        reading = dict(init.reading)
        if self._checkpoint and all(map(split_code_name, [self._checkpoint.config.get("backbone"), config.backbone])):
            reading.setdefault("arch", config.backbone)
        self._arch = reading.get("arch")
        self._encoder = load_encoder(init.source, seed=config.seed, image_size=config.input_size, **reading)
        self._is_part = self._checkpoint is not None and "key" in init.reading
        self._is_code = split_code_name(init.source) is not None
        whole = isinstance(self._encoder.network, MethodNetwork) and not self._is_code
        self._network: Any = self._encoder.method.backbone if whole else self._encoder.network
        self.preprocessing = _input_of(self._encoder)
        self.lineage = _lineage_of(self._encoder, source)
        # Random weights follow the run's seed, like those of any other run.
        self.sha256 = None if self.lineage.steps == 0 else weights_digest(self._network)
        if init.sha256 not in (None, self.sha256):
            raise InputError(
                f"{init.source} no longer holds the weights that the run began from. Name them with `init=`."
            )

    @property
    def origin(self) -> dict[str, Any]:
        """What lineage records of it, which holds no path."""
        provenance = self._encoder.provenance
        # A function may return an encoder that declares another source.
        name = last_name(self.source) if self._is_code or not provenance.source else provenance.source
        return {"source": name, "method": provenance.method, "sha256": self.sha256}

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, with the backbone of these weights unless the user has chosen another."""
        own = self._backbone_settings()
        if own is None and "backbone" not in given:
            raise InputError(
                f"No backbone is known for the network of {self.source}. "
                "Name one with its layers, as in `settings={'backbone': 'FILE.py:build'}`."
            )
        return {**own, **given} if own and given.get("backbone", own["backbone"]) == own["backbone"] else dict(given)

    def _backbone_settings(self) -> dict[str, Any] | None:
        network, recorded = self._network, self._encoder.provenance.settings or {}
        if self._is_code or split_code_name(self._arch):
            return {"backbone": self.source if self._is_code else self._arch}
        if "backbone" in recorded:
            if split_code_name(recorded["backbone"]):  # a name from a file, which must not be run
                return None
            return {name: recorded[name] for name in _SHAPE if name in recorded}
        if isinstance(network, ResNet):
            return dict(zip(_SHAPE, [network.variant, network.width // 8, len(network.layer1)], strict=False))
        if description := describe(network):
            return {"backbone": DESCRIBED, "backbone_description": description}
        return {"backbone": f"timm:{name}"} if (name := timm_name(network)) else None

    def fill_backbone(self, backbone: Backbone, name: str) -> Backbone:
        """Every weight must have its place, and the two must then give the same features."""
        ours, theirs = _unwrapped(backbone), _unwrapped(self._network)
        if not (fault := misfit(ours, theirs)):
            backbone.load_state_dict(dict(zip(backbone.state_dict(), map(theirs.get, ours), strict=True)))
            fault = "" if self._agrees_with(backbone) else "With those weights it gives other features."
        if fault:
            raise InputError(
                f"The weights of {self.source} do not fit the backbone {name}. {fault} "
                "Leave out any settings of the backbone, or name one with its layers, at the `image_size=` that it had."
            )
        return backbone.train()

    @torch.no_grad()
    def _agrees_with(self, backbone: Backbone) -> bool:
        side = self.config.input_size
        images = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))
        ours, theirs = (as_features(each.float().eval()(images), 2, "forward") for each in (backbone, self._network))
        return ours.shape == theirs.shape and bool((ours - theirs).norm() <= _LARGEST_DIFFERENCE * theirs.norm())

    def fill_rest(self, method: Method, name: str) -> bool:
        """The other networks too, if they are those of this very method, for this action and of these shapes."""
        state: Mapping[str, Tensor]
        if self._is_part:
            return False
        if self._checkpoint:
            same = (self._checkpoint.method, self._checkpoint.config.get("action")) == (name, self.config.action)
            state = self._checkpoint.model
        elif isinstance(theirs := getattr(self._encoder, "method", None), Method):
            same = type(theirs) is METHODS.get(name) and theirs.setup.action.name == self.config.action
            state = theirs.state_dict()
        else:
            return False
        if fits := same and _shapes(state) == _shapes(method.state_dict()):
            method.load_state_dict(state)
        return fits


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: None if is_lazy(value) else getattr(value, "shape", None) for key, value in state.items()}


def _unwrapped(network: nn.Module) -> dict[str, Tensor]:
    """Our backbones hold a library's network, or the user's, as `net`."""
    state = network.state_dict()
    while state and all(key.startswith("net.") for key in state):
        state = {re.sub(r"^net\.", "", key): value for key, value in state.items()}
    return state


def _own_checkpoint(path: Path) -> Checkpoint | None:
    path = path / CHECKPOINT if path.is_dir() else path
    content = read_any(path) if path.is_file() and path.suffix.lower() != ".py" else None
    return Checkpoint.from_fields(content, path) if Checkpoint.recognises(content) else None


def _input_of(encoder: Encoder) -> Preprocessing:
    declared = encoder.preprocessing
    if not isinstance(declared, UnknownInput):
        return declared
    # The frame of translations concerns only a predictor, which is about to be trained on the run's action.
    if not (needs := tuple(name for name in declared.needs if name != "frame")):
        return declared.known
    answers = {
        case.partition(", with translations")[0]: {name: value for name, value in arguments.items() if name != "frame"}
        for case, arguments in declared.answers.items()
    }
    raise UnknownInputError(replace(declared, needs=needs, answers=answers))


def _lineage_of(encoder: Encoder, source: StoredViews) -> Lineage:
    """An encoder that records no hashes has still seen its training split, if that dataset is at hand."""
    lineage, place = encoder.lineage, encoder.provenance.data
    if lineage.hashes is not None:
        return lineage
    found = [StoredViews.open(place)] if place and lineage.data and fingerprint_at(Path(place)) == lineage.data else []
    return replace(lineage, hashes=lineage.hashes_in(source, *found), partial=True)
