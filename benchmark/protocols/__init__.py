"""The evaluation protocols: an encoder and a dataset go in, scores with their intervals come out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iebench.benchmark.protocols.encoder import Preprocessing, Provenance, SaccadePolicy
    from iebench.benchmark.protocols.evaluation import evaluate

__all__ = ["Preprocessing", "Provenance", "SaccadePolicy", "evaluate"]


def __getattr__(name: str) -> Any:
    # These import torch, which reports do without.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'evaluation' if name == 'evaluate' else 'encoder'}"), name)
