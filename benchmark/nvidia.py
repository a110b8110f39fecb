"""What NVIDIA's driver says of itself and its GPUs, and which build of PyTorch suits them. It needs no PyTorch."""

import ctypes
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

SELECTOR = "pytorch.org/get-started/locally"

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
_NO_DEVICE = 100  # of CUresult
_FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""The first release of the driver for each major version of CUDA. It runs the builds for all its minor versions."""


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


class Driver(NamedTuple):
    cuda: tuple[int, int]
    """The newest version of CUDA that it supports."""
    gpus: list[Gpu]
    """Those that this process may use, numbered as PyTorch numbers them."""
    fault: int = 0
    """CUDA's error code, if the driver does not start."""


class _Build(NamedTuple):
    cuda: tuple[int, int]
    oldest_gpu: tuple[int, int]
    newest_gpu: tuple[int, int]
    where: str = ""


_BUILDS = [  # PyTorch's for x86-64, by preference
    _Build((13, 0), (7, 5), (12, 9)),
    _Build((12, 6), (5, 0), (9, 0)),
    _Build((12, 8), (7, 5), (12, 9), ", under its previous versions"),
    _Build((11, 8), (5, 0), (9, 0), ", under its previous versions (2.7)"),
]


def find_driver() -> Driver | None:
    """None without one. This takes no memory on any GPU."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(cuda, function)(ctypes.byref(answer), *arguments)
        return answer.value

    def describe(device: int) -> Gpu:
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", each, device) for each in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        return Gpu(name.value.decode(errors="replace"), (major, minor))

    if not (number := ask("cuDriverGetVersion")):  # the toolkit's stub
        return None
    version = number // 1000, number % 1000 // 10
    if fault := cuda.cuInit(0):
        return Driver(version, [], 0 if fault == _NO_DEVICE else fault)
    return Driver(version, [describe(ask("cuDeviceGet", each)) for each in range(ask("cuDeviceGetCount"))])


def has_kernels(gpu: Gpu, architectures: Sequence[str]) -> bool:
    """Machine code, `sm_86`, runs on the later GPUs of its generation, and PTX, `compute_86`, on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if gpu.capability >= (int(major), int(minor)) and (kind == "compute" or gpu.capability[0] == int(major)):
            return True
    return False


def driver_for(cuda_major: int) -> str:
    release = _FIRST_DRIVERS.get(cuda_major)
    return f"release {release} or later" if release else f"a release for CUDA {cuda_major}"


def which_torch(driver: Driver | None, gpus: Sequence[Gpu]) -> str:
    """A sentence that names the build to install, and the driver too if no build suits this one."""
    fitting = [each for each in _BUILDS if all(each.oldest_gpu <= gpu.capability <= each.newest_gpu for gpu in gpus)]
    if not fitting:
        return f"See {SELECTOR} for a build of torch and torchvision that supports it; iebench knows of none."
    if driver is None:  # so prefer what more drivers run
        fitting.sort(key=lambda build: build.cuda[0] != 12)
    runnable = [build for build in fitting if driver is None or build.cuda[0] <= driver.cuda[0]]
    build = (runnable or fitting)[0]
    first = "Reinstall" if runnable else f"Update NVIDIA's driver to {driver_for(build.cuda[0])}, and reinstall"
    return f"{first} torch and torchvision from {SELECTOR}, choosing CUDA {build.cuda[0]}.{build.cuda[1]}{build.where}."
