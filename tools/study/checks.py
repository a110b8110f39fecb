"""All that can be checked of a study before its data exists."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from iebench.benchmark.actions import Action
from iebench.benchmark.columns import Columns
from iebench.benchmark.errors import InputError
from iebench.benchmark.io.redaction import ENCODER_SCHEMES
from iebench.benchmark.named_benchmarks import benchmark_named
from iebench.benchmark.protocols.tasks import task_names
from iebench.benchmark.shards import Location
from iebench.models.config import Config, check_keys, parse, with_own_names
from iebench.models.methods import find_method
from iebench.models.recipes import recipe_named
from iebench.models.user_code import split_code_name
from iebench.tools.arguments import checked_arguments
from iebench.tools.evaluation import evaluate_checkpoint
from iebench.tools.reports.document import is_known
from iebench.tools.specification import parse_specification
from iebench.tools.study.definition import Arguments, Run, Study, under_key
from iebench.tools.training import train

_SET_BY_THE_STUDY = {"checkpoint", "out", "name", "seed", "tuning", "cache", "dry_run", "progress"}


def check_study(study: Study, data_may_be_absent: bool = False) -> None:
    with under_key(study.title, "train"):
        _check_arguments(train, study.fields.get("train", {}), out=".")
    with under_key(study.title, "eval"):
        _check_arguments(evaluate_checkpoint, study.fields.get("eval", {}), checkpoint="")
    if study.select and not is_known(study.select):
        raise InputError(f"{study.title}, select: Unknown metric {study.select!r}. Name one of results.json, as top1.")
    for name, specification in study.datasets.items():
        with under_key(study.title, key_of_dataset(name)):
            parse_specification(specification)
    for run in study.runs:
        with under_key(study.title, f"{run.key}, data"):
            stored = [each for each in run.datasets if each not in study.datasets]
            tables = [_columns_of(each) for each in stored if not (data_may_be_absent and is_absent(each))]
        table = next(filter(None, tables), None)
        with under_key(study.title, f"{run.key} ({run.name})"):
            _check_run(run, table)
        if run.sweep and not _may_be_scored(str(study.select), task_names(run.eval.get("tasks"), table)):
            raise InputError(f"{study.title}, select: No task of {run.name} gives {study.select}. Add it to its tasks.")
        for name, values in run.sweep.items():
            with under_key(study.title, f"{run.key}.sweep.{name}"):
                for value in values:
                    _check_run(run.with_choice({name: value}), table)


def key_of_dataset(name: str) -> str:
    return name if name == "data" else f"datasets.{name}"


def is_absent(data: str) -> bool:
    if benchmark := benchmark_named(data):
        return not (benchmark.is_procedural or benchmark.note.exists())
    return not (Location(data).is_remote or Path(data).exists())


def _columns_of(data: str) -> Columns:
    """The columns of a dataset that was imported from a table. They are valid actions and tasks too."""
    if (benchmark := benchmark_named(data)) and benchmark.is_procedural:  # which may not be rendered yet
        return None
    return Location(data).manifest().description.schema.table


def _may_be_scored(metric: str, tasks: list[str] | None) -> bool:
    """False if `tasks` cannot give `metric`. Only the usual metrics can be checked before any result exists."""
    usual = re.fullmatch(r"(top1)|(rotation|translation|colour)_r2(_mean)?", metric)
    return not usual or tasks is None or bool({usual[1] or usual[2], "all"} & set(tasks))


def _check_run(run: Run, table: Columns) -> None:
    _check_arguments(evaluate_checkpoint, run.eval, checkpoint="")
    task_names(run.eval.get("tasks"), table)
    if run.encoder:
        _check_exists(run.encoder)
        return
    _check_arguments(train, run.train, out=".")
    if "init" in run.train:
        _check_exists(run.train["init"])
    _, kind = find_method(str(run.method))
    settings = with_own_names(kind, run.train["settings"])
    _check_not_ours(settings)
    check_keys(kind, settings)
    config = parse(Config, settings)
    recipe_named(config.recipe)
    Action(config.action, table)
    parse(kind.Options, settings)


def _check_arguments(function: Callable[..., Any], given: Arguments, **required: Any) -> None:
    _check_not_ours(given)
    if function is train and (misplaced := {"method", "data"} & set(given)):
        raise InputError(f"{min(misplaced)} is a key of its own. Move it to the runs.")
    checked_arguments(function, given | required)


def _check_not_ours(names: Iterable[str]) -> None:
    if ours := _SET_BY_THE_STUDY & set(names):
        raise InputError(f"The study sets {min(ours)} itself. Leave it out.")


def _check_exists(encoder: str) -> None:
    file = (split_code_name(encoder) or [encoder])[0]
    if not (encoder.startswith(ENCODER_SCHEMES) or Path(file).exists()):
        raise InputError(f"There is no file {file}. Give weights, FILE.py:build, hf:NAME, timm:NAME or random:NAME.")
