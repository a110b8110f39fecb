"""Trains a run into a folder, from its start or from the checkpoint there."""

import logging
import os
import signal
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch._dynamo.exc import TorchDynamoException

from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import IebenchError
from iebench.benchmark.io.files import reporting_a_full_disk
from iebench.benchmark.io.processes import call_in_children
from iebench.benchmark.progress import Progress, no_progress
from iebench.models.checkpoints.encoder import load_weights
from iebench.models.checkpoints.format import CHECKPOINT
from iebench.models.training.collapse import collapse_of, warn_of
from iebench.models.training.folder import claimed, earlier_run, lineage_for, write_config
from iebench.models.training.hardware import Hardware, build_trainer, launcher
from iebench.models.training.module import TrainingModule
from iebench.models.training.run import Run, plan_run
from iebench.models.training.steps import memory_format
from iebench.models.training.supervisor import Supervisor

logger = logging.getLogger(__name__)


def fit(run: Run, folder: Path, hardware: Hardware, progress: Progress = no_progress) -> dict[str, Any] | None:
    """Returns a summary, or None on the ranks after the first that srun or torchrun started."""
    if launcher(run, hardware) or hardware.ranks == 1:
        return _fit_rank(run, folder, hardware, progress)
    # Lightning would start the other ranks by running the caller's script again.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // hardware.ranks))
    with tempfile.TemporaryDirectory(prefix="iebench-") as scratch:
        meeting = Path(scratch, "meeting")
        ranks = [
            partial(_own_rank, run.asked, run.code, folder, hardware, meeting, rank) for rank in range(hardware.ranks)
        ]
        return call_in_children(ranks, progress, {"OMP_NUM_THREADS": threads}, [signal.SIGTERM, signal.SIGINT])[0]


def _own_rank(
    asked: tuple[Any, ...],
    code: str | None,
    folder: Path,
    hardware: Hardware,
    meeting: Path,
    rank: int,
    progress: Progress,
) -> dict[str, Any] | None:
    os.environ["LOCAL_RANK"] = str(rank)  # which also tells Lightning to start no processes
    # A class from the caller's script arrives here without its file.
    return _fit_rank(replace(plan_run(*asked), code=code), folder, hardware, progress, meeting)


def _fit_rank(
    run: Run, folder: Path, hardware: Hardware, progress: Progress, meeting: Path | None = None
) -> dict[str, Any] | None:
    """Only rank 0 writes, logs and raises for an early end."""
    with ExitStack() as stack:
        stack.enter_context(reporting_a_full_disk(folder))
        # Lightning's hints are about arguments that the user does not give.
        stack.enter_context(_silenced("pytorch_lightning", "lightning_fabric"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = build_trainer(run, hardware, folder, meeting)
        stack.enter_context(claimed(folder) if trainer.is_global_zero else _silenced("iebench"))
        first_step, earlier = 0, {}
        if checkpoint := earlier_run(folder, run):
            load_weights(run.method, checkpoint.model, folder / CHECKPOINT)
            checkpoint.model.clear()
            first_step, earlier = checkpoint.step, checkpoint.training
        history = earlier.get("history", [])
        if first_step < run.total_steps:
            if trainer.is_global_zero:
                write_config(folder, run)
            _announce(run, hardware, first_step)
            module = TrainingModule(run, first_step, hardware.workers_for(run))
            supervisor = Supervisor(module, folder, earlier, lineage_for(run, checkpoint), progress)
            _take_steps(trainer, supervisor, hardware)
            if supervisor.recorder:
                _raise_if_unfinished(supervisor)
                history = supervisor.recorder.logs.history
    if not trainer.is_global_zero:
        return None
    if collapse := collapse_of(run, history):
        warn_of(run, collapse, "in the finished run")
    return {
        "method": run.name,
        "title": run.title,
        "checkpoint": str(folder / CHECKPOINT),
        "epochs": run.config.epochs,
        "steps": run.total_steps,
        "resumed_from_step": first_step,
        "device": hardware.accelerator,
        "precision": hardware.precision(run),
        "metrics": history[-1],
        "collapse": collapse,
        "config": run.settings,
    }


def _take_steps(trainer: Trainer, supervisor: Supervisor, hardware: Hardware) -> None:
    module = supervisor.module
    module.to(memory_format=memory_format(trainer.strategy.root_device))
    if hardware.compile:
        module.method.compile()
    trainer.callbacks.append(supervisor)  # type: ignore[attr-defined]
    try:
        with torch.random.fork_rng(devices=[]):
            trainer.fit(module)
    except torch.OutOfMemoryError as error:
        raise IebenchError("The device ran out of memory. Give a smaller `batch_size=` or more `devices=`.") from error
    except TorchDynamoException as error:
        raise IebenchError(
            f"torch.compile failed: {str(error).strip().splitlines()[0]}. Leave out `compile=True`."
        ) from error
    finally:
        supervisor.close()
    if hardware.ranks > 1:
        torch.distributed.barrier()  # a launcher may end rank 0 as soon as another rank has left
        torch.distributed.destroy_process_group()


def _announce(run: Run, hardware: Hardware, first_step: int) -> None:
    config = run.config
    logger.info(
        f"{run.title} on {config.mode} (action {config.action}), recipe {config.recipe}, backbone {config.backbone}, "
        f"{config.image_size} px: {config.epochs:,} epoch(s) of {run.steps_per_epoch:,} step(s), "
        f"batch {config.batch_size}, on {hardware.ranks} x {hardware.accelerator} in {hardware.precision(run)}."
    )
    if first_step:
        logger.info("Resuming after step %d of %d.", first_step, run.total_steps)


def _raise_if_unfinished(supervisor: Supervisor) -> None:
    step, path = supervisor.module.step, supervisor.folder / CHECKPOINT
    if supervisor.stopped_by == "signal":
        raise IebenchError(f"Stopped by a signal after step {step:,}, and saved {path}. Run it again to go on.")
    if supervisor.stopped_by == "divergence":
        kept = f"The last good checkpoint is kept in {path}" if path.exists() else "No checkpoint had been saved yet"
        raise IebenchError(
            f"The loss or the weights are not finite at step {step:,}. {kept}. "
            "Try a lower lr, or `settings={'precision': 'float32'}`, with another `out=`."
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
