"""How long jobs report their progress without printing."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with (done, total). Work that was done before the first call does not count towards the rate."""


def no_progress(done: int, total: int) -> None:
    """The default: report to nobody."""
