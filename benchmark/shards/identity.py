"""When two objects, of any two datasets, are the same thing."""

import json
import re
import zlib

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.latents import seeded_digest
from iebench.benchmark.shards.reader import ShardReader
from iebench.benchmark.shards.samples import MESH_ID

_IMAGE_MARK = "image_mark"
_MOST_MARKS, _FEWEST_EACH = 1 << 24, 64


def identities(reader: ShardReader) -> NDArray[np.uint64]:
    """(objects, K) marks. Two objects are the same if they share any mark but 0, whatever their names or splits.

    A plain image is known by its stored bytes, an object of a table by those of its views, and a user's mesh by its
    content. ShapeNet's models and the demo's have names that mean the same everywhere.
    """
    index, manifest = reader.index, reader.manifest
    if manifest.columns is not None:
        return _by_views(reader)
    if manifest.has_latents:
        marks = (seeded_digest(8, "object", *_known_by(reader, at)) for at in range(len(index.object_first)))
        return np.frombuffer(b"".join(marks), "<u8")[:, None]
    return _image_marks(reader, index.object_first)[:, None]


def _image_marks(reader: ShardReader, rows: NDArray[np.int64]) -> NDArray[np.uint64]:
    place = rows, reader.manifest.members.index(reader.manifest.image_member)
    return reader.index.length[place].astype(np.uint64) << np.uint64(32) | reader.index.crc32[place]


def stored_mark(image: bytes) -> dict[str, str]:
    """The field of a table's sample that keeps its image's mark, for when maps are added to that image."""
    return {_IMAGE_MARK: f"{len(image):08x}{zlib.crc32(image):08x}"}


def _by_views(reader: ShardReader) -> NDArray[np.uint64]:
    index = reader.index
    width = min(int(index.object_views.max()), max(_FEWEST_EACH, _MOST_MARKS // len(index.object_views)))
    rows = np.flatnonzero(index.view < width)
    if reader.manifest.kind == "saliency":
        rows = rows[np.isin([shard.split for shard in reader.manifest.shards], reader.splits)[index.shard[rows]]]
        found = np.array([int(json.loads(reader.read(row, "json"))[_IMAGE_MARK], 16) for row in rows], np.uint64)
    else:
        found = _image_marks(reader, rows)
    owners, marks = index.object[rows], np.zeros((len(index.object_views), width), np.uint64)
    # A picture that many objects have, such as a blank frame, is none of them: unless they have no other.
    distinct, which = np.unique(found, return_inverse=True)
    holders = np.bincount(np.unique(which * len(marks) + owners) // len(marks), minlength=len(distinct))[which]
    fewest = np.full(len(marks), len(marks))
    np.minimum.at(fewest, owners, holders)
    marks[owners, index.view[rows]] = np.where(holders <= np.maximum(fewest[owners], 2), found, 0)
    return marks


def _known_by(reader: ShardReader, number: int) -> tuple[str, ...]:
    if reader.manifest.origin.source == "meshes":
        fields = json.loads(reader.read(int(reader.index.object_first[number]), "json"))
        if MESH_ID in fields:
            return (str(fields[MESH_ID]),)
    # ShapeNet lists some models under several synsets.
    synset, model = reader.index.name_of(number)
    return (model,) if re.fullmatch(r"\d{8}", synset) else (synset, model)


def among(marks: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """For each object of `marks`, whether it has one of the marks `known`."""
    return np.asarray((np.isin(marks, known) & (marks != 0)).any(axis=1))
