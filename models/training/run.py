"""A method, a dataset and their settings, checked against each other before anything is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from iebench.benchmark.actions import Change, change_named
from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import seeded_digest
from iebench.benchmark.protocols.encoder import Preprocessing
from iebench.benchmark.protocols.sizes import typical_side
from iebench.benchmark.shards import ShardReader
from iebench.models.checkpoints.whereabouts import remember
from iebench.models.config import Config
from iebench.models.methods import Method
from iebench.models.methods.lookup import find_method
from iebench.models.recipes import preprocessing_for, resolve
from iebench.models.training.code_digest import code_digest

_SMALLEST_PATCH = 4


@dataclass(frozen=True)
class Run:
    name: str
    method: Method
    config: Config
    reader: ShardReader
    preprocessing: Preprocessing
    asked: tuple[str | type[Method], str | Path, Mapping[str, Any]]
    """The arguments of `plan_run`, from which another process gets the same run."""
    code: str | None
    """A digest of the method's code, if that is the user's own."""

    @property
    def title(self) -> str:
        return self.method.title or type(self.method).__name__

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.config.model_dump(mode="json"), **self.method.options.model_dump(mode="json")}

    @property
    def objects(self) -> range:
        return self.reader.index.objects(self.config.split)

    @property
    def steps_per_epoch(self) -> int:
        return len(self.objects) // self.config.batch_size

    @property
    def total_steps(self) -> int:
        return self.config.epochs * self.steps_per_epoch

    def describe_dataset(self) -> dict[str, Any]:
        """For checkpoints. The path is noted in the user's cache instead."""
        manifest = self.reader.manifest
        return {
            "name": self.reader.folder.resolve().name,
            "key": remember(self.reader.folder),
            "fingerprint": manifest.fingerprint,
            "kind": manifest.kind,
            "classes": list(manifest.classes),
            "objects": len(self.objects),
        }


def seed_for(*purpose: str | int) -> int:
    return int.from_bytes(seeded_digest(7, *purpose), "little")


def plan_run(method: str | type[Method], data: str | Path, given: Mapping[str, Any]) -> Run:
    name, kind = find_method(method)
    reader = ShardReader(data)
    # A copy may lack some splits.
    rows = (
        range(len(reader.index))
        if reader.splits == list(reader.manifest.splits)
        else reader.index.rows(reader.splits[0])
    )
    config, options = resolve(kind, reader.manifest, typical_side(rows, reader.image), given)
    reader.require(config.split)
    _check_mode(config, reader, data)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_for("weights", config.seed))
        network = config.build_method(kind, options, len(reader.manifest.classes))
    preprocessing = preprocessing_for(reader.manifest, config.image_size, config.image_set)
    run = Run(name, network, config, reader, preprocessing, (method, data, given), code_digest(kind))
    # A method that can do without an action is not held to the default one.
    asked = network.setup.action.changes if "action" in given or network.uses_action else []
    for change in [*asked, *map(change_named, network.required_changes())]:
        _check_change(change, run, data)
    _check_samples(run, data)
    return run


def _check_mode(config: Config, reader: ShardReader, data: str | Path) -> None:
    if config.mode == "saccades" and config.saliency and reader.manifest.kind != "saliency":
        raise InputError(
            f"Saccades follow a saliency map, and {data} has none. Add one with `add_saliency('shards', PATH)`, "
            "or draw fixations uniformly with `settings={'saliency': False}`."
        )
    if config.mode == "poses" and not reader.manifest.has_latents:
        raise InputError(f"{data} holds plain images, with no poses. Use a rendered dataset, or no `action=`.")
    if config.mode != "saccades" and not (config.saliency and config.inhibition):
        raise InputError(f"`saliency` and `inhibition` apply to saccades, but this run is on {config.mode}.")
    if config.input_size < _SMALLEST_PATCH:
        raise InputError(f"A patch is a third of the image. Give an `image_size=` of at least {3 * _SMALLEST_PATCH}.")


def _check_change(change: Change, run: Run, data: str | Path) -> None:
    if change.mode != run.config.mode:
        raise InputError(
            f"A {change.name} is a change between {change.mode}, but this run is on {run.config.mode}. "
            "Choose an `action=`, a target and a dataset of one kind."
        )
    if change.columns and not set(change.columns) & set(run.reader.manifest.factors):
        raise InputError(
            f"The views of {data} do not differ in {change.name}. "
            "Render with a range for that, or choose another `action=` or target."
        )


def _check_samples(run: Run, data: str | Path) -> None:
    config, index, objects = run.config, run.reader.index, run.objects
    if config.batch_size > len(objects):
        raise InputError(
            f"A batch of {config.batch_size:,} is larger than the {len(objects):,} objects in the {config.split} split "
            f"of {data}. " + (f"Give `batch_size={len(objects)}` or less." if len(objects) > 1 else "Add objects.")
        )
    rows = slice(objects.start, objects.stop)
    fewest = int(index.object_views[rows].min())
    if config.mode == "poses" and fewest < run.method.views:
        shorter = (
            f", or give `settings={ {'observations': fewest - 1} }`"
            if "observations" in run.settings and fewest > 1
            else ""
        )
        raise InputError(
            f"{run.title} needs {run.method.views} distinct views of an object, and {data} has objects with {fewest}. "
            f"Render with more `views=`{shorter}."
        )
    if run.method.needs_labels and (missing := np.count_nonzero(index.object_label[rows] < 0)):
        raise InputError(
            f"{run.title} needs class labels, and {missing:,} objects in the {config.split} split of {data} have none. "
            "Choose a labelled split with `settings={'split': NAME}`, or another target."
        )
