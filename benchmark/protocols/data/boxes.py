"""Images with boxes: a folder in COCO format, or the masks or instances of a rendered dataset."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import file_digest
from iebench.benchmark.io.images import as_picture, open_image
from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.data.leakage import Seen, seen_objects, seen_pictures
from iebench.benchmark.protocols.data.segments import fields_of
from iebench.benchmark.protocols.data.splits import UNSCORED_SPLITS, Selection, choose_splits
from iebench.benchmark.shards import Location
from iebench.benchmark.shards.geometry import OBJECTS, stored_fields
from iebench.benchmark.shards.hashes import exact_parts, picture_hash
from iebench.benchmark.shards.location import DatasetPath
from iebench.benchmark.shards.manifest import is_dataset
from iebench.benchmark.shards.members import MASK
from iebench.benchmark.views.stored import StoredViews

_ROLES = {"train": ("train",), "val": ("val", "test")}
_LAYOUTS = "annotations/instances_train*.json and instances_val*.json, or a JSON file in each of train/ and val/"


class Annotated(NamedTuple):
    """An image with its boxes."""

    pixels: NDArray[np.uint8]
    boxes: NDArray[np.float32]  # (N, 4): left, top, right, bottom
    labels: NDArray[np.int64]  # from 1; 0 is the background
    crowd: NDArray[np.bool_]


@dataclass(frozen=True)
class BoxData:
    """A detection set. Each entry of `train` and `test` is a function that reads one image."""

    train: list[Callable[[], Annotated]]
    test: list[Callable[[], Annotated]]
    classes: int
    seen: Seen
    """Which of the given images occur in training. `test` holds only the others."""
    fingerprint: str
    notes: list[str]
    owners: Integers
    """For each of `test`, a number that the views of one object share."""


def read_boxes(place: DatasetPath | StoredViews, lineage: Lineage) -> BoxData:
    """`lineage` is that of the encoder to be scored."""
    if not isinstance(place, StoredViews):
        location = Location(place)
        if not location.is_remote and not is_dataset(location.folder):
            return _from_coco(location.folder, lineage)
    return _from_masks(StoredViews.open(place, UNSCORED_SPLITS), lineage)


def _from_masks(source: StoredViews, lineage: Lineage) -> BoxData:
    has_boxes = OBJECTS in stored_fields(source.description)
    if not has_boxes and MASK.suffix not in source.description.members:
        raise InputError(
            f"{source.name} has no masks to take boxes from. Render it with `masks=True`, or give COCO data."
        )
    fitted, scored = choose_splits(source, None)
    seen = seen_objects(fitted, scored, lineage)
    scored = scored.without(seen.by_either)
    _require_trained_class(set(fitted.labels), set(scored.labels), source.name)
    read = _listed if has_boxes else _masked
    train, test = ([partial(read, split, at) for at in range(len(split))] for split in (fitted, scored))
    classes, fingerprint = max(len(source.description.classes), 1), seen.fingerprint(source.fingerprint)
    owners = np.repeat(scored.objects, np.diff(scored.starts))
    return BoxData(list(train), list(test), classes, seen, fingerprint, seen.notes("Objects for detection"), owners)


def _require_trained_class(fitted: set[int], scored: set[int], folder: object) -> None:
    if scored and not fitted & scored:
        raise InputError(f"No class of the scored boxes in {folder} occurs in training. Use the same classes in both.")


def _masked(split: Selection, position: int) -> Annotated:
    rows, columns = np.nonzero(split.member(position, MASK.name) >= 128)
    boxes = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]] if len(rows) else []
    labels = np.full(len(boxes), max(int(split.view(position).labels[0]), 0) + 1)
    return Annotated(split.image(position)[..., :3], np.array(boxes, np.float32).reshape(-1, 4), labels, labels < 0)


def _listed(split: Selection, position: int) -> Annotated:
    shown = [each for each in fields_of(split, position)[OBJECTS] if each["box"][2]]
    boxes = np.array([each["box"] for each in shown], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    labels = np.array([max(each["label"], 0) + 1 for each in shown], np.int64)
    return Annotated(split.image(position)[..., :3], boxes, labels, labels < 0)


def _from_coco(folder: Path, lineage: Lineage) -> BoxData:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. For detection give one with {_LAYOUTS}.")
    paths = [_annotation_file(folder, role) for role in _ROLES]
    # By name: tools number the categories of each split afresh.
    labels: dict[str, int] = {}
    train, test = (_read_coco(folder, path, labels) for path in paths)
    (fitted, trained), (scored, asked) = _survey(train), _survey(test)
    seen = seen_pictures(fitted, scored, lineage, f"the scored part of {folder}")
    kept = np.flatnonzero(~seen.by_either)
    _require_trained_class(set().union(*trained), set().union(*(asked[at] for at in kept)), folder)
    fingerprint = seen.fingerprint(
        [exact_parts(fitted).tolist(), exact_parts(scored).tolist(), *map(file_digest, paths)]
    )
    notes = seen.notes("Images for detection")
    return BoxData(train, [test[at] for at in kept], len(labels), seen, fingerprint, notes, kept)


def _survey(examples: list[Callable[[], Annotated]]) -> tuple[list[str], list[set[int]]]:
    """Each image's hash, and its classes."""
    hashes, classes = [], []
    for example in examples:
        image = example()
        hashes.append(picture_hash(image.pixels))
        classes.append(set(image.labels[~image.crowd].tolist()))
    return hashes, classes


def _annotation_file(folder: Path, role: str) -> Path:
    files = sorted(path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.suffix.lower() == ".json")
    files = [
        path for path in files if not path.name.lower().startswith((".", "captions", "person_keypoints", "image_info"))
    ]
    names = {path: path.relative_to(folder).as_posix().lower() for path in files}
    for word in _ROLES[role]:
        # A file such as instances_trainval.json is for training alone.
        found = [path for path, name in names.items() if word in name and (role == "train" or "train" not in name)]
        if len(found) > 1:
            raise InputError(f"{folder} has several {role} annotations, {found[0].name} and {found[1].name}. Keep one.")
        if found:
            return found[0]
    raise InputError(f"{folder} has no {role} annotations in COCO format. Expected {_LAYOUTS}.")


def _read_coco(folder: Path, path: Path, labels: dict[str, int]) -> list[Callable[[], Annotated]]:
    try:
        stored = json.loads(path.read_bytes())
        label_of = {entry["id"]: labels.setdefault(entry["name"], len(labels) + 1) for entry in stored["categories"]}
        found: dict[Any, list[tuple[float, ...]]] = {image["id"]: [] for image in stored["images"]}
        for entry in stored["annotations"]:
            left, top, width, height = map(float, entry["bbox"])
            if not math.isfinite(left + top + width + height):
                raise ValueError(f"a box is {entry['bbox']}")
            box = (left, top, left + width, top + height, label_of[entry["category_id"]], _is_crowd(entry))
            found[entry["image_id"]] += [box] if width > 0 and height > 0 else []
        names = {image["id"]: image["file_name"].replace("\\", "/") for image in stored["images"]}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not in COCO format ({type(error).__name__}: {error}). It needs images, categories and "
            "annotations, and each annotation must name a listed image and category."
        ) from None
    if not any(found.values()):
        raise InputError(f"{path} has no boxes. Give annotations with `bbox` entries.")
    root = _image_folder(folder, path, next(iter(names.values())))
    return [partial(_pictured, _inside(folder, root / names[key], path), boxes) for key, boxes in found.items()]


def _is_crowd(entry: dict[str, Any]) -> bool:
    """Some tools write the flag as text."""
    flag = str(entry.get("iscrowd") or 0).lower()
    return flag == "true" or (flag != "false" and float(flag) != 0)


def _image_folder(folder: Path, annotations: Path, name: str) -> Path:
    split = annotations.stem.rpartition("_")[2]
    places = [folder / split, folder / "images" / split, annotations.parent, annotations.parent / "data"]
    for place in [*places, annotations.parent / "images", folder / "images", folder]:
        if Path(os.path.abspath(place / name)).is_relative_to(os.path.abspath(folder)) and (place / name).is_file():
            return place
    raise InputError(f"{annotations} lists {name}, which is not in {folder}. Put the images in {folder / split}.")


def _inside(folder: Path, path: Path, annotations: Path) -> Path:
    if not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)) or not path.is_file():
        raise InputError(f"{annotations} lists {path}, which is not a file in {folder}. Add it, or remove its entry.")
    return path


def _pictured(path: Path, boxes: list[tuple[float, ...]]) -> Annotated:
    # COCO's boxes refer to the stored pixels, whatever an EXIF tag says.
    table = np.array(boxes, np.float32).reshape(-1, 6)
    pixels = as_picture(open_image(path, str(path), upright=False))
    return Annotated(pixels, table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0)
