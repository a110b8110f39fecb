"""`load`: the one way in to a dataset from torch."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, overload

from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.loaders.decoding import Size
from iebench.benchmark.loaders.indexed import IndexedDataset
from iebench.benchmark.loaders.items import ItemMaker
from iebench.benchmark.loaders.storage import Storage, is_url
from iebench.benchmark.loaders.streamed import StreamedDataset
from iebench.benchmark.shards import ShardReader

Location = str | os.PathLike[str]

_STREAM_OPTIONS = ("tuples", "batch_size", "drop_last", "rank", "world_size", "buffer_mb", "retries", "storage_options")


@overload
def load(
    location: Location,
    split: str = ...,
    views: int = ...,
    stream: Literal[False] = ...,
    seed: int = ...,
    size: int | Size | None = ...,
    *,
    members: Sequence[str] = ...,
    per_object: bool = ...,
) -> IndexedDataset: ...
@overload
def load(
    location: Location, split: str = ..., views: int = ..., *, stream: Literal[True], **options: Any
) -> StreamedDataset: ...
@overload
def load(location: Location, *arguments: Any, **options: Any) -> IndexedDataset | StreamedDataset: ...


def load(  # type: ignore[misc]
    location: Location,
    split: str = "train",
    views: int = 1,
    stream: bool = False,
    seed: int = 0,
    size: int | Size | None = None,
    *,
    members: Sequence[str] = (),
    per_object: bool = False,
    **stream_options: Any,
) -> IndexedDataset | StreamedDataset:
    """A split as a torch dataset of dicts. Images are uint8, true RGB, with a fourth channel in a saliency dataset.

    With `views=1` every view is an item (one drawn view of each object if `per_object`): `image` (C, H, W), `label`,
    `object`, `view` and, for scenes, `latents` (10,). With more, an item is V distinct views of one object, drawn by
    (seed, epoch, object): `image`, `view` and `latents` gain a first axis of V, and `rel_quaternion`,
    `rel_translation`, `rel_translation_base` and `rel_matrix` have one of V - 1, from each view to the next.
    `size` is a side or (height, width). `members` adds `mask` or `logp`, each (H, W) a view.

    `stream=True` reads a folder or any fsspec URL in long runs, shares it out over DDP ranks and workers by itself,
    and takes these options:

        tuples: the most items from one object in an epoch; by default as many as it has views for.
        batch_size: the DataLoader's, which makes batches whole and lets `set_epoch` resume within an epoch.
        drop_last: False gives every item once, though ranks may then differ by an item.
        rank, world_size: by default the process group's.
        buffer_mb: how much is shuffled at once (128). A worker holds up to twice that.
        retries: further tries of a failed request (10, over about a minute).
        storage_options: for fsspec.
    """
    for name in stream_options:
        choose("option of load", name, _STREAM_OPTIONS)
        if not stream:
            raise InputError(f"{name} is an option of stream=True. For a map-style dataset, see EpochSampler.")
    _check_counts(views=views, tuples=stream_options.get("tuples"), batch_size=stream_options.get("batch_size"))
    shape = _as_size(size)
    extras = tuple(dict.fromkeys([members] if isinstance(members, str) else members))
    location = os.path.expanduser(os.fspath(location).removeprefix("file://"))
    if not stream:
        if is_url(location):
            raise InputError("A URL cannot be read at random. Pass stream=True, or copy the dataset to a folder.")
        reader = ShardReader(location)
        maker = ItemMaker(reader.manifest, reader.index, int(views), shape, extras)
        return IndexedDataset(reader, maker, split, int(seed), per_object or views > 1)
    storage = _storage(location, stream_options.pop("storage_options", None), stream_options.pop("retries", 10))
    if is_url(location):
        manifest = storage.manifest()
        choose("split", split, manifest.splits)  # before the index is fetched
        index = storage.index(manifest)
    else:
        reader = ShardReader(location)
        manifest, index = reader.manifest, reader.index
    if per_object:
        stream_options["tuples"] = 1
    return StreamedDataset(
        storage, ItemMaker(manifest, index, int(views), shape, extras), split, int(seed), **stream_options
    )


def _storage(location: str, options: Mapping[str, Any] | None, retries: int) -> Storage:
    return Storage(location if is_url(location) else os.path.abspath(location), options or {}, retries)


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and int(count) >= 1):
            raise InputError(f"{name} must be a whole number of at least 1; got {count!r}.")


def _as_size(size: int | Size | None) -> Size | None:
    if size is None:
        return None
    height, width = size if isinstance(size, Sequence) and len(size) == 2 else (size, size)
    _check_counts(size=height)
    _check_counts(size=width)
    return int(height), int(width)  # type: ignore[arg-type]
