"""The layout of `deepgaze2e.pth`, and reading it strictly without running any of its content."""

import pickle
import re
import warnings
import zipfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from iebench.benchmark.errors import InputError
from iebench.models.deepgaze.backbones import BACKBONES, backbone_shapes
from iebench.models.deepgaze.readouts import COMPONENTS, readout_shapes

_WRAPPERS = re.compile(r"^(?:module\.|_orig_mod\.)+")
_REMEDY = "Replace it with the official deepgaze2e.pth."
# Learned widths are near 10; this keeps a damaged one from asking for a kernel that fills memory.
_MAX_SIGMA = 1000


@cache
def checkpoint_layout() -> dict[str, tuple[int, ...]]:
    """The shape of each of the official file's 5,461 tensors."""
    layout: dict[str, tuple[int, ...]] = {}
    for index, backbone in enumerate(BACKBONES):
        layout |= backbone_shapes(index) | readout_shapes(index, backbone.channels)
        for component in range(COMPONENTS):
            finalizer = f"models.{index}.finalizers.{component}"
            layout |= {f"{finalizer}.center_bias_weight": (1,), f"{finalizer}.gauss.sigma": ()}
    return layout


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Every tensor of the layout, with weights as float32.

    Like a strict load in PyTorch, this forgives absent batch counters, shape (1,) for a scalar and other float types.
    """
    stored, layout = _unpickle(path), checkpoint_layout()
    state = {key: torch.tensor(0) for key in layout if key.endswith("num_batches_tracked")}
    for problem, keys in (
        ("lacks", layout.keys() - stored.keys() - state.keys()),
        ("has the unexpected tensor", stored.keys() - layout.keys()),
    ):
        if keys:
            others = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
            raise InputError(f"{path} is not DeepGaze IIE: it {problem} {min(keys)}{others}. {_REMEDY}")
    for key in sorted(layout.keys() - state.keys()):
        tensor, shape = stored[key], layout[key]
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise InputError(f"{path} is not DeepGaze IIE: {key} is not a tensor of floats. {_REMEDY}")
        if tensor.shape != shape and (shape, tensor.shape) != ((), (1,)):
            raise InputError(f"{path} is not DeepGaze IIE: {key} is {tuple(tensor.shape)}, not {shape}. {_REMEDY}")
        state[key] = tensor = tensor.detach().float().reshape(shape)
        if not tensor.sum().isfinite() or (key.endswith("sigma") and not 0 < tensor < _MAX_SIGMA):
            raise InputError(f"{path} is damaged: {key} holds an impossible value. {_REMEDY}")
    return state


def _unpickle(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}. Give the path of deepgaze2e.pth.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _check_archive(path)
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied.") from None
    except Exception as error:  # a damaged pickle can raise almost anything
        refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if refused:
            raise InputError(f"{path} holds a {refused[1]}, and loading that could run code. {_REMEDY}") from None
        raise InputError(f"{path} is cut short, damaged or not a PyTorch checkpoint. {_REMEDY}") from error
    if not isinstance(stored, dict):
        raise InputError(f"{path} is not DeepGaze IIE: it holds a {type(stored).__name__}. {_REMEDY}")
    return {_WRAPPERS.sub("", str(key)): value for key, value in stored.items()}


def _check_archive(path: Path) -> None:
    """PyTorch does not compare a zipped checkpoint with its own checksums, so flipped bytes would load."""
    with open(path, "rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (member := archive.testzip()):
            raise zipfile.BadZipFile(f"bad checksum of {member}")
