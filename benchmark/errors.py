"""The errors that iebench raises on purpose. Each message names the cause and the remedy.

Messages are written for a Python caller, with arguments and calls in backticks: `out=`, `split="hash"`,
`render_dataset(masks=True)`. The command line shows those as its flags and commands.
"""

import errno
import sys
import textwrap
import traceback
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import FrameType

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
"""The numbers of an OSError that means that the output's disk is full or read-only."""
_OUT_OF_MEMORY = ("allocate memory", "out of memory", "bad_alloc", "alloc_failed", "could not create a memory")
_MOST_FRAMES = 12


class IebenchError(Exception):
    """The base of every error that iebench raises on purpose. The command line exits with 1."""


class InputError(IebenchError, ValueError):
    """An error in a file or an argument. The command line exits with 2."""


class LimitError(InputError):
    """An error for an input that is past a documented limit."""


class DamagedDatasetError(IebenchError):
    """An error for stored bytes that differ from what the manifest or the index recorded."""


class TransientError(IebenchError):
    """An error that may go away, as when an input's disk is unmounted. It does not mean that the input is bad."""


class StoppedError(IebenchError):
    """An error for training that a signal or a time limit has stopped. It has been saved, and can go on."""


class RequeuedError(StoppedError):
    """An error for stopped training whose Slurm job will start again by itself."""


class FailedInputsError(InputError):
    """An error for too many unusable inputs. The dataset has been finished without them."""


class MissingDependencyError(IebenchError):
    """An error for an optional package or program that is missing. `extra` is the extra that installs it, if any."""

    def __init__(self, message: str, extra: str | None = None) -> None:
        super().__init__(message)
        self.extra = extra


def choose(what: str, name: str, options: Iterable[str]) -> str:
    """Return `name` if it is among `options`, else raise an error that lists them."""
    valid = list(options)
    if name not in valid:
        raise InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(valid)}.")
    return name


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingDependencyError(
            f"{purpose} needs {module}. In iebench's folder, run: pip install '.[{extra}]'", extra
        )


def one_line(error: BaseException) -> str:
    """A library's error, for the brackets of one of ours."""
    return textwrap.shorten(f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}", 200)


def says_out_of_memory(error: BaseException) -> bool:
    """PyTorch's allocators and ONNX Runtime's share no type of error, so their words must tell."""
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


def user_frames(error: BaseException) -> list[str]:
    """The innermost frames of the user's own code that led to `error`, or to its cause. Each is formatted."""
    found = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_users(frame)]
    own = traceback.StackSummary.extract(iter(found[-_MOST_FRAMES:])).format()
    if error.__cause__:
        return own + user_frames(error.__cause__)
    return own + getattr(error, "frames_in_child", [])


def _is_users(frame: FrameType) -> bool:
    """Whether the frame is neither ours, nor Python's, nor an installed package's."""
    package, file = str(frame.f_globals.get("__name__")).partition(".")[0], Path(frame.f_code.co_filename)
    is_installed = package in sys.stdlib_module_names or {"site-packages", "dist-packages"} & set(file.parts)
    return package != "iebench" and not is_installed and file.is_file()
