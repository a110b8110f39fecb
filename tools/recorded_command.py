"""The commands that repeat an evaluation. Results get shared, so they name files without their folders."""

import shlex
from collections.abc import Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any

from iebench.benchmark.io.redaction import ENCODER_SCHEMES, last_name, without_folders
from iebench.benchmark.named_benchmarks import benchmark_named
from iebench.tools.flag_names import flag_of

_NOT_RECORDED = ("checkpoint", "out", "cache", "device", "batch_size", "progress")


def eval_command(evaluate: Callable[..., Any], given: Mapping[str, Any]) -> str:
    """It has every argument that decides the scores, unless that is at its default."""
    words = ["iebench", "eval", _text("checkpoint", given["checkpoint"])]
    for name, parameter in signature(evaluate).parameters.items():
        if (value := given[name]) != parameter.default and name not in _NOT_RECORDED:
            is_repeated = parameter.default == () and isinstance(value, list | tuple)
            for each in value if is_repeated else [value]:
                words += [flag_of(name), *([] if each is True else [_text(name, each)])]
    return shlex.join(words)


def commands_of(run: Mapping[str, Any], folder: str) -> list[str]:
    """What repeats these results. Weights of `train` are trained first, into `folder` plus their seed."""
    encoder, lineage, scoring = run["encoder"], run["lineage"], str(run.get("command") or "")
    if not encoder.get("images"):
        return scoring.splitlines()
    out, settings = f"{folder}-seed{encoder['seed']}", encoder["settings"]
    data = (lineage.get("benchmark") or {}).get("name") or encoder["data"]
    arguments = [("data", data), ("out", out), ("seed", encoder["seed"])]
    for name in filter(settings.__contains__, encoder["given"]):
        arguments.append(("settings", f"{name}={_text('settings', settings[name])}"))
    if lineage.get("classes"):
        arguments.append(("classes", _text("classes", lineage["classes"])))
    if lineage.get("init"):
        arguments.append(("init", lineage["init"]["source"]))
    words = ["iebench", "train", encoder["method"]]
    for name, value in arguments:
        words += [flag_of(name), value]
    scoring = scoring.replace(f"iebench eval {shlex.quote(str(encoder['source']))}", f"iebench eval {shlex.quote(out)}")
    return [shlex.join(map(str, words)), *scoring.splitlines()]


def _text(name: str, value: Any) -> str:
    from iebench.benchmark.shards import Location

    if name in ("data", "test_data", "detection"):
        return str(value) if benchmark_named(value) else Location(value).name
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, type):
        return f"{value.__module__.rpartition('.')[2]}.py:{value.__name__}"
    scheme, _, rest = str(value).partition(":")
    if scheme == "torchvision":
        return str(value).partition("=")[0]
    if f"{scheme}:" in ENCODER_SCHEMES:
        return f"{scheme}:{last_name(rest) if Path(rest).exists() else without_folders(rest)}"
    return last_name(value) if name in ("checkpoint", "method", "arch", "transfer") else str(value)
