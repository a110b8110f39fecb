"""Shared memory that a worker uses again, once every process has let go of the batch that was in it.

A fresh segment costs the kernel half as much time as decoding its images. So a worker keeps a few, and lends each
through a descriptor that holds a lock. Copies of the descriptor and mappings of it share that lock, and the kernel
lifts it only when the last of them is gone. Linux only.
"""

import os
from collections.abc import Iterable
from typing import Any

import torch

_MOST_KEPT = 8
_kept: list[int] = []


def can_lend() -> bool:
    by_descriptor = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
    return by_descriptor and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")


def lend(parts: Iterable[Any]) -> torch.Tensor:
    """Buffers, one after the other, as bytes that can go to another process without a copy."""
    with open(_borrow(), "wb") as file:
        file.writelines(parts)
        size = file.truncate()
        storage = torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), size)  # type: ignore[attr-defined]
        return torch.empty(0, dtype=torch.uint8).set_(storage)


def _borrow() -> int:
    for segment in _kept:
        if (descriptor := _locked(segment)) is not None:
            return descriptor
    segment = os.memfd_create("iebench-batch")
    if len(_kept) == _MOST_KEPT or (descriptor := _locked(segment)) is None:
        return segment
    _kept.append(segment)
    return descriptor


def _locked(segment: int) -> int | None:
    import fcntl

    descriptor = os.open(f"/proc/self/fd/{segment}", os.O_RDWR)  # unlike `dup`, this gives it a lock of its own
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor
