"""The options of a build's Slurm jobs: sbatch's own by their long names, and `memory`, `gpus` and `jobs`."""

import math
import re
from collections.abc import Mapping

from iebench.benchmark.errors import InputError

# iebench reads these itself. sbatch judges the rest.
_FORMS = {
    "time": (r"(\d+-)?\d+(:\d+){0,2}", "minutes, H:MM:SS or D-HH:MM:SS"),
    "memory": (r"(?i)\d+([KMGT]B?)?", "a size such as 8G"),
    "gpus": (r"\d+|[\w.+-]+:[1-9]\d*", "a number, or a type and a number such as a100:2"),
    "jobs": (r"[1-9]\d{0,2}", "a number from 1 to 999"),
    "requeue": (r"true|false", "true or false"),
}
_TAKEN = {
    "Give `workers=`.": "cpus-per-task cpus-per-gpu",
    "Each job is one task on one node. For more of them, give `slurm={'jobs': 64}`.": "array nodes ntasks "
    "ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu",
    "Give `slurm={'requeue': False}`.": "no-requeue",
    "The build could not follow such jobs. Leave it out.": "chdir clusters error help open-mode output parsable quiet "
    "signal test-only usage version wait wrap",
}
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")


def checked_options(given: Mapping[str, object]) -> dict[str, str]:
    """As text, with "true" or "false" for an option that takes no value."""
    options: dict[str, str] = {}
    for name, value in given.items():
        key, text = name.lstrip("-").replace("_", "-"), str(value)
        key = "memory" if key == "mem" else key
        text = (text.lower() or "true") if text.lower() in ("", "true", "false") else text
        shown = f"`slurm={ {name: value} }`"
        if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
            raise InputError(f"{shown} is not understood. Give the long name of an sbatch option.")
        for remedy, names in _TAKEN.items():
            if any(taken.startswith(key) for taken in names.split()):  # sbatch takes abbreviations
                raise InputError(f"{shown} is for iebench to decide. {remedy}")
        pattern, form = _FORMS.get(key, (r".+", "one line of text"))
        if not (re.fullmatch(pattern, text) and text.isprintable()):  # it goes into the job's script
            raise InputError(f"{shown} is not understood. Give {form}.")
        if key in options:
            raise InputError(f"`slurm=` sets {key} twice. Give it once.")
        options[key] = text
    if len(_gpu_requests(options)) > 1 and "gpus" in options:
        raise InputError("`slurm=` asks for GPUs in two ways. Keep one, such as `slurm={'gpus': 'a100:2'}`.")
    return options


def gpus_asked(options: Mapping[str, str]) -> int | None:
    """The GPUs of each job, or None if the options do not say."""
    counts = [
        sum(int(last) if (last := part.rpartition(":")[2]).isdecimal() else 1 for part in request)
        for request in _gpu_requests(options)
    ]
    return max(counts, default=None)


def _gpu_requests(options: Mapping[str, str]) -> list[list[str]]:
    resources = [part for part in options.get("gres", "").split(",") if part.partition(":")[0] == "gpu"]
    return [options[key].split(",") for key in _GPU_OPTIONS if key in options] + [resources] * bool(resources)


def sets_memory(options: Mapping[str, str]) -> bool:
    return bool(options.keys() & {"memory", "mem-per-cpu", "mem-per-gpu"})


def minutes_of(text: str) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = [60, 1, 1 / 60] if days or len(parts) == 3 else [1, 1 / 60]
    return math.ceil(int(days or 0) * 24 * 60 + sum(part * unit for part, unit in zip(parts, units, strict=False)))
