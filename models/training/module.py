"""A method as a LightningModule: its batches, its optimiser and its step."""

from typing import Any

import torch
from pytorch_lightning import LightningModule

from iebench.benchmark.errors import InputError
from iebench.models.methods import Batch, Output
from iebench.models.training.feed import Feed
from iebench.models.training.job import Job, seed_for
from iebench.models.training.optimisation import build_optimiser, learning_rate
from iebench.models.training.steps import Steps, fits_in_memory
from iebench.models.training.views import make_batch


class TrainingModule(LightningModule):
    """`step` counts the steps completed since the run first began."""

    def __init__(self, job: Job, step: int, workers: int) -> None:
        super().__init__()
        self.job, self.method, self.step, self.workers = job, job.method, step, workers
        self.feed: Feed | None = None

    @property
    def epoch(self) -> int:
        return self.step // self.job.steps_per_epoch

    def train_dataloader(self) -> Feed:
        cache = not self.workers and fits_in_memory(self.job)
        steps = Steps(self.job, self.global_rank, self.trainer.world_size, cache)
        self.feed = Feed(steps, range(self.step, self.job.total_steps), self.workers, self.device.type == "cuda")
        return self.feed

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimiser(self.method, self.job.config)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> tuple[Batch, Batch | None]:
        """The step's batch, and now and then a labelled one for the online probe."""
        seed = seed_for("step", self.job.config.seed, self.step, self.global_rank)
        generator = torch.default_generator.manual_seed(seed)  # dropout draws from it too
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
        views = make_batch(self.job, batch, self.method.views, generator)
        return views, make_batch(self.job, batch["labelled"], 1, generator) if "labelled" in batch else None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = learning_rate(self.job.config, self.epoch)

    def training_step(self, batches: tuple[Batch, Batch | None]) -> dict[str, Any]:
        output = self.method(batches[0])
        if not isinstance(output, Output):
            raise InputError(f"{self.job.title}.forward must return iebench.models.Output(loss, features).")
        terms = {name: term.detach() for name, term in output.terms.items()}
        return {"loss": output.loss, "features": output.features.detach(), "terms": terms}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.method.after_step(self.epoch / self.job.config.epochs)
        self.step += 1
