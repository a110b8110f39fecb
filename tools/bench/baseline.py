"""`iebench render` from this release and from another, each run as users run it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from iebench.benchmark.errors import IebenchError, InputError
from iebench.tools.bench.harness import Bench, Cost, Figures, one_core, timed, typical, typical_ratio

_PACKAGES = ("benchmark", "render", "models", "tools")
_ONE_VIEW = ("--demo", "--limit", "1", "--views", "1")


class _Release(NamedTuple):
    folder: Path
    """Holds its packages as `iebench/<package>`, and its compiled code."""

    def render(self, flags: Sequence[str]) -> None:
        environment = os.environ | {"PYTHONPATH": str(self.folder), "NUMBA_CACHE_DIR": str(self.folder / "compiled")}
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            command = [sys.executable, "-m", "iebench.tools", "render", *flags, "--workers", "1", "--out", out]
            done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise IebenchError(f"The {self.folder.name} release failed: {done.stderr.strip().splitlines()[-1]}")


def check_checkout(checkout: Path) -> None:
    if not all((checkout / package / "__init__.py").is_file() for package in _PACKAGES):
        raise InputError(f"{checkout} is not a checkout of iebench. Make one for `baseline=` with `git worktree add`.")


def _linked(checkout: Path, folder: Path) -> _Release:
    (folder / "iebench").mkdir(parents=True)
    for package in _PACKAGES:
        (folder / "iebench" / package).symlink_to((checkout / package).resolve())
    return _Release(folder)


def beside_baseline(bench: Bench, checkout: Path, flags: Sequence[str], views: int, rounds: int) -> Figures:
    """`flags` render `views` views. A render of one view is the start-up, which is taken off."""
    checkouts = {"fast": Path(__file__).parents[2], "baseline": checkout}
    releases = {name: _linked(path, bench.scratch / name) for name, path in checkouts.items()}
    calls = {
        f"{name} {work}": partial(release.render, given)
        for name, release in releases.items()
        for work, given in (("start", _ONE_VIEW), ("whole", flags))
    }
    with one_core():
        first = {name: timed(calls[f"{name} start"]) for name in releases}
        laps = bench.race("Both releases", calls, rounds)
    drawing: dict[str, list[Cost]] = {
        name: list(map(Cost.since, laps[f"{name} whole"], laps[f"{name} start"])) for name in releases
    }
    figures: Figures = {"ratio": typical_ratio(drawing["baseline"], drawing["fast"]).cpu}
    for name in releases:
        figures[name] = {
            "cpu_ms_per_view": 1000 * typical(drawing[name]).cpu / views,
            "start_up_cpu_seconds": typical(laps[f"{name} start"]).cpu,
            "first_start_up_cpu_seconds": first[name].cpu,
        }
    return figures
