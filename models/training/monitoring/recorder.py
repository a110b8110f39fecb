"""Rank 0's record of a run: the logs, the online probe, the checkpoint and its snapshots."""

import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from iebench.models.checkpoints.dataset_lookup import remember
from iebench.models.checkpoints.format import CHECKPOINT, SNAPSHOTS, Checkpoint
from iebench.models.methods import Batch, Output
from iebench.models.training.monitoring.collapse import collapse_of, warn_of
from iebench.models.training.monitoring.loggers import Logs, WandbLog, summarise
from iebench.models.training.monitoring.online_probe import EpochMeans, OnlineProbe, collapse_measures
from iebench.models.training.monitoring.validation import tuning_scores
from iebench.models.training.optimisers import learning_rate
from iebench.models.training.setup.resume import lineage_for
from iebench.models.training.setup.run import Run
from iebench.models.training.step import TrainingStep

logger = logging.getLogger(__name__)

_WORK_PER_SAVE = 30
"""An epoch's end is saved once training has taken this many times as long as the last save."""
_LONGEST_UNSAVED_SECONDS = 600.0
_SECONDS_BETWEEN_NOTICES = 30.0


class Recorder:
    """The writer of a run's folder. `step` counts the steps that are complete."""

    def __init__(
        self, run: Run, folder: Path, checkpoint: Checkpoint | None, take_step: TrainingStep, ranks: int
    ) -> None:
        self.run, self.folder, self.take_step = run, folder, take_step
        self.step, earlier = (checkpoint.step, checkpoint.training) if checkpoint else (0, {})
        self.lineage = lineage = lineage_for(run, checkpoint)
        self.dataset = {
            "name": run.source.name,
            "key": remember(run.source.reader.folder),  # the path stays in the user's cache
            "fingerprint": run.source.fingerprint,
            "kind": run.source.description.kind,
            "classes": list(run.source.description.classes),
            "objects": len(run.objects),
        }
        history, wandb = earlier.get("history", []), None
        if self.run.request.monitoring.logger == "wandb":
            described = {"method": self.run.name, "data": self.dataset["name"], **self.run.settings}
            wandb = WandbLog(folder, {**described, "lineage": lineage.describe()}, history, earlier.get("wandb"))
        self.logs = Logs(folder, history, wandb)
        self.collapse = collapse_of(self.run, self.logs.history)
        self.means = EpochMeans(earlier.get("means"))
        self.probe: OnlineProbe | None = None
        self._earlier_probe = earlier.get("probe")
        self._stepped = self._saved = self._noticed = time.monotonic()
        self._save_seconds = 0.0
        self.device_hours, self._ranks = checkpoint.device_hours if checkpoint else {}, ranks
        device = take_step.device
        self._device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type

    @property
    def epoch(self) -> int:
        return self.step // self.run.steps_per_epoch

    def record(self, step: int, output: Output | None, batch: Batch, labelled: Batch | None) -> None:
        """Call after each step. One that overflowed has no `output`."""
        self.step = step
        if output is not None:
            self._measure(output, batch, labelled)
        now = time.monotonic()
        self.means.add("images_per_second", self.run.images_per_step, now - self._stepped)
        if (hours := self.device_hours) is not None:
            hours[self._device_name] = hours.get(self._device_name, 0) + self._ranks * (now - self._stepped) / 3600
        self._stepped = now
        if self._epoch_ended():
            rate = learning_rate(self.run.config, self.epoch - 1)
            row = {"epoch": self.epoch, "step": self.step, "lr": rate, **self.means.take()}
            self.logs.add(row | self._scores())
            self._watch_for_collapse()
            if now - self._noticed >= _SECONDS_BETWEEN_NOTICES:
                self._noticed = now
                logger.info("Epoch %d: %s", self.epoch, summarise(self.logs.history[-1]))

    def close(self) -> None:
        if self.logs.wandb:
            self.logs.wandb.close(finished=self.step == self.run.total_steps)

    def save_is_due(self) -> bool:
        if self._snapshot_is_due():
            return True
        interval = _WORK_PER_SAVE * self._save_seconds if self._epoch_ended() else _LONGEST_UNSAVED_SECONDS
        return self.step == self.run.total_steps or time.monotonic() - self._saved >= interval

    def save(self) -> bool:
        """Write the checkpoint, unless a weight is not finite."""
        began, run = time.monotonic(), self.run
        weights = _on_cpu(dict(self.run.method.state_dict()))
        if not all(value.isfinite().all() for value in weights.values() if isinstance(value, Tensor)):
            return False
        training = {
            "moments": _on_cpu(self.take_step.optimiser.state_dict()["state"]),
            "scaler": self.take_step.scaler.state_dict(),
            "probe": _on_cpu(self.probe.state_dict() if self.probe else self._earlier_probe),
            "means": self.means.state_dict(),
            "history": self.logs.history,
            "wandb": self.logs.wandb and self.logs.wandb.id,
        }
        checkpoint = Checkpoint(
            method=run.name,
            title=run.title,
            config=run.settings,
            given=sorted(run.request.settings),
            dataset=self.dataset,
            table=run.source.description.schema.table,
            **Checkpoint.lineage_fields(self.lineage),
            collapse=self.collapse,
            preprocessing=asdict(run.preprocessing),
            model=weights,
            epoch=self.epoch,
            step=self.step,
            images=self.step * run.images_per_step,
            benchmark=run.source.manifest.benchmark,
            device_hours=self.device_hours,
            training=training,
        )
        if self._snapshot_is_due():  # first, so that a run that is killed in between takes this epoch again
            snapshot = checkpoint.model_copy(update={"training": {}})
            snapshot.write(self.folder / SNAPSHOTS / f"epoch-{self.epoch:04d}.pt")
        checkpoint.write(self.folder / CHECKPOINT)
        self._saved = time.monotonic()
        self._save_seconds = self._saved - began
        return True

    def _measure(self, output: Output, batch: Batch, labelled: Batch | None) -> None:
        features = output.features
        for name, value in {"loss": output.loss, **output.terms, **collapse_measures(features)}.items():
            self.means.add(name, value.float())
        if labelled is None:
            self._probe(features, batch.labels)
        else:
            self._probe(self._features_of(labelled), labelled.labels)

    def _watch_for_collapse(self) -> None:
        before, self.collapse = self.collapse, collapse_of(self.run, self.logs.history)
        if self.collapse and not before:
            warn_of(self.run, self.collapse, f"by epoch {self.epoch:,}")
        elif before and not self.collapse:
            logger.info("Training has recovered from its collapse by epoch %d.", self.epoch)

    def _epoch_ended(self) -> bool:
        return self.step % self.run.steps_per_epoch == 0

    def _snapshot_is_due(self) -> bool:
        return self._epoch_ended() and self.run.request.monitoring.snapshot_is_due(self.epoch)

    def _scores(self) -> dict[str, float]:
        run = self.run
        if not run.request.monitoring.score_is_due(self.epoch, run.config.epochs):
            return {}
        scores = tuning_scores(self.run.method, run.config, run.preprocessing, run.source, run.classes)
        self._stepped = time.monotonic()  # this was no part of a step
        return scores

    def _probe(self, features: Tensor, labels: Tensor) -> None:
        classes = self.run.method.setup.classes
        if not classes or not (labels >= 0).any():
            return
        if self.probe is None:
            self.probe = OnlineProbe(features.shape[1], classes, features.device)
            if self._earlier_probe:
                self.probe.load_state_dict(self._earlier_probe)
        self.means.add("probe_top1", *self.probe.update(features, labels))

    @torch.no_grad()
    def _features_of(self, batch: Batch) -> Tensor:
        backbone = self.run.method.backbone
        modes = {layer: layer.training for layer in backbone.modules()}
        features = backbone.eval()(batch.images[:, 0])
        for layer, training in modes.items():
            layer.training = training
        return features


def _on_cpu(tensors: Any) -> Any:
    return apply_to_collection(tensors, Tensor, lambda tensor: tensor.detach().cpu().contiguous())
