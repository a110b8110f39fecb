"""One writer at a time: by the kernel's lock, or by a lease on a file system that has none."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from iebench.benchmark.errors import IebenchError, InputError
from iebench.benchmark.io.leases import lease

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 0.1
_held: set[int] = set()


class NoLocksError(OSError):
    """The file system cannot lock: NFS without its lock service gives ENOLCK, and Lustre without `flock` ENOSYS."""


@contextmanager
def exclusive(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold the lock `path`. While another process has it, raise the message `busy`, or without one wait."""
    with ExitStack() as stack:
        has_waited = False
        while True:
            try:
                _acquire(path, stack)
                break
            except BlockingIOError as error:
                if busy:
                    raise IebenchError(f"{busy} It holds the lock {error.filename}.") from None
                if not has_waited:
                    logger.info("Waiting for another process, which holds the lock %s.", error.filename)
                has_waited = True
                time.sleep(_SECONDS_BETWEEN_TRIES)
            except PermissionError:
                raise InputError(
                    f"{path.parent} is not writable, so the lock {path.name} cannot be made. Choose another folder."
                ) from None
            except OSError as error:
                if error.errno != errno.EROFS:
                    raise
                break  # nobody can write there, and what is already there can be read
        yield


def _acquire(path: Path, stack: ExitStack) -> None:
    try:
        stack.enter_context(kernel_lock(path))
    except NoLocksError:
        stack.enter_context(lease(path))


@contextmanager
def kernel_lock(path: Path) -> Iterator[None]:
    """A lock that ends with its process. Raises BlockingIOError if another has it, or NoLocksError."""
    descriptor, owner = _locked_descriptor(path), os.getpid()
    _held.add(descriptor)
    try:
        yield
    finally:
        if os.getpid() == owner:
            with suppress(OSError):
                path.unlink()
            _held.remove(descriptor)
            os.close(descriptor)


def _locked_descriptor(path: Path) -> int:
    if sys.platform == "win32":
        raise NoLocksError(errno.ENOSYS, os.strerror(errno.ENOSYS), str(path))
    import fcntl

    while True:
        with ExitStack() as unless_kept:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            unless_kept.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise BlockingIOError(errno.EAGAIN, "Another process holds the lock", str(path)) from None
                if error.errno == errno.ESTALE:  # NFS's word for a file that its holder has just deleted
                    continue
                path.unlink(missing_ok=True)
                raise NoLocksError(error.errno, error.strerror, str(path)) from None
            # The last holder may have deleted the file after it was opened here.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    unless_kept.pop_all()
                    return descriptor


def _let_go_in_a_fork() -> None:
    """A loading process would keep the lock of a run that was killed."""
    while _held:
        os.close(_held.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_a_fork)


@contextmanager
def output_folder(out: Path, writer: str) -> Iterator[None]:
    """Make the folder `out`, and keep any other `writer` out of it meanwhile."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder as `out=`.")
    out.mkdir(parents=True, exist_ok=True)
    with exclusive(
        out / f".{writer}.lock", f"Another iebench {writer} is writing to {out}. Wait for it, or choose another `out=`."
    ):
        yield
