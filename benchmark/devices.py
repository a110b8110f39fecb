"""From a device's name to the devices that it means on this machine, each known to start."""

import logging
import textwrap
import warnings
from contextlib import suppress

import torch

from iebench.benchmark.errors import InputError
from iebench.benchmark.nvidia import Driver, Gpu, driver_for, find_driver, has_kernels, which_torch

logger = logging.getLogger(__name__)


class DeviceError(InputError):
    """A device cannot be used. `cause` and `remedy` are sentences."""

    def __init__(self, device: str, cause: str, remedy: str) -> None:
        super().__init__(device, cause, remedy)
        self.device, self.cause, self.remedy = device, cause, remedy

    def __str__(self) -> str:
        return f"The device {self.device!r} cannot be used. {self.cause} {self.remedy}"


def find_devices(name: str | torch.device | None = None, slot: int = 0) -> list[torch.device]:
    """`cuda` is every visible GPU, and `auto` or None is CUDA, else MPS, else the CPU. Other names are PyTorch's.

    `auto` is an error where there is a GPU that PyTorch's CUDA cannot run: on the CPU, hours would become weeks.
    Only the device at `slot`, counted round the list, is started, since a process holds memory on each that it starts.
    """
    asked = "auto" if name is None else str(name)
    # PyTorch warns of the same faults, at length and only the first time.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gpus = _gpus(asked, caught) if asked.partition(":")[0] in ("auto", "cuda") else []
        mps = ["mps"] if torch.backends.mps.is_available() else []
        meant = {"auto": gpus or mps or ["cpu"], "cuda": gpus}.get(asked) or [asked]
        try:
            torch.ones(1, device=meant[slot % len(meant)]).add(1).cpu()
        except Exception as error:  # of many kinds, such as AssertionError and DeferredCudaCallError
            if "no kernel image" in str(error):  # CUDA's own words; older releases of PyTorch give no code
                raise _without_kernels(asked, [gpu for gpu in map(_described, meant) if gpu]) from None
            others = gpus or ["cuda"] * (_gpu_count() > 0)
            choices = ", ".join(each for each in ["auto", "cpu", *others, *mps] if each not in (asked, *meant))
            raise DeviceError(asked, f"PyTorch says: {_brief(error)}.", f"Choose from: {choices}.") from None
    return [torch.device(each) for each in meant]


def _gpu_count() -> int:
    """Alone, `device_count` asks NVML, which also counts GPUs that the CUDA runtime cannot start."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _gpus(asked: str, caught: list[warnings.WarningMessage]) -> list[str]:
    """Those that this PyTorch has kernels for. Raises if there are GPUs, but `asked` means none of those."""
    names = [f"cuda:{number}" for number in range(_gpu_count())]
    if not names:
        _refuse_unreached_gpus(asked, caught)
        return []
    architectures = [] if torch.version.hip else torch.cuda.get_arch_list()
    unfit = {name: gpu for name in names if architectures and (gpu := _described(name))}
    unfit = {name: gpu for name, gpu in unfit.items() if not has_kernels(gpu, architectures)}
    if asked in unfit or len(unfit) == len(names):
        raise _without_kernels(asked, [unfit[asked]] if asked in unfit else list(unfit.values()))
    if ":" not in asked:
        for name, gpu in unfit.items():
            logger.warning("Leaving out %s, since PyTorch %s has no kernels for the %s.", name, torch.__version__, gpu)
    return [name for name in names if name not in unfit]


def _described(name: str) -> Gpu | None:
    with suppress(Exception):  # starting the device will then show why
        return Gpu(torch.cuda.get_device_name(name), torch.cuda.get_device_capability(name))
    return None


def _without_kernels(asked: str, gpus: list[Gpu]) -> DeviceError:
    which = " or the ".join(dict.fromkeys(map(str, gpus))) or "GPU"
    cause = f"PyTorch {torch.__version__} has no kernels for the {which}."
    return DeviceError(asked, cause, _or_the_cpu(which_torch(find_driver(), gpus)))


def _refuse_unreached_gpus(asked: str, caught: list[warnings.WarningMessage]) -> None:
    """PyTorch finds no GPU. Returns if that is because there is none, or because it was built for the CPU alone."""
    driver = find_driver()
    said = [_brief(each.message) for each in caught if "CUDA" in str(each.message)]
    if not ((driver.gpus or driver.fault) if driver else said or torch.cuda.device_count()):
        return
    cause, remedy = _why_unreached(driver, said)
    if asked != "auto" or torch.version.cuda or torch.version.hip:
        raise DeviceError(asked, cause, _or_the_cpu(remedy))
    logger.warning("Running on the CPU. %s %s", cause, remedy)


def _why_unreached(driver: Driver | None, said: list[str]) -> tuple[str, str]:
    ours, install = f"PyTorch {torch.__version__}", which_torch(driver, driver.gpus if driver else [])
    if not torch.version.cuda:
        return f"{ours} was built without CUDA, so it cannot use this machine's GPU.", install
    needed = int(torch.version.cuda.partition(".")[0])
    if driver and driver.cuda[0] < needed:
        cause = (
            f"NVIDIA's driver is too old for {ours}: it supports CUDA {driver.cuda[0]}.{driver.cuda[1]}, "
            f"and this build needs CUDA {needed}, from the driver's {driver_for(needed)}."
        )
        return cause, install
    cause = f"{ours} cannot start CUDA {torch.version.cuda}"
    if driver is None:
        return f"{cause} ({said[0] if said else 'the driver may be too old for it'}).", install
    detail = said[0] if said else f"the driver gives error {driver.fault}" if driver.fault else "it gives no reason"
    return f"{cause} ({detail}).", "Check nvidia-smi and CUDA_VISIBLE_DEVICES. After a driver's update, reboot."


def _or_the_cpu(remedy: str) -> str:
    return f"{remedy} To use the CPU, give `device='cpu'`, or set CUDA_VISIBLE_DEVICES to nothing."


def _brief(reason: object) -> str:
    return textwrap.shorten(str(reason), 120).rstrip(".")
