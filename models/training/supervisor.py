"""The callback that resumes a run, has it recorded, and stops all ranks together."""

import signal
import threading
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from iebench.benchmark.progress import Progress
from iebench.benchmark.protocols.lineage import Lineage
from iebench.models.training.module import TrainingModule
from iebench.models.training.optimisation import restore_optimiser
from iebench.models.training.recorder import Recorder


class Supervisor(Callback):
    """`stopped_by` says why the run ended early: a signal, after saving, or numbers that are not finite."""

    def __init__(
        self, module: TrainingModule, folder: Path, earlier: dict[str, Any], lineage: Lineage, progress: Progress
    ) -> None:
        self.lineage = lineage
        self.module, self.folder, self.earlier, self.progress = module, folder, earlier, progress
        self.recorder: Recorder | None = None
        self.stopped_by: Literal["signal", "divergence"] | None = None
        self._signalled = self._weights_diverged = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.earlier:
            restore_optimiser(trainer.optimizers[0], self.earlier.pop("moments"))
            if self.earlier["scaler"]:
                trainer.precision_plugin.load_state_dict(self.earlier["scaler"])
        if trainer.is_global_zero:
            self.recorder = Recorder(self.module, self.folder, self.earlier, self.lineage)
            self.progress(self.module.step, self.module.run.total_steps)
        # Lightning's own handler ends the run without saving. It puts the earlier handlers back at the end.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._note_signal)
        self._signalled = trainer.received_sigterm

    def _note_signal(self, number: int, frame: Any) -> None:
        if self._signalled and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signalled = True

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        diverged = self._weights_diverged or not outputs["loss"].isfinite()
        flags = torch.tensor([diverged, self._signalled], dtype=torch.float32, device=self.module.device)
        diverged, signalled = trainer.strategy.reduce(flags, reduce_op="sum").tolist()
        if self.recorder and not diverged:
            self.recorder.record(outputs, *batch)
            if signalled or self.recorder.save_is_due():
                self._weights_diverged = not self.recorder.save()
            self.progress(self.module.step, self.module.run.total_steps)
        if diverged or self._weights_diverged:
            self.stopped_by = "divergence"
        elif signalled and self.module.step < self.module.run.total_steps:
            self.stopped_by = "signal"
        # Bad weights are seen by rank 0 alone, so the other ranks hear of them after one more step.
        trainer.should_stop = bool(diverged or signalled)

    def close(self) -> None:
        if self.module.step_loader:
            self.module.step_loader.close()
        if self.recorder:
            self.recorder.close()
