"""The arguments of the public functions: their types, their checks, and the help texts that several share.

A function's signature and docstring are the one definition of its arguments. The command line's flags and help are made
from them, and so is the manual's reference.
"""

import functools
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, validate_call

from iebench.benchmark.errors import InputError, choose


def _not_a_url(given: object) -> object:
    if found := re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://?(.*)", str(given)):  # a Path keeps only one of the slashes
        from iebench.benchmark.io.remote.retries import without_secrets

        url = without_secrets(f"{found[1]}://{found[2]}")
        raise InputError(f"{url} is a URL, where a local path is needed. Download it first.")
    return given


def check_outputs(out: Path, cache: Path | None) -> None:
    """Refuse folders that could not be made or written to. A cache that exists may be read-only."""
    for folder in [out] if cache is None or cache.is_dir() else [out, cache]:
        existing = next(place for place in [folder, *folder.absolute().parents] if place.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise InputError(f"Nothing can be written to {folder}: {existing} is not a writable folder. Give another.")


LocalPath = Annotated[Path, BeforeValidator(_not_a_url), AfterValidator(Path.expanduser)]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Limit = Annotated[int, Field(ge=1, le=10_000_000)]
Workers = Annotated[int, Field(ge=1, le=1024)]
Jobs = Annotated[int, Field(ge=0, le=999)]
Seconds = Annotated[float, Field(ge=0.1)]
MOST_OBSERVATIONS = 1024
Executor = Literal["local", "ray", "slurm"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SHARED = {
    "seed": "The seed of every random choice.",
    "limit": "Take only this many objects or images, spread evenly over the classes. At most 10,000,000.",
    "strict": "Stop at the first unusable input. By default, it is logged in failures.jsonl and skipped.",
    "allow_failures": "Succeed even if more than 1% of the objects fail because their inputs are unusable.",
    "timeout": "The seconds after which work on one object counts as hung. By default, this grows with the work.",
    "workers": "The number of worker processes, up to 1,024. On Slurm, it is for each job. By default, one a core.",
    "jobs": "How many runs go side by side. By default one a GPU, or else one a core. 0 runs them in this process.",
    "executor": "Where the work runs.",
    "ray_address": "HOST:PORT of a Ray cluster. By default, a private one starts on this machine.",
    "slurm": "An sbatch option by its long name, or memory, gpus (N or TYPE:N) or jobs. A switch takes true.",
    "checkpoint": "A checkpoint or safetensors file, hf:NAME, timm:NAME, random:resnet18 or my_file.py:build.",
    "image_size": "The side in pixels at which the encoder sees images.",
    "patch_size": "The side in pixels of a saccade's patch, and of what it inhibits. By default, a third of the image.",
    "channel_order": "The order that the encoder expects, in place of the checkpoint's own.",
    "frame": "The translation frame of released 4 x 4 EquiCaps weights, which need it.",
    "key": "The prefix of the network to take from a file that holds several, such as student.backbone.",
    "stem": "What a ResNet's 3 x 3 stem is, which its weights do not show.",
    "layer": "Take this block or stage, counted from 1, or from the end if it is negative.",
    "pool": "Take the class token, or the mean over patches or positions, in place of the network's own features.",
    "source": "The ShapeNet or the folder of meshes that the dataset was rendered from, for fresh views.",
    "backgrounds": "The folder of pictures that the dataset was rendered with, for fresh views.",
    "device": "auto, cpu, cuda, cuda:N or mps.",
    "batch_size": "Images encoded at once. By default 32 on a CPU, and 256 on a GPU.",
    "shapenet": "The models: ShapeNetCore v2, unpacked or zipped.",
    "meshes": "The models: a folder of mesh files.",
    "demo": "The models: procedural shapes.",
    "size": "The side of an image in pixels.",
    "rounds": "Timed rounds, interleaved, after one to warm up.",
    "progress": "Whether to show progress bars.",
}
_ARGUMENTS = re.compile(r"^Args:\n((?:    .*\n)+)", re.MULTILINE)


def public(function: _Function) -> _Function:
    """Make a function check and convert its arguments by their annotations, and add the shared help texts."""
    validated = functools.cache(lambda: validate_call(function))  # built on first use, to keep start-up quick
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*positional: Any, **keywords: Any) -> Any:
        try:
            return validated()(*positional, **keywords)
        except ValidationError as error:
            if error.title != function.__name__ and error.title != function.__qualname__:
                raise
            fault = error.errors()[0]
            if isinstance(refusal := fault.get("ctx", {}).get("error"), InputError):
                raise refusal from None
            name = dict(enumerate(names)).get(fault["loc"][0], fault["loc"][0])  # type: ignore[arg-type]
            if fault["type"] == "literal_error":
                choose(f"`{name}=`", fault["input"], re.findall(r"'(.*?)'", fault["ctx"]["expected"]))
            given = "" if fault["type"].startswith("missing") else f" cannot be {fault['input']!r}"
            raise InputError(f"`{name}=`{given}: {fault['msg']}.") from None

    texts = _SHARED | argument_texts(function)
    wrapper = textwrap.TextWrapper(116, initial_indent=4 * " ", subsequent_indent=8 * " ", break_on_hyphens=False)
    lines = [wrapper.fill(f"{name}: {texts[name]}") for name in names]
    checked.__doc__ = _ARGUMENTS.sub(lambda _: "\n".join(["Args:", *lines, ""]), f"{inspect.getdoc(function)}\n")
    return cast(_Function, checked)


def checked_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments that a public function would get from these keywords, without calling it."""
    for name in given:
        choose(f"argument of {function.__name__}:", name, inspect.signature(function).parameters)
    return public(functools.wraps(function)(lambda **arguments: arguments))(**given)


def argument_texts(function: Callable[..., Any]) -> dict[str, str]:
    """The text for each argument in the docstring's `Args:` section."""
    section = _ARGUMENTS.search(f"{inspect.getdoc(function)}\n")
    entries = re.findall(r"^    (\w+): (.*\n(?:     .*\n)*)", section[1] if section else "", re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def split_names(given: str | Sequence[str] | None) -> list[str]:
    """The names in a list, or in a text such as "top1, rotation"."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given or ())]


def whole_call(function: Callable[..., Any], given: Mapping[str, Any], added: Mapping[str, Any]) -> str:
    """A call of `function` as text in backticks, which a message can offer to be run as it stands.

    It has the arguments `given` and `added`, except those at their defaults.
    """
    values, spelled = {**given, **added}, []
    for name, parameter in inspect.signature(function).parameters.items():
        value = values.get(name, parameter.default)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            if value is not None:
                spelled.append(repr(_plain(value)))
        elif name != "progress" and _plain(value) != _plain(parameter.default):
            # Names are joined by commas. An argument whose default is () is a repeated flag, so it stays a list.
            joined = isinstance(value, list | tuple) and parameter.default != ()
            spelled.append(f"{name}={','.join(value) if joined else _plain(value)!r}")
    return f"`{function.__name__}({', '.join(spelled)})`"


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
