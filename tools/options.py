"""Flags that several commands share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from iebench.benchmark.errors import InputError

if TYPE_CHECKING:
    from iebench.benchmark.builder import Execution

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and nothing else.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of every random choice.")]
Limit = Annotated[
    int | None,
    typer.Option(min=1, help="Take this many objects or images, in a seeded order that spreads over classes."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Stop at the first unusable input, in place of logging it.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Worker processes (on Slurm: for each job). Default: every usable core.")
]
Executor = Annotated[str, typer.Option(metavar="local|ray|slurm", help="Where the work runs.")]
RayAddress = Annotated[str | None, typer.Option(help="HOST:PORT of a Ray cluster. Default: start a local one.")]
Slurm = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE", help="partition, account, time, memory, qos, constraint, gpus or jobs. Repeatable."
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(min=0.1, help="Seconds after which the work on one object counts as hung. Default: by its size."),
]


def assignments(flag: str, values: Iterable[str] | None) -> dict[str, str]:
    """Repeated `NAME=VALUE` flags as a mapping."""
    found: dict[str, str] = {}
    for text in values or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE; got {text!r}.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} sets {name} twice. Give it once.")
    return found


def execution(
    workers: int | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    slurm: list[str] | None = None,
    strict: bool = False,
    timeout: float | None = None,
) -> "Execution":
    from iebench.benchmark.builder import Execution

    return Execution(workers, executor, ray_address, assignments("--slurm", slurm), strict, timeout)
