"""`results.json`, in memory and on disk."""

import json
import math
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import InputError
from iebench.benchmark.files import write_atomically

RESULTS = "results.json"
RESULTS_VERSION = 1

_SECTIONS = {
    **dict.fromkeys(["metrics", "intervals", "constant", "details", "protocol", "encoder"], dict),
    **dict.fromkeys(["notes", "not_comparable_because"], list),
    **dict.fromkeys(["data", "test_data"], dict | None),
}


class Results(dict[str, Any]):
    """The content of `results.json`. `results["top1"]` is short for `results["metrics"]["top1"]`."""

    @property
    def metrics(self) -> dict[str, float]:
        return self["metrics"]

    def __missing__(self, name: str) -> float:
        return dict.get(self, "metrics", {})[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in dict.get(self, "metrics", {})

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def write(self, folder: Path) -> None:
        write_atomically(folder / RESULTS, json.dumps(self, indent=1, allow_nan=False, default=str) + "\n")

    @classmethod
    def read(cls, path: Path) -> "Results":
        remedy = "Give a results.json that `iebench eval` wrote."
        try:
            stored = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). {remedy}") from None
        if not isinstance(stored, dict) or "format_version" not in stored:
            raise InputError(f"{path} holds no iebench results. {remedy}")
        if stored["format_version"] != RESULTS_VERSION:
            raise InputError(
                f"{path} has format version {stored['format_version']!r}; "
                f"this iebench reads version {RESULTS_VERSION}. Upgrade iebench."
            )
        for name, kind in _SECTIONS.items():
            if name not in stored or not isinstance(stored[name], kind):
                raise InputError(f"{path} has no valid {name!r} section. {remedy}")
        for name, value in stored["metrics"].items():
            interval = stored["intervals"].get(name, [0, 0])
            if not (isinstance(interval, list) and len(interval) == 2):
                raise InputError(f"{path} has no valid interval for {name}. {remedy}")
            numbers = [value, *interval, stored["constant"].get(name, 0)]
            if not all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
                raise InputError(f"{path} has a value for {name} that is not a finite number. {remedy}")
        return cls(stored)
