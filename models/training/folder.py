"""A run's folder: who may write to it, and whether its checkpoint can be resumed."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from iebench.benchmark.errors import InputError
from iebench.benchmark.files import TEMPORARY_SUFFIX, write_atomically
from iebench.models.checkpoints.format import Checkpoint, as_checkpoint
from iebench.models.checkpoints.reading import read_checkpoint
from iebench.models.training.job import Job

logger = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
CONFIG = "resolved-config.json"
_ELSEWHERE = "Give another --out, or delete that folder to start afresh."


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".train.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another iebench train is writing to {folder}. Wait for it, or give another --out.") from None
    with lock:
        for path in folder.iterdir():  # a killed run may have been in the middle of a save
            if re.fullmatch(rf"\.[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}", path.name):
                path.unlink()
        yield


def earlier_run(folder: Path, job: Job) -> Checkpoint | None:
    """The checkpoint to go on from. Only the number of epochs may have changed, and only upwards."""
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        checkpoint = as_checkpoint(read_checkpoint(path), path)
    except InputError as error:
        raise InputError(f"{error} It was left as it is. {_ELSEWHERE}") from error
    if checkpoint["dataset"].get("fingerprint") != job.reader.manifest.fingerprint:
        raise InputError(f"{path} was trained on another dataset, {checkpoint['dataset'].get('path')}. {_ELSEWHERE}")
    if checkpoint["method"] != job.name:
        raise InputError(f"{path} holds a run of {checkpoint['method']}, not of {job.name}. {_ELSEWHERE}")

    before, now = checkpoint["config"], job.settings
    extended = job.config.epochs > before.get("epochs", 0)
    free = ("epochs", "warmup_epochs") if extended else ()
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key) and key not in free]
    if changed:
        differences = "; ".join(f"{key} was {before.get(key)}, not {now.get(key)}" for key in changed)
        raise InputError(f"{path} holds a run with other settings: {differences}. {_ELSEWHERE}")
    if "moments" not in checkpoint["training"]:
        raise InputError(f"{path} has no optimiser state, so it cannot be resumed. {_ELSEWHERE}")
    if extended:
        logger.warning(
            "Extending a run of %d epochs to %d. Schedules depend on the length, so it may differ from a fresh run.",
            *(before["epochs"], job.config.epochs),
        )
    return checkpoint


def write_config(folder: Path, job: Job) -> None:
    """The resolved settings, in a form that --config reads."""
    write_atomically(folder / CONFIG, json.dumps(job.settings, indent=1) + "\n")
