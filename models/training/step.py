"""One optimiser step, in mixed precision and over all ranks where the run asks for them."""

import logging
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from iebench.benchmark.errors import InputError
from iebench.models.methods import Batch, Method, Output

logger = logging.getLogger(__name__)

MOST_BAD_STEPS = 20
_STEPS_BETWEEN_COPIES = 16
_SMALLEST_SCALE = 2.0**-14
"""The scaler halves its factor, from 2^16, whenever a gradient is not finite."""


class Loss(nn.Module):
    """A method whose output has a gradient through its loss alone, so that DDP can tell which weights are unused."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, batch: Batch) -> Output:
        output = self.method(batch)
        if not isinstance(output, Output):
            title = self.method.title or type(self.method).__name__
            raise InputError(f"{title}.forward must return iebench.models.Output(loss, features).")
        terms = {name: term.detach() for name, term in output.terms.items()}
        return Output(output.loss, output.features.detach(), terms)


class TrainingStep:
    """The forward and backward passes, the optimiser's step and the method's `after_step`."""

    def __init__(self, method: Method, optimiser: torch.optim.Optimizer, device: torch.device, precision: str) -> None:
        self.method, self.optimiser, self.device, self.precision = method, optimiser, device, precision
        self.loss: nn.Module = Loss(method)
        self.scaler = torch.GradScaler(device.type, enabled=precision == "float16")

    def distribute(self, find_unused_parameters: bool) -> None:
        is_renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters  # in newer releases
        own_buffers: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
        self.loss = DistributedDataParallel(
            self.loss,
            device_ids=[self.device] if self.device.type == "cuda" else None,
            gradient_as_bucket_view=True,
            find_unused_parameters=find_unused_parameters,
            **own_buffers,
        )

    def __call__(self, batch: Batch, progress: float = 0.0) -> Output:
        with torch.enable_grad():  # the caller of `train` may have switched gradients off
            with autocast(self.device, self.precision):
                output = self.loss(batch)
            self.optimiser.zero_grad()
            self.scaler.scale(output.loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.method.after_step(progress)
        return output._replace(loss=output.loss.detach())


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """With its cache, the gradients of a weight that is used twice would be summed in the low precision."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision), cache_enabled=False)


class OverflowWatch:
    """A check that tells a single overflow, whose step the float16 scaler skips, from a run that has diverged.

    `bad_steps` counts the latest steps in a row whose loss was not finite, on any rank.
    """

    def __init__(self, method: nn.Module, scaler: torch.GradScaler, total_steps: int) -> None:
        self.method, self.scaler = method, scaler
        self.bad_steps, self.most_bad_steps = 0, min(MOST_BAD_STEPS, total_steps)
        self._buffers = self._copy_buffers()

    def has_diverged(self, step: int, bad: bool) -> bool:
        """Call after each step. All ranks get the same answer."""
        if not bad:
            self.bad_steps = 0
            if step % _STEPS_BETWEEN_COPIES:
                return False
            self._buffers = self._copy_buffers()
            return self.scaler.get_scale() < _SMALLEST_SCALE
        self.bad_steps += 1
        # The scaler spares the weights, but batch norm has taken the overflow into its running statistics.
        for name, buffer in self.method.named_buffers():
            if name in self._buffers and self._buffers[name].shape == buffer.shape:
                buffer.detach().copy_(self._buffers[name])
        if self.bad_steps >= self.most_bad_steps or not all(each.isfinite().all() for each in self.method.parameters()):
            return True
        if self.bad_steps == 1:
            logger.warning("The loss of step %d is not finite. The weights are, so the run goes on.", step)
        return False

    def _copy_buffers(self) -> dict[str, Tensor]:
        return {name: buffer.detach().clone() for name, buffer in self.method.named_buffers()}
