"""`checkpoint.pt`: a dict of tensors and plain values, which loads with `weights_only=True`."""

import os
from pathlib import Path
from typing import Any, TypedDict, cast, get_origin

import torch
from torch import Tensor

from iebench.benchmark.errors import InputError
from iebench.benchmark.files import atomic_path

FORMAT = "iebench-checkpoint"
FORMAT_VERSION = 1


class Checkpoint(TypedDict):
    format: str
    format_version: int
    method: str  # its name on the command line
    title: str
    config: dict[str, Any]  # every setting, the method's own included
    dataset: dict[str, Any]  # path, fingerprint, kind, classes, objects
    preprocessing: dict[str, Any]
    model: dict[str, Tensor]  # the backbone's keys begin with `backbone.`
    epoch: int  # epochs and steps completed
    step: int
    training: dict[str, Any]  # what only resuming needs


def is_checkpoint(content: Any) -> bool:
    """Whether what `read_checkpoint` returned was written by `iebench train`, in any version."""
    return isinstance(content, dict) and isinstance(content.get("format"), str) and content["format"] == FORMAT


def as_checkpoint(content: Any, path: Path) -> Checkpoint:
    if not is_checkpoint(content):
        raise InputError(f"{path} was not written by iebench train.")
    if content.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has checkpoint format version {content.get('format_version')!r}; "
            f"this iebench reads version {FORMAT_VERSION}. Upgrade iebench."
        )
    content.setdefault("training", {})  # may have been dropped to make the file smaller
    for key, kind in Checkpoint.__annotations__.items():
        plain: Any = get_origin(kind) or kind
        if not isinstance(content.get(key), plain):
            raise InputError(f"{path} is damaged: its {key!r} is missing or wrong. Copy the file afresh.")
    return cast(Checkpoint, content)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_path(path) as temporary, open(temporary, "wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"{path} could not be written: {error.__context__ or error}") from error
        file.flush()
        os.fsync(file.fileno())
