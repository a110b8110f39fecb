"""`results.json`, in memory and on disk."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictFloat

from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.io.redaction import last_name, without_folders
from iebench.benchmark.io.versioned import StoredFile

RESULTS = "results.json"
UNKNOWN_LINEAGE = (
    "The encoder's lineage is unknown: nothing records all the objects that it was trained on, "
    "so it may have seen some that are scored."
)


class ResultsFile(StoredFile):
    """The schema of `results.json`: the fields that reports rely on."""

    TITLE, REMEDY = "a file of iebench results", "Give a results.json as iebench wrote it."
    VERSION = 2
    model_config = ConfigDict(extra="allow")

    metrics: dict[str, StrictFloat]
    intervals: dict[str, Annotated[list[StrictFloat], Field(min_length=2, max_length=2)]]
    constant: dict[str, StrictFloat]
    notes: list[str]
    not_comparable_because: list[str]
    protocol: dict[str, Any]
    encoder: dict[str, Any]
    lineage: dict[str, Any]
    data: dict[str, Any] | None
    test_data: dict[str, Any] | None
    sets: dict[str, str]
    skipped: dict[str, str]
    details: dict[str, dict[str, Any]]
    subset: dict[str, Any] | None = None
    cost: dict[str, StrictFloat] = {}

    @classmethod
    def migrate(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return _from_version_1(fields) if fields["format_version"] == 1 else fields


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It has no lineage, and it holds paths, which reports must not pass on."""
    encoder, remarks = fields["encoder"], json.dumps([fields["notes"], fields.get("skipped") or {}])
    # The first release wrote `translation` for an encoder whose settings say `base-translation`.
    trained_with = str((encoder.get("settings") or {}).get("action"))
    if encoder.get("action") == trained_with.replace("base-", ""):
        encoder = {**encoder, "action": trained_with}
    data = {}
    for part in ("data", "test_data"):
        if fields[part] and (path := fields[part].get("path")):
            data[part] = {**fields[part], "name": last_name(path)}
            remarks = remarks.replace(json.dumps(path)[1:-1], json.dumps(last_name(path))[1:-1])
    notes, skipped = without_folders(json.loads(remarks))
    stopped = [note for note in notes if note.startswith("Training stopped")]
    unchecked = ["these results are from before the content of the data was checked"]
    return {
        **fields,
        **data,
        "encoder": encoder,
        "lineage": {"known": False, **({"stopped": stopped[0]} if stopped else {})},
        "sets": {},
        "notes": [*notes, UNKNOWN_LINEAGE],
        "skipped": skipped,
        "comparable": False,
        "not_comparable_because": fields["not_comparable_because"] or unchecked,
    }


def code_of(encoder: dict[str, Any]) -> list[Any] | None:
    """What tells apart two encoders of equal weights. A file of weights needs nothing: saved again, it is the same."""
    from_weights = encoder.get("sha256") and ".py:" not in str(encoder.get("source")).lower()
    return None if from_weights else [*map(encoder.get, ["method", "sha256", "layers_sha256"])]


class Results(dict[str, Any]):
    """The content of `results.json`. `results["top1"]` is short for `results["metrics"]["top1"]`."""

    path: Path | None = None
    """Its file, if it has one."""

    @property
    def metrics(self) -> dict[str, float]:
        return self["metrics"]

    @property
    def data_key(self) -> list[Any]:
        """Equal for results whose probes were fitted on the same data, and scored on the same objects.

        A named benchmark is known by its name and version, since its bytes differ by rounding between processors.
        """
        parts = [self[part] or {} for part in ("data", "test_data")]
        return [*(part.get("benchmark") or part.get("fingerprint") for part in parts), parts[1].get("scored_sha256")]

    def shares_protocol(self, other: "Results") -> bool:
        """Seeds may differ. So may the numbers of observations, unless both have scores against them."""
        ignored: dict[str, None] = {"seed": None}
        if not all(any("@" in metric for metric in run.metrics) for run in (self, other)):
            ignored["lengths"] = None
        if not all("dense" in run["protocol"] for run in (self, other)):  # results from before those tasks
            ignored["dense"] = None
        return self["protocol"] | ignored == other["protocol"] | ignored

    def shares_sets(self, other: "Results") -> bool:
        """Whether each transfer or detection set that both have scores for is the same in both."""
        return all(other["sets"].get(task, content) == content for task, content in self["sets"].items())

    def contradicts(self, other: "Results") -> bool:
        """Whether one seed gave two scores, which shows a change in an encoder's code that no digest covers."""
        if code_of(self["encoder"]) is None or self["protocol"].get("seed") != other["protocol"].get("seed"):
            return False
        pairs = ((self.metrics[name], other.metrics[name]) for name in self.metrics.keys() & other.metrics.keys())
        return not all(math.isclose(*pair, rel_tol=0.01, abs_tol=0.005) for pair in pairs)

    def __missing__(self, name: str) -> float:
        return dict.get(self, "metrics", {})[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in dict.get(self, "metrics", {})

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def write(self, folder: Path) -> None:
        self.path = folder / RESULTS
        write_atomically(self.path, json.dumps(self, indent=1, allow_nan=False, default=str) + "\n")

    @classmethod
    def read(cls, path: Path) -> "Results":
        results = cls(ResultsFile.from_json(path.read_bytes(), path).model_dump())
        results.path = path
        return results
