"""A call written out for a message, so that it can be run as it stands."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any


def whole_call(function: Callable[..., Any], given: Mapping[str, Any], added: Mapping[str, Any]) -> str:
    """`function` with the arguments `given` and `added`, less those at their defaults, in backticks."""
    values, spelled = {**given, **added}, []
    for name, parameter in inspect.signature(function).parameters.items():
        value = values.get(name, parameter.default)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            spelled += [repr(_plain(value))] * (value is not None)
        elif name != "progress" and _plain(value) != _plain(parameter.default):
            # A sequence is one argument with commas, unless it is a repeated one, whose default is empty.
            joined = isinstance(value, list | tuple) and parameter.default != ()
            spelled.append(f"{name}={','.join(value) if joined else _plain(value)!r}")
    return f"`{function.__name__}({', '.join(spelled)})`"


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
