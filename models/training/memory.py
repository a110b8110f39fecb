"""The memory that a step needs, counted with fake tensors, and what to do when there is too little."""

import copy
import logging
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch._subclasses.fake_tensor import FakeCopyMode, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from iebench.benchmark.cores import usable_memory
from iebench.benchmark.devices import seeded
from iebench.benchmark.errors import IebenchError, says_out_of_memory
from iebench.benchmark.progress import silenced
from iebench.models.methods import Batch, Method
from iebench.models.training.activation_checkpointing import recomputing
from iebench.models.training.data import first_batch
from iebench.models.training.distributed.hardware import Hardware
from iebench.models.training.setup.run import Run
from iebench.models.training.step import Loss, autocast

logger = logging.getLogger(__name__)

GIB = 1 << 30
_SLACK, _OVERHEAD = 1.15, GIB
"""Beyond its tensors, a step needs room for fragmentation, and for the workspaces of convolutions."""
_MOST_BYTES_A_PIXEL, _MOST_BYTES_A_WEIGHT = 1 << 15, 32
"""Generous: a float32 ResNet-18 keeps about 750 bytes a pixel. Below these, a count is not worth its seconds."""
_LOST_WORKER = ("DataLoader worker", "shared memory", "unable to write to file </torch_")


@dataclass(frozen=True)
class Footprint:
    """A step's memory on one device, in bytes: the `peak` of its tensors, and the `room` that there is for them."""

    peak: int
    room: int
    recomputes: bool

    @property
    def fits(self) -> bool:
        return with_margin(self.peak) <= self.room


def with_margin(peak: int) -> int:
    return int(_SLACK * peak) + min(peak, _OVERHEAD)


def room_on(hardware: Hardware) -> int:
    """What is free on a GPU. Any other device is taken to have this rank's share of the machine's memory."""
    if (device := hardware.own_device).type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return usable_memory() // hardware.rank_info.local_ranks


def footprint(run: Run, hardware: Hardware) -> Footprint:
    """Activations are recomputed only if that is needed, and helps."""
    samples, precision, room = hardware.share_of(run), hardware.precision(run), room_on(hardware)
    kept = Footprint(count_peak(run, samples, precision), room, recomputes=False)
    if kept.fits:
        return kept
    recomputed = Footprint(count_peak(run, samples, precision, recompute=True), room, recomputes=True)
    return recomputed if 0 < recomputed.peak < kept.peak else kept


def must_recompute(run: Run, hardware: Hardware) -> bool:
    """Also refuses a step that a CPU cannot hold, since the system would kill the process without a word."""
    pixels = hardware.share_of(run) * run.method.views * run.config.input_size**2
    weights = sum(each.numel() for each in run.method.parameters())
    if pixels * _MOST_BYTES_A_PIXEL + weights * _MOST_BYTES_A_WEIGHT <= room_on(hardware):
        return False
    found = footprint(run, hardware)
    if found.peak > found.room and hardware.accelerator == "cpu":
        raise too_little_memory(found, run, hardware)
    if not found.fits:
        logger.warning("Memory may run out. %s", too_little_memory(found, run, hardware))
    return found.recomputes


def too_little_memory(found: Footprint, run: Run, hardware: Hardware) -> IebenchError:
    return IebenchError(
        f"A step needs {found.peak / GIB:,.1f} GiB of memory, and this process may have {found.room / GIB:,.1f} GiB. "
        + advice(run, hardware)
    )


def count_peak(run: Run, samples: int, precision: str, recompute: bool = False) -> int:
    """The most bytes that tensors hold at once in a step: weights, moments, the batch, activations and gradients.

    A loss that branches on values cannot be followed, and then the backbone alone is counted. If that cannot be
    followed either, the count is 0.
    """
    example = first_batch(run, 2, torch.device("cpu"))
    for loss in (_whole_loss, _backbone_loss):
        try:
            with silenced("torch._subclasses.fake_tensor", level=logging.CRITICAL), seeded(None):
                return _count(run.method, example, samples, precision, recompute, loss)
        except Exception as error:  # anyone's code, on tensors that have no values; a real step will show a real fault
            logger.debug("Memory could not be counted with %s: %s", loss.__name__, error)
    return 0


def _whole_loss(method: Method, batch: Batch) -> Tensor:
    return Loss(method)(batch).loss


def _backbone_loss(method: Method, batch: Batch) -> Tensor:
    return torch.stack(Method.represent(method, batch)).sum()


def _count(
    real: Method, example: Batch, samples: int, precision: str, recompute: bool, loss: Callable[[Method, Batch], Tensor]
) -> int:
    def enlarged(tensor: Tensor) -> Tensor:
        return torch.empty_strided((samples, *tensor.shape[1:]), _strides(tensor, samples), dtype=tensor.dtype)

    fake = FakeTensorMode(allow_non_fake_inputs=True)
    with FakeCopyMode(fake):
        method = copy.deepcopy(real)
    with fake, _LiveBytes() as live, recomputing(method.backbone, recompute):
        batch = apply_to_collection(example, Tensor, enlarged)
        with autocast(torch.device("cpu"), precision):
            scalar = loss(method, batch)
        scalar.backward()
    # A trained weight has two moments, and the last step's gradient lives through the forward pass.
    state = sum(each.nbytes * (4 if each.requires_grad else 1) for each in real.parameters())
    return live.peak + state + batch.images.numel()  # the images are also there as bytes


def _strides(tensor: Tensor, samples: int) -> list[int]:
    """Those of a tensor that is laid out like this one, but has `samples` rows."""
    strides, size = [0] * tensor.ndim, 1
    for axis in sorted(range(tensor.ndim), key=lambda axis: (tensor.stride(axis), -axis)):
        strides[axis] = size
        size *= max(1, tensor.shape[axis]) if axis else samples
    return strides


class _LiveBytes(TorchDispatchMode):
    """Follows the storage that each operator allocates, until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.now = self.peak = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        made = _storages(result)
        for key in made.keys() - _storages([args, kwargs]).keys():
            self._change(made[key].nbytes())
            weakref.finalize(made[key], self._change, -made[key].nbytes())
        return result

    def _change(self, size: int) -> None:
        self.now += size
        self.peak = max(self.peak, self.now)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    found: list[torch.UntypedStorage] = []
    apply_to_collection(values, Tensor, lambda tensor: found.append(tensor.untyped_storage()))
    return {id(storage): storage for storage in found}


def advice(run: Run, hardware: Hardware) -> str:
    ways = []
    if hardware.accelerator == "cuda":
        ways.append("more `devices=`, which share the batch")
        if hardware.precision(run) == "float32":
            ways.append("`settings={'precision': 'bfloat16'}`")
    ways.append("a smaller `batch_size=` or `image_size=`")
    return f"Give {'; or '.join(ways)}. `dry_run=True` shows the memory to expect."


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a type for this."""
    worded = isinstance(error, RuntimeError | OSError) and says_out_of_memory(error)
    return worded or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def advising_on_memory(run: Run, hardware: Hardware) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, MemoryError) as error:
        if isinstance(error, RuntimeError) and any(words in str(error) for words in _LOST_WORKER):
            if "Original Traceback" in str(error) and "shared memory" not in str(error):
                raise  # the worker's own fault, handed over
            raise IebenchError(
                "A DataLoader worker was lost, most likely for want of memory or of shared memory (/dev/shm). "
                "Give fewer `workers=`, or the job more of both. The last checkpoint is kept."
            ) from error
        if not is_out_of_memory(error):
            raise
        on_device = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
        where = f"The device {hardware.own_device}" if on_device else "This machine"
        raise IebenchError(f"{where} ran out of memory. Any checkpoint is kept. {advice(run, hardware)}") from error
