"""Measurements that need a process with no past, and what they read from the system."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import IebenchError

_CALL = "import json, sys; from {} import {} as probe; json.dump(probe(*json.loads(sys.argv[1])), sys.stdout)"


def in_new_process(probe: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-c", _CALL.format(probe.__module__, probe.__name__), json.dumps(arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        last_line = finished.stderr.strip().rpartition("\n")[2]
        raise IebenchError(f"A measurement failed with exit code {finished.returncode}: {last_line}")
    return json.loads(finished.stdout)


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def megabytes(file: str, field: str) -> float:
    """A line of a file in /proc/self."""
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6
