"""Networks: the reference methods, their training, and saliency models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iebench.models.checkpoints import load_checkpoint
    from iebench.models.methods import Batch, Method, Output
    from iebench.models.networks.capsules import transform_poses
    from iebench.models.networks.heads import projector
    from iebench.models.options import Options

__all__ = ["Batch", "Method", "Options", "Output", "load_checkpoint", "projector", "transform_poses"]

# Loaded on first use, so that the saliency models can be imported without the methods.
_LAZY = {
    "Batch": "methods",
    "Method": "methods",
    "Options": "options",
    "Output": "methods",
    "load_checkpoint": "checkpoints",
    "projector": "networks.heads",
    "transform_poses": "networks.capsules",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
