"""`inspect`: what a dataset, a run or a checkpoint holds, and whether it is undamaged."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import LocalPath, public
from iebench.tools.leaderboard.data import provide

if TYPE_CHECKING:
    from iebench.benchmark.shards import Location, Manifest

_DATASET_FILES = (".tar", ".h5")


@public
def inspect_dataset(
    dataset: str | Path,
    *,
    verify: bool = False,
    html: LocalPath | None = None,
    reindex: bool = False,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Show what a dataset, a run or a checkpoint holds, and check it.

    Args:
        dataset: A dataset's folder or URL, iebench:NAME, a run's folder, or any project's file of weights. No code in a
            file is run. `html=` and `reindex=True` need a dataset's folder.
        verify: Read every byte, and name each damaged or missing file. By default, only the shards' sizes are
            checked, and a copy may lack whole splits.
        html: Write a self-contained page to this file, with a gallery and histograms.
        reindex: First rebuild index.h5 from the shards.

    Returns:
        For a dataset, the numbers of `objects`, `samples`, `shards`, `bytes` and `failures`, in all and under
        `splits`. From the manifest come `kind`, `origin`, `members`, `factors`, `channel_order`, `classes`, `recipe`,
        the objects that `failed`, and `notices`. `classes_with_objects` counts the classes in use, and
        `absent_classes` names the others. `absent_splits` names what a partial copy lacks. `verified` says whether
        every byte was checked, and `damaged` says what is wrong with each damaged file.

        For a run or a checkpoint, the `kind` is `run` or `checkpoint`. It has a `method`, `config`, `data`, `epoch`,
        `step`, `metrics`, `lineage` and `preprocessing`. A run also lists its `snapshots` and `results`.

        For another project's file, the `kind` is `weights`. `notes` say how it is read, and `needs` names the
        arguments that scoring it takes.

    Example:
        >>> inspect_dataset("data/demo", verify=True)["damaged"]
        {}
    """
    from iebench.benchmark.io.files import write_atomically
    from iebench.benchmark.shards import Location, ShardReader
    from iebench.benchmark.shards.index import INDEX, check_agreement
    from iebench.benchmark.shards.manifest import MANIFEST
    from iebench.benchmark.shards.verify import find_damage, rebuild_index

    provide(dataset, progress)
    location, stages = Location(dataset), stages_for(progress)
    if not location.is_remote and (kind := _kind_of_weights(location.folder)):
        if html or reindex:
            raise InputError(f"{dataset} holds weights. Leave out `html=` and `reindex=True`, which are for datasets.")
        from iebench.models.checkpoints.summary import describe_file, describe_model, describe_run

        return {"file": describe_file, "run": describe_run, "model": describe_model}[kind](Path(str(location)))
    if html and html.is_dir():
        raise InputError(f"{html} is a folder. Give `html=` the name of a file, such as {html / 'dataset.html'}.")
    if reindex:
        with stages("Checking", "shards") as report:
            rebuild_index(location, report)
    manifest = location.manifest()
    absent = location.absent_splits(manifest)
    with stages_for(verify and progress)("Verifying", "shards") as report:
        damaged = find_damage(location, report, sizes_only=not verify, without=[] if verify else absent)
    if not damaged and not location.is_remote:
        check_agreement(manifest, location.folder / INDEX, location.address(MANIFEST))
    checks = {"absent_splits": absent, "verified": verify and not damaged, "damaged": damaged}
    if html and not damaged:
        from iebench.tools.reports.gallery import gallery_page

        write_atomically(html, gallery_page(ShardReader(dataset)))
        checks["html"] = str(html)
    return summarise(location, manifest) | checks


def _kind_of_weights(path: Path) -> str | None:
    """`file`, `run` or `model`, judged without importing torch. None for what may be a dataset or part of one."""
    from iebench.benchmark.shards.manifest import MANIFEST, is_dataset

    if path.is_file():
        in_dataset = path.suffix in _DATASET_FILES and any(map(is_dataset, path.parents[:2]))
        return None if in_dataset or path.name == MANIFEST else "file"
    if not path.is_dir() or is_dataset(path):
        return None
    if (path / "config.json").is_file() and any(path.glob("*.safetensors")) and not (path / "checkpoint.pt").exists():
        return "model"
    return "run" if any((path / name).is_file() for name in ("checkpoint.pt", "resolved-config.json")) else None


def summarise(dataset: "Path | Location", manifest: "Manifest") -> dict[str, Any]:
    from iebench.benchmark.shards import Location
    from iebench.benchmark.shards.verify import objects_per_class

    counts = objects_per_class(dataset if isinstance(dataset, Location) else Location(dataset), manifest)
    absent = None if counts is None else [name for name, n in zip(manifest.classes, counts, strict=True) if not n]
    fields = manifest.model_dump(exclude={"plan_id", "shards", "index"})
    fields |= {
        "failed": fields.pop("failures"),
        "classes_with_objects": None if absent is None else len(manifest.classes) - len(absent),
        "absent_classes": absent,
    }
    return {"dataset": str(dataset), **manifest.counts, "splits": manifest.splits, **fields}
