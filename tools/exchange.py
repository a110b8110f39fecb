"""The commands `import` and `export`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.trees.paths import resolve_snapshot
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import Executor, Limit, LocalPath, Seconds, Whole, Workers, public, split_names
from iebench.tools.inspection import summarise

ColumnNames = str | Sequence[str] | None
_OWN_ARGUMENTS = {
    "3diebench": {"split", "channel_order"},
    "stl10": {"root", "image_format"},
    "cifar100": {"image_format"},
    "folder": {"image_format", "class_folders", "table"},
}


@public
def import_dataset(
    source: Literal["3diebench", "stl10", "cifar100", "folder"],
    path: LocalPath | None = None,
    *,
    out: LocalPath,
    root: LocalPath | None = None,
    split: str | Path | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    image_format: Literal["jpg", "png"] | None = None,
    class_folders: Literal["outer", "inner", "none"] | None = None,
    table: LocalPath | None = None,
    objects: ColumnNames = None,
    label: str | None = None,
    radians: ColumnNames = None,
    degrees: ColumnNames = None,
    categories: ColumnNames = None,
    quaternion_xyzw: ColumnNames = None,
    quaternion_wxyz: ColumnNames = None,
    ignore: ColumnNames = None,
    seed: Whole | None = None,
    limit: Limit | None = None,
    strict: bool = False,
    allow_failures: bool = False,
    timeout: Seconds | None = None,
    workers: Workers | None = None,
    executor: Executor = "local",
    ray_address: str | None = None,
    slurm: Mapping[str, str | int | bool] | None = None,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Pack a published or exported tree, STL-10, CIFAR-100 or an image folder into shards. Run it again to resume.

    Args:
        source: What to import.
        path: A folder, zip or tar. For 3diebench it holds <synset>/<model>/image_N.jpg and latent_N.npy, or archives
            of those. For folder it holds images, in subfolders that name splits and classes. For cifar100 it holds
            the binary or the Python version.
        out: The folder of the new dataset.
        root: For stl10: the archive, the stl10_binary folder or the folder above. By default, it is downloaded.
        split: For 3diebench: hash, published, or a file. By default, what iebench.json says, or else published.
        channel_order: For 3diebench: bgr if the images have red and blue exchanged. By default, what iebench.json
            says, or else it is measured from the floor's colour.
        image_format: How plain images are stored. By default jpg if all of them are JPEG, or else png.
        class_folders: For folder: which folders name the class, if that is unclear. For animals/cat/1.jpg, outer gives
            animals, inner gives animals/cat, and none gives no class.
        table: For folder: a CSV, JSON Lines or Parquet file with a row for each image. It has file_name, and any of
            object, label and split. Every other numeric column is a factor. By default, a table called metadata.
        objects: The table's columns that together identify an image's object, in place of the column object. With
            file_name, every image is an object of its own.
        label: The table's column that holds the class, in place of the column label.
        radians: The table's columns that are angles in radians.
        degrees: The table's columns that are angles in degrees. They are stored in radians.
        categories: The table's columns whose values are names, even where they look like numbers.
        quaternion_xyzw: The table's four columns that are the object's rotation, with the scalar part last.
        quaternion_wxyz: The table's four columns that are the object's rotation, with the scalar part first.
        ignore: The table's columns to leave out.
        seed: The seed of the objects' order. By default, that of an export, or else 0.

    Returns:
        The dataset's summary, as from `inspect_dataset`.

    Example:
        >>> tree = export_dataset("data/demo", out="demo-tree")["out"]
        >>> import_dataset("3diebench", tree, out="data/demo-again")["kind"]
        'scenes'
    """
    given = dict(locals())
    from iebench.benchmark.builder import Execution, build
    from iebench.benchmark.builder.rerun_checks import scratch_folder
    from iebench.benchmark.io.trees.tree import FileTree
    from iebench.benchmark.sources.images.folder import list_folder
    from iebench.benchmark.sources.images.importing import open_images, plan_images
    from iebench.benchmark.sources.published.importing import plan_import
    from iebench.benchmark.sources.tables.factors import ColumnRoles
    from iebench.benchmark.sources.tables.importing import plan_folder

    columns = {role.name: list(filter(None, split_names(given[role.name]))) for role in fields(ColumnRoles)}
    roles = ColumnRoles(**columns)
    own = _OWN_ARGUMENTS | {"folder": {*_OWN_ARGUMENTS["folder"], *roles.given()}}
    others = set().union(*own.values()) - own[source]
    if stray := [name for name, value in given.items() if value and name in others]:
        raise InputError(f"`{stray[0]}=` has no effect on the source {source}. Leave it out.")
    place, stages = input_path(source, path, root), stages_for(progress)
    execution = Execution(workers, executor, ray_address, slurm or {}, strict, timeout, allow_failures)
    with scratch_folder(None if source == "stl10" else place, out) as scratch:
        with stages("Reading the input", "bytes") as report:
            if source == "3diebench" and place:
                tree, named = FileTree(place, scratch / "files"), str(split) if split else None
                work: Any = plan_import(tree, named, channel_order, limit, seed, report, allow_failures)
            elif source == "folder" and place:
                listing = list_folder(place, scratch / "images", report)
                work = plan_folder(listing, table, roles, class_folders, image_format, limit, seed or 0)
            else:
                work = plan_images(open_images(source, place, scratch, report), image_format, limit, seed or 0)
        with stages("Importing", "images") as report:
            return summarise(out, build(work[0], work[1], out, execution, report))


def input_path(source: str, path: Path | None, root: Path | None) -> Path | None:
    """The path of a source, whichever argument gave it. None means that STL-10 is to be downloaded."""
    from iebench.benchmark.shards.manifest import is_dataset

    if source == "stl10" and path and root:
        raise InputError("STL-10's path is given twice. Give it once, as `root=`.")
    if source != "stl10" and (root or not path):
        raise InputError(f"The source {source} needs its PATH after its name. `root=` is for stl10.")
    place = resolve_snapshot(given) if (given := root or path) else None
    if place and source in ("folder", "cifar100") and is_dataset(place):
        raise InputError(f"{place} is an iebench dataset already. To add maps, use `add_saliency('shards', PATH)`.")
    return place


@public
def export_dataset(
    dataset: str | Path,
    *,
    out: LocalPath,
    format: Literal["3diebench", "coco"] | None = None,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Write the tree and list files that the code of SIE, EquiCaps and seq-JEPA reads, or COCO's format with masks.

    Args:
        dataset: A dataset's folder.
        out: A folder, or an archive whose name ends in .zip, .tar or .tar.gz.
        format: The layout to write. coco needs instances. By default it is coco for scenes, and else 3diebench.

    Returns:
        `out`, the numbers of `objects` and `samples`, the `channel_order`, the names of the `lists`, and `warnings`
        about what the authors' code does not expect.

    Example:
        >>> export_dataset("data/demo", out="demo.zip")["lists"][0]
        'train_images.npy'
    """
    from iebench.benchmark.builder.card.attribution import attribution
    from iebench.benchmark.shards import ShardReader
    from iebench.benchmark.sources.coco import annotation_file, export_coco
    from iebench.benchmark.sources.published.exporting import export

    reader = ShardReader(dataset)
    format = format or ("coco" if reader.description.objects_per_scene else "3diebench")
    with stages_for(progress)("Exporting", "views") as report:
        if format == "coco":
            export_coco(reader, out, attribution(reader.manifest).terms, report)
            warnings, lists = [], list(map(annotation_file, reader.manifest.splits))
        else:
            warnings = export(reader, out, report)
            lists = [f"{split}_{name}.npy" for split in reader.manifest.splits for name in ("images", "labels")]
    return {
        "out": str(out),
        "format": format,
        **{name: reader.manifest.counts[name] for name in ["objects", "samples"]},
        "channel_order": "rgb" if format == "coco" else reader.manifest.channel_order,
        "lists": lists,
        "warnings": warnings,
    }
