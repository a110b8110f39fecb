"""`checkpoint.pt`: a dict of tensors and plain values, which loads with `weights_only=True`."""

import errno
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import JsonValue, NonNegativeFloat, field_validator

from iebench.benchmark.columns import Columns
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.io.files import atomic_path
from iebench.benchmark.io.redaction import last_name
from iebench.benchmark.io.versioned import StoredFile
from iebench.benchmark.named_benchmarks import BenchmarkId
from iebench.benchmark.shards.hashes import EXACT, HASH, exact_hashes

CHECKPOINT = "checkpoint.pt"
RESOLVED_CONFIG, METRICS, SNAPSHOTS = "resolved-config.json", "metrics.csv", "snapshots"
"""What lies beside it in a run's folder."""
_FORMAT = "iebench-checkpoint"


def migrate_settings(settings: Any) -> Any:
    """A run's recorded settings, less one that only chose defaults. The values that it chose are recorded too."""
    if not isinstance(settings, dict):  # which the check of the fields reports
        return settings
    return {name: value for name, value in settings.items() if name != "paper_additions"}


class Checkpoint(StoredFile):
    """The content of `checkpoint.pt`."""

    TITLE, REMEDY = "a checkpoint of `train()`", "It is damaged: copy the file afresh."
    VERSION = 2

    format_version: int = VERSION
    format: str = _FORMAT
    method: str
    """Its name, or FILE.py:Class."""
    title: str
    config: dict[str, Any]
    """Every setting, the method's own included."""
    given: list[str] = []
    """The settings that the user chose. When the run is resumed, the others keep their values."""
    dataset: dict[str, Any]
    """Its name, fingerprint, kind, classes and number of objects, and the `key` to its path in the author's cache."""
    table: Columns = None
    """The dataset's columns, if it comes from a table. The action may name them."""
    marks: torch.Tensor | None = None
    """The lineage's hashes, as int64. Version 1 has neither these nor the next two fields."""
    code: str | None = None
    extended_from: list[int] = []
    some_marks: torch.Tensor | None = None
    """In place of `marks`, if the lineage is partial. A reader that ignores this takes it for unknown, as it is."""
    classes: list[str] = []
    """This and the next three fields are as in the lineage."""
    backbone_code: str | None = None
    init: dict[str, JsonValue] | None = None
    published: bool = False
    near_marks: torch.Tensor | None = None
    """The bytes of the lineage's hashes of pictures and meshes. `marks` has only their exact parts."""
    collapse: str | None = None
    """What showed that the run had collapsed, if it had."""
    preprocessing: dict[str, Any]
    model: dict[str, Any]
    """The backbone's keys begin with `backbone.`."""
    epoch: int
    step: int
    """The numbers of epochs and of steps that are complete."""
    images: int | None = None
    """The views that those steps read, with repeats."""
    benchmark: BenchmarkId | None = None
    """The named benchmark that the dataset is, if any."""
    device_hours: dict[str, NonNegativeFloat] | None = None
    """By kind of device, over all ranks and resumes. None if the run began before this was recorded."""
    training: dict[str, Any] = {}
    """What only resuming needs. It may have been dropped to make the file smaller."""

    @classmethod
    def recognises(cls, fields: object) -> bool:
        return isinstance(fields, dict) and isinstance(fields.get("format"), str) and fields["format"] == _FORMAT

    @classmethod
    def migrate(cls, fields: dict[str, Any]) -> dict[str, Any]:
        dataset = fields["dataset"]
        if "name" not in dataset:  # version 1 has the dataset's path
            dataset = {**dataset, "name": last_name(dataset["path"])}
        return {**fields, "dataset": dataset, "config": migrate_settings(fields["config"])}

    @field_validator("marks", "some_marks")
    @classmethod
    def _are_marks(cls, marks: torch.Tensor | None) -> torch.Tensor | None:
        if marks is not None and (marks.dtype != torch.int64 or marks.ndim != 1):
            raise ValueError("expected a row of int64")
        return marks

    @field_validator("near_marks")
    @classmethod
    def _are_whole_hashes(cls, marks: torch.Tensor | None) -> torch.Tensor | None:
        if marks is not None and (marks.dtype != torch.uint8 or marks.ndim != 1 or len(marks) % HASH.itemsize):
            raise ValueError("expected the bytes of whole hashes")
        return marks

    @property
    def lineage(self) -> Lineage:
        stored = self.marks if self.some_marks is None else self.some_marks
        near = exact_hashes([]) if self.near_marks is None else self.near_marks.contiguous().numpy().view(HASH)
        return Lineage(
            hashes=None if stored is None else np.concatenate([exact_hashes(stored.numpy().view(np.uint64)), near]),
            data=self.dataset.get("fingerprint"),
            split=self.config.get("split"),
            steps=self.step,
            code=self.code,
            extended_from=tuple(self.extended_from),
            classes=tuple(self.classes),
            backbone_code=self.backbone_code,
            init=self.init,
            partial=self.some_marks is not None,
            published=self.published,
            benchmark=asdict(self.benchmark) if self.benchmark else None,
        )

    @staticmethod
    def lineage_fields(lineage: Lineage) -> dict[str, Any]:
        """The fields that hold nothing but lineage."""
        hashes = lineage.hashes_in()
        return {
            "some_marks" if lineage.partial else "marks": torch.from_numpy(np.unique(hashes["exact"]).view(np.int64)),
            "near_marks": torch.from_numpy(hashes[hashes["kind"] != EXACT].view(np.uint8)),
            "published": lineage.published,
            "code": lineage.code,
            "extended_from": list(lineage.extended_from),
            "classes": list(lineage.classes),
            "backbone_code": lineage.backbone_code,
            "init": lineage.init,
        }

    def write(self, path: Path) -> None:
        with atomic_path(path, durable=True) as temporary, open(temporary, "wb") as file:
            try:
                torch.save({**dict(self), **self.model_dump(include={"table", "benchmark"})}, file)
            except RuntimeError as error:  # how torch reports a full disk
                cause = error.__context__
                raise cause if isinstance(cause, OSError) else OSError(errno.ENOSPC, str(error)) from None
