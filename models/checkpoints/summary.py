"""What a file of weights or a run's folder holds. No code that it names is run."""

import csv
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from iebench.benchmark.encoders.preprocessing import UnknownInput
from iebench.benchmark.errors import InputError, MissingDependencyError
from iebench.benchmark.io.files import file_digest
from iebench.models.checkpoints.format import CHECKPOINT, METRICS, RESOLVED_CONFIG, SNAPSHOTS, Checkpoint
from iebench.models.checkpoints.loading import load_encoder
from iebench.models.checkpoints.state_dicts import read_any, under, weights_in
from iebench.models.user_code import split_code_name

_USUAL_ENTRIES = ("model", "state_dict", "model_state_dict", "model_state", "net", "network", "weights")


def describe_run(folder: Path) -> dict[str, Any]:
    """Its checkpoint, or what it is set to do if it has none yet, and what lies beside that."""
    fields = describe_file(folder / CHECKPOINT) if (folder / CHECKPOINT).exists() else _unsaved(folder)
    beside = {"snapshots": f"{SNAPSHOTS}/*.pt", "results": "**/results.json"}
    found = {name: sorted(path.relative_to(folder).as_posix() for path in folder.glob(beside[name])) for name in beside}
    return {**fields, "kind": "run", "run": str(folder), **found}


def describe_file(path: Path) -> dict[str, Any]:
    content = read_any(path)
    ours = Checkpoint.recognises(content)
    fields = _ours(Checkpoint.from_fields(content, path)) if ours else _foreign(content, path)
    return {"checkpoint": str(path), "bytes": path.stat().st_size, "sha256": file_digest(path), **fields}


def describe_model(folder: Path) -> dict[str, Any]:
    """One in the format of transformers."""
    files = sorted(folder.glob("*.safetensors"))
    values = _values_by_part({key: value for file in files for key, value in read_any(file).items()})
    size = sum(file.stat().st_size for file in files)
    return {"checkpoint": str(folder), "bytes": size, "kind": "weights", "values": values, **_reading(folder)}


def _ours(checkpoint: Checkpoint) -> dict[str, Any]:
    config, history = checkpoint.config, checkpoint.training.get("history") or [{}]
    named = {"method": checkpoint.method, "arch": config.get("backbone")}
    return {
        "kind": "checkpoint",
        "format_version": checkpoint.format_version,
        "method": checkpoint.method,
        "title": checkpoint.title,
        "config": config,
        "data": {name: checkpoint.dataset.get(name) for name in ("name", "fingerprint", "kind", "objects")},
        "epoch": checkpoint.epoch,
        "step": checkpoint.step,
        "finished": checkpoint.epoch == config.get("epochs"),
        "resumable": "moments" in checkpoint.training,
        "metrics": history[-1],
        "lineage": checkpoint.lineage.describe(),
        "preprocessing": checkpoint.preprocessing,
        "values": _values_by_part(checkpoint.model),
        "code": {argument: name for argument, name in named.items() if split_code_name(name)},
    }


def _foreign(content: Any, path: Path) -> dict[str, Any]:
    file = weights_in(content, path)
    state = next((under(file.state, f"{entry}.") for entry in _USUAL_ENTRIES if entry in file.entries), None)
    return {"kind": "weights", "values": _values_by_part(state or file.state), **_reading(path)}


def _reading(path: Path) -> dict[str, Any]:
    """How other people's weights are read, and under `needs`, the arguments that scoring them takes."""
    try:
        encoder = load_encoder(path)
    except (InputError, MissingDependencyError) as error:  # it may yet be scored, with more arguments
        return {"notes": [str(error)], "preprocessing": None, "needs": None}
    expected, notes = encoder.preprocessing, list(encoder.provenance.notes)
    if isinstance(expected, UnknownInput):
        return {"notes": notes, "preprocessing": None, "needs": list(expected.needs)}
    return {"notes": notes, "preprocessing": asdict(expected), "needs": []}


def _values_by_part(state: dict[str, Any]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for key, value in state.items():
        if isinstance(value, Tensor):
            part = key.partition(".")[0]
            counts[part] = counts.get(part, 0) + value.numel()
    return counts


def _unsaved(folder: Path) -> dict[str, Any]:
    path = folder / RESOLVED_CONFIG
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{folder} has no {CHECKPOINT}, and {path} is damaged. Train it afresh.") from None
    metrics = {}
    with suppress(OSError, ValueError, TypeError, csv.Error), open(folder / METRICS, encoding="utf-8") as file:
        for row in csv.DictReader(file):  # its last line may be half written
            metrics = {name: float(value) for name, value in row.items() if value != ""}
    return {"checkpoint": None, "method": config.pop("method", None), "config": config, "metrics": metrics}
