"""Where DeepGaze runs, and in how many workers."""

import os
import re
from contextlib import suppress
from pathlib import Path

from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import InputError

# A worker's peak is in start-up, while the checkpoint and the compiled backbones are both held.
_WORKER_BYTES = 2 << 30


def check_device_name(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    return name


def find_devices(name: str) -> list[str]:
    """The devices of this machine that a name stands for; workers take them in turn. `cuda` is every GPU."""
    import torch

    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    meanings = {
        "auto": gpus or mps or ["cpu"],
        "cpu": ["cpu"],
        "cuda": gpus,
        "mps": mps,
        **{gpu: [gpu] for gpu in gpus},
    }
    if not (devices := meanings.get(check_device_name(name))):
        raise InputError(f"PyTorch finds no device {name} here. Choose from: {', '.join(['cpu', *gpus, *mps])}.")
    return devices


def default_workers(devices: list[str]) -> int:
    """One for each GPU; on a CPU one for each core, as far as memory allows."""
    if devices != ["cpu"]:
        return len(devices)
    return max(1, min([usable_cores(), *(limit // _WORKER_BYTES - 1 for limit in _memory_limits())]))


def _memory_limits() -> list[int]:
    limits = []
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limits
