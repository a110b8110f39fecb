"""All printing. Results go to stdout; progress, notices and errors to stderr."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import progress as bars
from rich.console import Console, RenderableType

from iebench.benchmark.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 10.0


def _console(stderr: bool = False) -> Console:
    # Users' text is never markup. In a log, tables get the room that they need.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(message: str) -> None:
    """A line for the person, on stderr."""
    _console(stderr=True).print(message, soft_wrap=True)


def report(result: Mapping[str, Any], as_json: bool, *text: RenderableType) -> None:
    """A command's result: `result` as the only thing on stdout with --json, else `text` (strings or rich tables)."""
    if as_json:
        sys.stdout.write(json.dumps(result, default=str) + "\n")
        return
    for part in text:
        _console().print(part, soft_wrap=isinstance(part, str))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def showing_logs() -> Iterator[None]:
    logger, handler = logging.getLogger("iebench"), _Notices()
    previous = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous[0])
        logger.propagate = previous[1]


class _Pace:
    """The rate since the first report, so that resumed work does not flatter it."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.first: tuple[float, int] | None = None

    def describe(self, done: int, total: int) -> str:
        now = time.monotonic()
        if self.first is None or done < self.first[1]:
            self.first = now, done
        text = f"{done:,}/{total:,} {self.unit}"
        if done > self.first[1] and now > self.first[0]:
            rate = (done - self.first[1]) / (now - self.first[0])
            text += f", {rate:,.1f}/s, ETA {timedelta(seconds=round(max(total - done, 0) / rate))}"
        return text


@contextmanager
def progress_bar(label: str, unit: str) -> Iterator[Progress]:
    """A bar with rate and ETA on a terminal, and an occasional plain line in a log."""
    pace = _Pace(unit)
    if not sys.stderr.isatty():
        last_line = 0.0

        def log_line(done: int, total: int) -> None:
            nonlocal last_line
            text = pace.describe(done, total)
            if done == total or time.monotonic() - last_line >= _SECONDS_BETWEEN_LOG_LINES:
                last_line = time.monotonic()
                say(f"{label}: {text}")

        yield log_line
        return
    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[pace]}", markup=False),
    ]
    with bars.Progress(*columns, console=Console(file=sys.stderr), redirect_stdout=False) as display:
        task = display.add_task(label, total=None, pace="", visible=False)
        yield lambda done, total: display.update(
            task, completed=done, total=total, pace=pace.describe(done, total), visible=True
        )
