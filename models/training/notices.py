"""Keeps other libraries, and the ranks after the first, from logging."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced(*names: str, level: int = logging.ERROR) -> Iterator[None]:
    before = {log: log.level for log in map(logging.getLogger, names)}
    for log in before:
        log.setLevel(level)
    try:
        yield
    finally:
        for log, earlier in before.items():
            log.setLevel(earlier)
