"""Where DeepGaze runs, and in how many workers."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from iebench.benchmark.builder import Execution
from iebench.benchmark.builder.sbatch import gpus_asked, sets_memory
from iebench.benchmark.cores import usable_cores
from iebench.benchmark.devices import find_devices

logger = logging.getLogger(__name__)

# A worker's peak is in start-up, while the checkpoint and the compiled backbones are both held.
_WORKER_BYTES = 2 << 30
_SLURM_WORKERS = 4


def place_workers(name: str, execution: Execution) -> tuple[str, Execution]:
    """The device that workers are told to use, and the execution with defaults that suit DeepGaze."""
    if execution.executor == "slurm":
        gpu_count = gpus_asked(execution.slurm) or 0
        if not sets_memory(execution.slurm):
            workers = execution.workers or max(gpu_count, _SLURM_WORKERS)
            execution = replace(execution, slurm={**execution.slurm, "memory": f"{3 * workers}G"})
        if name == "auto" and not gpu_count:
            logger.info("DeepGaze runs on the cluster's CPUs. For GPUs, give `slurm={'gpus': 1}`.")
        return ("cuda" if gpu_count else "cpu") if name == "auto" else name, execution
    if execution.ray_address:  # this machine's devices say nothing of the cluster's
        if name == "auto":
            logger.info("DeepGaze runs on the cluster's CPUs. For GPUs, give `device='cuda'`.")
        return "cpu" if name == "auto" else name, execution
    devices = [str(device) for device in find_devices(name)]
    logger.info("DeepGaze runs on %s.", ", ".join(devices))
    execution = replace(execution, workers=execution.workers or _default_workers(devices))
    return devices[0].partition(":")[0] if name == "auto" else name, execution


def _default_workers(devices: list[str]) -> int:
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
