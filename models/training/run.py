"""Trains a job into a folder, from its start or from the checkpoint there."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch._dynamo.exc import TorchDynamoException

from iebench.benchmark.errors import IebenchError
from iebench.benchmark.progress import Progress, no_progress
from iebench.models.checkpoints.encoder import load_weights
from iebench.models.training.folder import CHECKPOINT, claimed, earlier_run, write_config
from iebench.models.training.hardware import Hardware, build_trainer
from iebench.models.training.job import Job
from iebench.models.training.module import TrainingModule
from iebench.models.training.supervisor import Supervisor
from iebench.models.training.views import memory_format

logger = logging.getLogger(__name__)


def train(job: Job, folder: Path, hardware: Hardware, progress: Progress = no_progress) -> dict[str, Any] | None:
    """Returns a summary on rank 0, and None on the others. Only rank 0 writes, logs and raises for an early end."""
    with ExitStack() as stack:
        # Lightning's hints are about arguments that the user does not give.
        stack.enter_context(_silenced("pytorch_lightning", "lightning_fabric"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = build_trainer(job, hardware, folder)
        stack.enter_context(claimed(folder) if trainer.is_global_zero else _silenced("iebench"))
        first_step, earlier = 0, {}
        if checkpoint := earlier_run(folder, job):
            load_weights(job.method, checkpoint.pop("model"), folder / CHECKPOINT)  # type: ignore[misc]
            first_step, earlier = checkpoint["step"], checkpoint["training"]
        history = earlier.get("history", [])
        if first_step < job.total_steps:
            if trainer.is_global_zero:
                write_config(folder, job)
            _announce(job, hardware, first_step)
            module = TrainingModule(job, first_step, hardware.workers_for(job))
            supervisor = Supervisor(module, folder, earlier, progress)
            _fit(trainer, supervisor, hardware)
            if supervisor.recorder:
                _raise_if_unfinished(supervisor)
                history = supervisor.recorder.logs.history
    if not trainer.is_global_zero:
        return None
    return {
        "method": job.name,
        "title": job.title,
        "checkpoint": str(folder / CHECKPOINT),
        "epochs": job.config.epochs,
        "steps": job.total_steps,
        "resumed_from_step": first_step,
        "device": hardware.accelerator,
        "precision": hardware.precision(job),
        "metrics": history[-1],
        "config": job.settings,
    }


def _fit(trainer: Trainer, supervisor: Supervisor, hardware: Hardware) -> None:
    module = supervisor.module
    module.to(memory_format=memory_format(trainer.strategy.root_device))
    if hardware.compile:
        module.method.compile()
    trainer.callbacks.append(supervisor)  # type: ignore[attr-defined]
    try:
        with torch.random.fork_rng(devices=[]):
            trainer.fit(module)
    except torch.OutOfMemoryError as error:
        raise IebenchError("The device ran out of memory. Give a smaller --batch-size or more --devices.") from error
    except TorchDynamoException as error:
        raise IebenchError(
            f"torch.compile failed: {str(error).strip().splitlines()[0]}. Leave out --compile."
        ) from error
    finally:
        supervisor.close()
    if hardware.ranks > 1:
        torch.distributed.barrier()  # a launcher may end rank 0 as soon as another rank has left
        torch.distributed.destroy_process_group()


def _announce(job: Job, hardware: Hardware, first_step: int) -> None:
    config = job.config
    logger.info(
        f"{job.title} on {config.mode} (action {config.action}), recipe {config.recipe}, backbone {config.backbone}, "
        f"{config.image_size} px: {config.epochs:,} epoch(s) of {job.steps_per_epoch:,} step(s), "
        f"batch {config.batch_size}, on {hardware.ranks} x {hardware.accelerator} in {hardware.precision(job)}."
    )
    if first_step:
        logger.info("Resuming after step %d of %d.", first_step, job.total_steps)


def _raise_if_unfinished(supervisor: Supervisor) -> None:
    step, path = supervisor.module.step, supervisor.folder / CHECKPOINT
    if supervisor.stopped_by == "signal":
        raise IebenchError(f"Stopped by a signal after step {step:,}, and saved {path}. Run the same command to go on.")
    if supervisor.stopped_by == "divergence":
        kept = f"The last good checkpoint is kept in {path}" if path.exists() else "No checkpoint had been saved yet"
        raise IebenchError(
            f"The loss or the weights are not finite at step {step:,}. {kept}. "
            "Try a lower --set lr=..., or --set precision=float32, with another --out."
        )


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    levels = {log: log.level for log in map(logging.getLogger, names)}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
