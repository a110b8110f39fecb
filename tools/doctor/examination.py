"""Runs the checks. Those that load compiled code get a process each, since a broken library may crash or hang it."""

import contextlib
import os
import queue
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from iebench.benchmark.io.processes import Answer, Child, Events
from iebench.render.engines import ENGINES
from iebench.tools.doctor import machine
from iebench.tools.doctor.checks import Check, Stage, failure
from iebench.tools.doctor.devices import device_stages
from iebench.tools.doctor.engines import engine_stages

SECONDS_FOR_A_STAGE = 180.0

Stages = Callable[[], Iterable[Stage]]


class _Running(NamedTuple):
    name: str
    remedy: str
    deadline: float


def examine(device: str) -> list[Check]:
    with contextlib.ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="iebench-")))
        except OSError as error:
            return [failure("temporary folder", error, "Set TMPDIR to a folder that you can write to.")]
        groups: dict[str, Stages] = {"torch": partial(device_stages, device, scratch)}
        groups |= {f"engine {name}": partial(engine_stages, name) for name in ENGINES}
        found = _in_children(groups)
    return [*found, machine.cache(), *machine.locks(), *machine.shared_memory(), *machine.extras()]


def _serve(stages: Stages, messages: Iterator[Any], answer: Answer) -> None:
    warnings.simplefilter("ignore")  # the libraries' hints are about these trials, not the user's work
    for stage in stages():
        answer("begun", (stage.name, stage.remedy))
        answer("check", stage.run())
    answer("finished", None)


def _in_children(groups: dict[str, Stages]) -> list[Check]:
    """All groups at once. A stage that takes its process with it has failed, and the rest of its group is not run."""
    events: Events = queue.SimpleQueue()
    found: dict[Child, list[Check]] = {}
    running: dict[Child, _Running] = {}

    def begin(child: Child, name: str, remedy: str) -> None:
        running[child] = _Running(name, remedy, time.monotonic() + SECONDS_FOR_A_STAGE)

    def fail(child: Child, detail: str) -> None:
        name, remedy, _ = running.pop(child)
        found[child].append(Check(name, "failed", detail, remedy))

    try:
        for name, stages in groups.items():
            child = Child(partial(_serve, stages), events, {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "2")})
            found[child] = []
            begin(child, name, "Reinstall iebench with its dependencies.")
        while running:
            first = min(running, key=lambda each: running[each].deadline)
            try:
                child, kind, content = events.get(timeout=max(0, running[first].deadline - time.monotonic()))
            except queue.Empty:
                fail(first, f"It hung: no result in {SECONDS_FOR_A_STAGE:g} s.")
                first.kill()
                continue
            if child not in running:
                continue
            if kind == "begun":
                begin(child, *content)
            elif kind == "check":
                found[child].append(content)
            elif kind == "finished":
                del running[child]
            elif kind in ("raised", "ended"):
                fail(child, f"It crashed its process ({content}).")
    finally:
        for child in found:
            child.kill()
    return [check for checks in found.values() for check in checks]
