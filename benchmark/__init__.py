"""What the benchmark is: its latents, its stored format, its loaders and its protocols."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from iebench.benchmark.errors import DamagedDatasetError, IebenchError, InputError

if TYPE_CHECKING:
    from iebench.benchmark.loaders import EpochSampler, load
    from iebench.benchmark.protocols import evaluate

__all__ = ["DamagedDatasetError", "EpochSampler", "IebenchError", "InputError", "evaluate", "load"]

# These import torch, which rendering does without.
_LAZY = {"EpochSampler": "loaders", "load": "loaders", "evaluate": "protocols"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
