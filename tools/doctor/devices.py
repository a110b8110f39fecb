"""PyTorch, the driver and each device. This module can be imported when PyTorch cannot."""

import os
import platform
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from iebench.benchmark.nvidia import SELECTOR, Driver, find_driver, which_torch
from iebench.tools.doctor.checks import Check, Stage

_LAUNCHERS_VARIABLES = ("SLURM_", "TORCHELASTIC_", "RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_REINSTALL = f"Reinstall torch and torchvision together, from {SELECTOR}."


def device_stages(asked: str, scratch: Path) -> Iterator[Stage]:
    """For a process of its own, whose variables it changes. What depends on a failed stage is left out."""
    for name in [name for name in os.environ if name.startswith(_LAUNCHERS_VARIABLES)]:
        del os.environ[name]  # under srun or torchrun too, the step is this process's alone
    os.environ["IEBENCH_CACHE"] = str(scratch / "cache")
    drivers: list[Driver] = []
    yield Stage("driver", partial(_driver, drivers), "Check nvidia-smi, and reinstall NVIDIA's driver.")
    reinstall = which_torch(drivers[0], drivers[0].gpus) if drivers and drivers[0].gpus else _REINSTALL
    yield (imported := Stage("torch", _torch, reinstall))
    if not imported.passed:
        return

    started = []
    for name in _devices_meant(asked, drivers[0] if drivers else None):
        yield (start := Stage(name, _start, reinstall))
        started += [name] * start.passed
    trials = []

    def on_the_cpu(name: str) -> Check:
        from iebench.tools.doctor.trial import Trial

        trials.append(Trial(scratch))
        return Check(name, "ok", f"One training step, with a loss of {trials[0].reference.loss:.4g}.")

    yield (reference := Stage("cpu", on_the_cpu, f"Reinstall iebench with its dependencies. {_REINSTALL}"))
    for name in started if reference.passed else []:
        remedy = f"Do not trust results from {name}. {reinstall} If that does not help, report this output."
        yield Stage(f"{name} training", partial(trials[0].compare_training, name, remedy), remedy)
        yield Stage(f"{name} evaluation", partial(trials[0].compare_evaluation, name, remedy), remedy)


def _driver(drivers: list[Driver], name: str) -> Check:
    if (driver := find_driver()) is None:
        return Check(name, "absent", "This machine has no driver for NVIDIA GPUs.")
    drivers.append(driver)
    detail = f"NVIDIA's, for CUDA up to {driver.cuda[0]}.{driver.cuda[1]}"
    if driver.fault:
        remedy = "Check nvidia-smi. After a driver's update, reboot."
        return Check(name, "warning", f"{detail}, does not start: it gives error {driver.fault}.", remedy)
    return Check(name, "ok", f"{detail}, with {', '.join(map(str, driver.gpus)) or 'no visible GPU'}.")


def _torch(name: str) -> Check:
    import torch
    import torchvision

    torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)  # its compiled part fails beside another torch
    built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm" if torch.version.hip else "no CUDA"
    versions = f"torchvision {torchvision.__version__}, Python {platform.python_version()}"
    return Check(name, "ok", f"PyTorch {torch.__version__}, built with {built}; {versions}.")


def _devices_meant(asked: str, driver: Driver | None) -> list[str]:
    """Also the GPUs that PyTorch cannot run, which `find_devices` would leave out. The CPU is checked anyway."""
    import torch

    if asked not in ("auto", "cuda"):
        return [asked] * (asked != "cpu")
    count = len(driver.gpus) if driver else torch.cuda.device_count()
    gpus = [f"cuda:{number}" for number in range(count)] or ["cuda"] * bool(asked == "cuda" or driver and driver.fault)
    return gpus or ["mps"] * torch.backends.mps.is_available()


def _start(name: str) -> Check:
    import torch

    from iebench.benchmark.devices import DeviceError, find_devices

    try:
        device = find_devices(name)[0]
    except DeviceError as error:
        return Check(name, "failed", error.cause, error.remedy)
    if device.type != "cuda":
        return Check(name, "ok", "It starts.")
    free, total = (size / 2**30 for size in torch.cuda.mem_get_info(device))
    return Check(name, "ok", f"{torch.cuda.get_device_name(device)}, with {free:.1f} of {total:.1f} GiB free.")
