"""The authors' `deepgaze-pytorch` package behind the same call as ours, given the same checked weights."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torchvision import models

from iebench.benchmark.errors import MissingDependencyError
from iebench.models.saliency.deepgaze.network import exact_convolutions

_PACKAGE = "deepgaze_pytorch"
_REQUIREMENT = "git+https://github.com/matthias-k/DeepGaze@c87b106e8698497c59998b469c45770e993baca3"


def find_upstream() -> ModuleSpec:
    spec = importlib.util.find_spec(_PACKAGE)
    if spec is None:
        raise MissingDependencyError(f"deepgaze-pytorch is not installed. Run `pip install {_REQUIREMENT}`.")
    return spec


class UpstreamDeepGaze:
    """The authors' network, with the same interface as `DeepGaze`."""

    runtime = "deepgaze-pytorch"

    def __init__(self, state: Mapping[str, Tensor], device: str = "cpu") -> None:
        self.device = torch.device(device)
        with warnings.catch_warnings(), _bare_package(), _no_downloads():
            warnings.simplefilter("ignore")
            self._network = _module("deepgaze2e").DeepGazeIIE(pretrained=False)
        self._network.load_state_dict(state)
        self._network.eval().to(self.device)

    @torch.inference_mode()
    def __call__(self, images: Tensor, centerbias: Tensor) -> Tensor:
        bias = centerbias.float().to(self.device).expand(len(images), -1, -1)
        with exact_convolutions():
            return self._network(images.to(self.device).float(), bias)[:, 0]


def _module(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.{name}")


@contextmanager
def _bare_package() -> Iterator[None]:
    """Skip the package's `__init__`, which imports `clip` and `einops` for other models without declaring them."""
    if _PACKAGE in sys.modules:
        yield
        return
    package = ModuleType(_PACKAGE)
    package.__path__ = list(find_upstream().submodule_search_locations or ())
    sys.modules[_PACKAGE] = package
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]


@contextmanager
def _no_downloads() -> Iterator[None]:
    """Keep the package from downloading four backbones and their code. The checkpoint would overwrite them anyway."""

    def wrapped_resnet(*_: object, **__: object) -> dict[str, Any]:
        return {"state_dict": models.resnet50().state_dict(prefix="module.")}

    shapenet, efficientnet = _module("features.shapenet"), _module("features.efficientnet_pytorch.model")
    with (
        mock.patch.object(torch.hub, "load", lambda _, network, **__: models.get_model(network)),
        mock.patch.object(shapenet.model_zoo, "load_url", wrapped_resnet),
        mock.patch.object(efficientnet, "load_pretrained_weights", lambda *_, **__: None),
    ):
        yield
