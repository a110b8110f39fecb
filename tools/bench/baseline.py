"""`iebench render` from this release and from another, each run as users run it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from iebench.benchmark.errors import IebenchError, InputError
from iebench.tools.bench.harness import Bench, Cost, Figures, last_line, one_core, timed, typical, typical_ratio

_PACKAGES = ("benchmark", "render", "models", "tools")
_ONE_VIEW = {"demo": True, "limit": 1, "views": 1}


def _render(release: Path, arguments: Mapping[str, object]) -> None:
    """The folder `release` holds its packages as `iebench/<package>`, and its compiled code."""
    environment = os.environ | {"PYTHONPATH": str(release), "NUMBA_CACHE_DIR": str(release / "compiled")}
    with tempfile.TemporaryDirectory(dir=release) as out:
        given = {**arguments, "workers": 1, "out": out}
        flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
        command = [sys.executable, "-m", "iebench.tools", "render", *flags]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise IebenchError(f"The {release.name} release failed: {last_line(done.stderr)}")


def check_checkout(checkout: Path) -> None:
    if not all((checkout / package / "__init__.py").is_file() for package in _PACKAGES):
        raise InputError(f"{checkout} is not a checkout of iebench. Make one for `baseline=` with `git worktree add`.")


def _linked(checkout: Path, folder: Path) -> Path:
    (folder / "iebench").mkdir(parents=True)
    for package in _PACKAGES:
        (folder / "iebench" / package).symlink_to((checkout / package).resolve())
    return folder


def beside_baseline(bench: Bench, checkout: Path, arguments: Mapping[str, object], views: int, rounds: int) -> Figures:
    """Time both releases on `arguments`, which render `views` views.

    The time of a one-view render is subtracted as start-up.
    """
    checkouts = {"fast": Path(__file__).parents[2], "baseline": checkout}
    releases = {name: _linked(path, bench.scratch / name) for name, path in checkouts.items()}
    calls = {
        f"{name} {work}": partial(_render, release, given)
        for name, release in releases.items()
        for work, given in (("start", _ONE_VIEW), ("whole", arguments))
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
