"""Tells a passing overflow, whose step the float16 scaler skips, from a run that has diverged."""

import logging

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

MOST_BAD_STEPS = 20
_STEPS_BETWEEN_COPIES = 16
_SMALLEST_SCALE = 2.0**-14
"""The scaler halves its factor, from 2^16, whenever a gradient is not finite."""


class OverflowWatch:
    """`bad_steps` counts the latest steps in a row whose loss was not finite, on any rank."""

    def __init__(self, method: nn.Module, scaler: torch.GradScaler | None, total_steps: int) -> None:
        self.method, self.scaler = method, scaler
        self.bad_steps, self.patience = 0, min(MOST_BAD_STEPS, total_steps)
        self._buffers = self._copy_buffers()

    def has_diverged(self, step: int, bad: bool) -> bool:
        """Call after each step. All ranks get the same answer."""
        if not bad:
            self.bad_steps = 0
            if step % _STEPS_BETWEEN_COPIES:
                return False
            self._buffers = self._copy_buffers()
            return self.scaler is not None and self.scaler.get_scale() < _SMALLEST_SCALE
        self.bad_steps += 1
        # The scaler spares the weights, but batch norm has taken the overflow into its running statistics.
        for name, buffer in self.method.named_buffers():
            if name in self._buffers and self._buffers[name].shape == buffer.shape:
                buffer.detach().copy_(self._buffers[name])
        if self.bad_steps >= self.patience or not all(each.isfinite().all() for each in self.method.parameters()):
            return True
        if self.bad_steps == 1:
            logger.warning("The loss of step %d is not finite. The weights are, so the run goes on.", step)
        return False

    def _copy_buffers(self) -> dict[str, Tensor]:
        return {name: buffer.detach().clone() for name, buffer in self.method.named_buffers()}
