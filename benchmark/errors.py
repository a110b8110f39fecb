"""The errors that iebench raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterable


class IebenchError(Exception):
    """A job failed. The command line exits with 1."""


class InputError(IebenchError, ValueError):
    """A file, flag or argument is wrong. The command line exits with 2."""


class DamagedDatasetError(IebenchError):
    """Stored bytes are not what the manifest or the index recorded."""


class MissingDependencyError(IebenchError):
    """An optional package or program is needed; the message says what to install."""


def choose(what: str, name: str, options: Iterable[str]) -> str:
    """Return `name` if it is among `options`, else raise an error that lists them."""
    valid = list(options)
    if name not in valid:
        raise InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(valid)}.")
    return name
