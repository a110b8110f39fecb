"""From a manifest, a results file, a specification or a benchmark's name to the arguments of `render_dataset`."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from iebench.benchmark.errors import InputError
from iebench.benchmark.named_benchmarks import benchmark_named
from iebench.tools.arguments import checked_arguments
from iebench.tools.leaderboard.data import keeps_specification, render_benchmark

logger = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SOURCES = ("shapenet", "meshes", "demo")
_DERIVED = {"command", "engine_version", "objects", "channel_order", "latents_sha256"}
"""The keys of a stored specification that are not arguments of `render_dataset`."""
_NEVER_STORED = {
    *("config", "out", "shapenet", "meshes", "labels", "latents"),
    *("executor", "ray_address", "slurm", "workers"),
}
"""A manifest may come from anyone, so it must not name a file to read or write, or a machine."""


def accepts_config(render: _Function) -> _Function:
    """Fill in arguments from the file `config`. Only a decorator can tell a given value from an equal default."""

    @functools.wraps(render)
    def merged(**given: Any) -> Any:
        if given.get("config") is None:
            return render(**given)
        path = checked_arguments(render, given)["config"]
        if benchmark := benchmark_named(path):
            given = {name: value for name, value in given.items() if value is not None and name != "config"}
            if keeps_specification(benchmark, given):
                return render_benchmark(benchmark, given)
            logger.warning("These arguments change the data, so its scores will not be those of %s.", benchmark.name)
            filed = dict(benchmark.specification)
        elif stored := stored_specification(path):
            filed = _arguments_of(stored, given, path, render)
        else:
            filed = _arguments_in(path, render)
        if any(given.get(name) for name in _SOURCES):  # which says where the meshes lie now
            filed = {name: value for name, value in filed.items() if name not in _SOURCES}
        named = {*(given.get("ranges") or {}), *(given.get("fix") or {})}
        for key in ("ranges", "fix"):
            kept = {name: value for name, value in (filed.get(key) or {}).items() if name not in named}
            given[key] = kept | dict(given.get(key) or {})
        return render(**filed | {name: value for name, value in given.items() if value is not None})

    return cast(_Function, merged)


def stored_specification(path: Path) -> dict[str, Any] | None:
    """The specification in a dataset, a manifest or a results file. None for any other file."""
    from iebench.benchmark.io import file_kinds
    from iebench.benchmark.protocols.results.schema import Results
    from iebench.benchmark.shards.manifest import Manifest

    kinds = file_kinds.kinds_of(path)
    if path.is_dir():
        stored = Manifest.read(path).recipe
    elif file_kinds.MANIFEST in kinds:
        stored = Manifest.from_json(path.read_bytes(), path).recipe
    elif file_kinds.RESULTS in kinds:
        stored = (Results.read(path)["data"] or {}).get("recipe") or {}
    else:
        return None
    if stored.get("command") != "render":
        raise InputError(f"{path} is not of a dataset that `render_dataset()` made. Build it as it was first built.")
    return stored


def warn_of_differences(path: Path, planned: Mapping[str, Any]) -> None:
    stored = stored_specification(path) or planned
    for name in {**stored, **planned}:
        if stored.get(name) != planned.get(name):
            message = "This will not be the dataset of %s: its %s is %s, and that had %s."
            logger.warning(message, path, name, planned.get(name), stored.get(name))


def checked_specification(render: Callable[..., Any], given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """All the arguments of `render`."""
    if stray := {"out", "config"} & set(given):
        raise InputError(f"{where} has `{min(stray)}`, but a specification says only what is rendered. Leave it out.")
    try:
        return checked_arguments(render, given)
    except InputError as error:
        raise InputError(f"{where} is not valid. {error}") from None


def _arguments_in(path: Path, render: Callable[..., Any]) -> dict[str, Any]:
    from iebench.benchmark.io.config_file import read_config

    return checked_specification(render, read_config(path), str(path))


def _arguments_of(
    stored: Mapping[str, Any], given: Mapping[str, Any], path: Path, render: Callable[..., Any]
) -> dict[str, Any]:
    """A stored specification holds no path, so the call must give each file that the dataset was made from."""
    from iebench.benchmark.latents import ranges_to_give
    from iebench.benchmark.shards.manifest import files_of_render

    arguments = {name: value for name, value in stored.items() if value is not None and name not in _DERIVED}
    source, split = arguments.pop("source", None), str(arguments.pop("split", "hash"))
    if not isinstance(source, dict) or not isinstance(arguments.get("ranges", {}), dict):
        raise InputError(f"The specification in {path} is damaged. Copy the file afresh.")
    arguments.pop("backgrounds", None)
    if missing := [f"`{name}=`" for name in files_of_render(stored) if not given.get(name)]:
        raise InputError(f"{path} does not record where its input files lie. Give {' and '.join(missing)}.")
    if unknown := arguments.keys() - (inspect.signature(render).parameters.keys() - _NEVER_STORED):
        raise InputError(f"The specification in {path} has {min(unknown)}, which this release does not know. Upgrade.")
    arguments |= {name: source[name] for name in ("up", "front", "shapes") if source.get(name)}
    arguments |= {"demo": source.get("name") == "demo", "split": split if split in ("hash", "published") else None}
    if "latents_sha256" in stored:  # the given latents say whether the views form a trajectory
        arguments.pop("trajectory", None)
    return arguments | {"ranges": ranges_to_give(arguments.get("ranges", {}), arguments.get("rotations", "euler"))}
