"""Taking possession of the output folder: one build at a time, and never over something else."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from iebench.benchmark.builder.workspace import Workspace
from iebench.benchmark.errors import DamagedDatasetError, IebenchError, InputError
from iebench.benchmark.files import write_atomically
from iebench.benchmark.shards.index import INDEX, stored_plan_id
from iebench.benchmark.shards.manifest import MANIFEST, WORK_FOLDER, Manifest

log = logging.getLogger(__name__)

FAILURES = "failures.jsonl"
_LOCK = ".lock"
_RECIPE = "recipe.json"


@contextmanager
def claim(workspace: Workspace, recipe: dict[str, Any]) -> Iterator[Manifest | None]:
    """Hold the folder for this plan, and yield the manifest that an earlier run of it left, if any."""
    out = workspace.out
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    out.mkdir(parents=True, exist_ok=True)
    with _locked(out):
        manifest = _check_owner(workspace, recipe)
        shutil.rmtree(workspace.staging, ignore_errors=True)
        workspace.staging.mkdir(parents=True, exist_ok=True)
        write_atomically(workspace.folder / _RECIPE, json.dumps(recipe), workspace.staging)
        yield manifest


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    lock = FileLock(out / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise IebenchError(f"Another build is writing to {out}. Wait for it, or choose another --out.") from None
    except PermissionError:
        raise InputError(f"{out} is not writable. Choose another --out.") from None
    except (OSError, NotImplementedError):
        # Two builds of one plan write the same bytes, atomically; they only waste time.
        log.warning("%s is on a file system without locks: do not start a second build there.", out)
    try:
        yield
    finally:
        with suppress(OSError):
            (out / _LOCK).unlink()
        lock.release()


def _check_owner(workspace: Workspace, recipe: dict[str, Any]) -> Manifest | None:
    out = workspace.out
    if (out / MANIFEST).exists():
        with suppress(DamagedDatasetError):
            manifest = Manifest.read(out)
            if manifest.plan_id != workspace.plan_id:
                raise _refusal(out, "a dataset", manifest.recipe, recipe)
            return manifest
    for other in sorted((out / WORK_FOLDER).glob(f"*/{_RECIPE}")):
        if other.parent == workspace.folder:
            return None
        if any(other.parent.glob("*.tar.parts/*")) or any(other.parent.glob("*.tar.json")):
            raise _refusal(out, "an unfinished dataset", json.loads(other.read_bytes()), recipe)
        shutil.rmtree(other.parent)
    # A run that made nothing leaves only its failures; one that lost its manifest is known by its index.
    foreign = sorted(path.name for path in out.iterdir() if not path.name.startswith(".") and path.name != FAILURES)
    if foreign and stored_plan_id(out / INDEX) != workspace.plan_id:
        raise InputError(f"{out} holds other files, such as {foreign[0]}. Choose a new or empty folder as --out.")
    return None


def _refusal(out: Path, what: str, theirs: dict[str, Any], ours: dict[str, Any]) -> InputError:
    differences = "; ".join(_differences(theirs, ours)) or "its objects differ"
    return InputError(
        f"{out} holds {what} made by a different recipe ({differences}). Choose another --out, or delete that folder."
    )


def _differences(theirs: dict[str, Any], ours: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted(theirs.keys() | ours.keys()):
        old, new = theirs.get(key), ours.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {json.dumps(old)}, now {json.dumps(new)}"
