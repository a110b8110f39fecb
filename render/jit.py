"""How Numba functions are compiled and cached.

Numba checks only a function's own file for changes, not its callees or the constants that it reads. So machine code
is kept in a folder named after a digest of all the source that it may depend on, and can never be stale.
"""

import hashlib
import io
import logging
import os
import pickletools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from numba import types
from numba.core import event

from iebench.benchmark import camera
from iebench.benchmark.io.files import cache_folder

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_config: Any = numba.config
_TIGHT = {"fastmath": {"contract"}, "_nrt": False}


def jit(function: Function) -> Function:
    """Compile on first use and cache on disk. Division by zero gives inf or NaN, as in NumPy."""
    return _cached(function)


def inline(function: Function) -> Function:
    """A helper that only compiled code calls."""
    return _inlined(function)


def kernel(function: Function) -> Function:
    """Like `jit`, for inner loops: it counts no references, so it cannot allocate, and calls only `kernel_part`s."""
    return _cached(function, **_TIGHT)


def kernel_part(function: Function) -> Function:
    """A helper of `kernel`s. It is always inlined, so that fresh and cached code round alike."""
    return _inlined(function, **_TIGHT)


def of_fixed_types(kernel: Function) -> Function:
    """For a kernel whose arguments always have the same types: only the first call takes the time to look at them."""
    compiled: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        compiled = compiled or cast(Any, kernel).compile(tuple(map(numba.typeof, arguments)))
        return compiled(*arguments)

    return cast(Function, call)


@contextmanager
def announce_compilation(what: str) -> Iterator[None]:
    """Log it if anything inside the block is really compiled, as opposed to loaded from the cache."""
    announcer = _Announcer(what)
    with event.install_listener("numba:compile", announcer):
        yield
    if announcer.began is not None:
        logger.info("Compiled %s in %.0f s.", what, time.monotonic() - announcer.began)


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self.what = what
        self.began: float | None = None

    def on_start(self, event: Any) -> None:
        if self.began is None:
            self.began = time.monotonic()
            logger.info("Compiling %s for this machine. This happens once.", self.what)

    def on_end(self, event: Any) -> None:
        pass


def _inlined(function: Function, **options: Any) -> Function:
    options |= {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    helper: Any = numba.njit(error_model="numpy", **options)(function)
    if typed := getattr(helper, "get_call_template", None):
        # Or else Numba compiles the helper again for each constant that it is given.
        helper.get_call_template = lambda kinds, keywords: typed(tuple(map(types.unliteral, kinds)), keywords)
    return cast(Function, helper)


def _cached(function: Function, **options: Any) -> Function:
    folder = _machine_code_folder(Path(function.__code__.co_filename).parent)
    options |= {"cache": folder is not None, "no_cfunc_wrapper": True}
    # Numba reads this setting while it decorates; other users of Numba in the process keep their own.
    users_folder, _config.CACHE_DIR = _config.CACHE_DIR, str(folder or "")
    try:
        return cast(Function, numba.njit(error_model="numpy", **options)(function))
    finally:
        _config.CACHE_DIR = users_folder


@cache
def _machine_code_folder(package: Path) -> Path | None:
    """The first writable place: $NUMBA_CACHE_DIR, beside the source, or the user's cache."""
    digest = hashlib.sha256(
        f"{numba.__version__} {_config.BOUNDSCHECK} {llvmlite.binding.get_host_cpu_name()}".encode()
    )
    for source in (
        Path(__file__),
        Path(__file__).with_name("scene.py"),
        Path(camera.__file__),
        *sorted(package.glob("*.py")),
    ):
        digest.update(source.read_bytes())
    places: list[str | Path | None] = [os.environ.get("NUMBA_CACHE_DIR"), package / "__pycache__", cache_folder()]
    for root in filter(None, places):
        folder = Path(root, f"compiled-{digest.hexdigest()[:16]}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        _remove_damaged(folder)
        return folder
    logger.warning(
        "No folder can keep compiled code, so every process compiles. Set NUMBA_CACHE_DIR to a writable one."
    )
    return None


def _remove_damaged(folder: Path) -> None:
    """Numba compiles again when a file of its cache is absent, but fails on every run when one is cut short."""
    for file in folder.rglob("*.nb[ic]"):
        with suppress(OSError):  # another process may have removed it
            if not _holds_pickles(file.read_bytes(), 2 if file.suffix == ".nbi" else 1):
                file.unlink()


def _holds_pickles(content: bytes, count: int) -> bool:
    """Walks them without loading, which would import the modules that are being defined."""
    stream = io.BytesIO(content)
    try:
        for _ in range(count):
            for _ in pickletools.genops(stream):
                pass
    except ValueError:
        return False
    return True
