"""A step without Lightning, logs or other ranks: what dry runs and the benchmark take."""

from dataclasses import replace

import torch
from lightning_utilities import apply_to_collection

from iebench.models.methods import Batch, Method
from iebench.models.training.module import output_of
from iebench.models.training.notices import silenced
from iebench.models.training.run import Run
from iebench.models.training.steps import Steps, make_batch


def steps_of(run: Run, samples: int) -> Steps:
    """As if a batch had this many."""
    with silenced("iebench"):  # what an epoch of such batches leaves out is not true of the run
        return Steps(replace(run, config=run.config.model_copy(update={"batch_size": samples})))


def first_batch(run: Run, samples: int, device: torch.device) -> Batch:
    loaded = apply_to_collection(steps_of(run, samples)[0], torch.Tensor, lambda tensor: tensor.to(device))
    return make_batch(run, loaded, run.method.views, torch.Generator().manual_seed(0))


class BareStep:
    """Forward, backward, optimiser and moving average."""

    def __init__(self, method: Method, optimiser: torch.optim.Optimizer, device: torch.device, precision: str) -> None:
        self.method, self.optimiser, self.device = method, optimiser, device
        self.mixed = None if precision == "float32" else getattr(torch, precision)
        self.scaler = torch.GradScaler(device.type, enabled=precision == "float16")

    def __call__(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self.device.type, self.mixed, enabled=self.mixed is not None):
            loss = output_of(self.method, batch).loss
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.method.after_step(0.0)
        return loss.detach()
