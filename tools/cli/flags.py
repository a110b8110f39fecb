"""Python arguments as flags: their names, the text of their values, and their spelling in messages."""

import ast
import inspect
import math
import re
import shlex
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from iebench.benchmark.errors import InputError
from iebench.tools.cli.commands import commands
from iebench.tools.flag_names import flag_of

_PI_FRACTION = re.compile(r"([+-]?)([\d.]*)\*?pi(?:/([\d.]+))?")
_CODE = re.compile(r"`(\w+)([=(][^`]*)`")


class Assignments(NamedTuple):
    """A repeatable flag of the form NAME=VALUE, whose values make one mapping."""

    flag: str
    form: str
    read_value: Callable[[str], Any] = str

    def read(self, texts: list[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for text in texts:
            name, equals, value = (part.strip() for part in text.partition("="))
            try:
                if not (name and equals):
                    raise ValueError("it has no name")
                read = self.read_value(value)
            except ValueError as error:
                raise InputError(f"{self.flag} takes {self.form}; got {text!r}: {error}.") from None
            if found.setdefault(name, read) != read:
                raise InputError(f"{self.flag} sets {name} twice. Give it once.")
        return found


def _number(text: str) -> float:
    try:
        if fraction := _PI_FRACTION.fullmatch(text.replace(" ", "").lower()):
            sign, times, over = fraction.groups()
            return float(sign + (times or "1")) * math.pi / float(over or 1)
        return float(text)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not a number like 0.5 or -pi/2") from None


def _range(text: str) -> tuple[float, ...]:
    if text.count(":") != 1:
        raise ValueError("a range has two ends, as in rot_z=-1:1")
    return tuple(map(_number, text.split(":")))


ASSIGNMENTS = {
    "ranges": Assignments(flag_of("ranges"), "NAME=LOW:HIGH", _range),
    "fix": Assignments(flag_of("fix"), "NAME=VALUE", _number),
    "settings": Assignments(flag_of("settings"), "KEY=VALUE"),
    "slurm": Assignments(flag_of("slurm"), "KEY=VALUE"),
}


def with_flags(message: str) -> str:
    """Respell the arguments and calls in a library's message as flags and commands.

    `out=` becomes --out, and `strict=True` becomes --strict. `render_dataset(views=2)` becomes `iebench render --views
    2`.
    """
    return _CODE.sub(_respelled, message)


@cache
def _arguments() -> set[str]:
    return {name for function in commands().values() for name in inspect.signature(function).parameters}


def _respelled(found: re.Match[str]) -> str:
    name, rest = found.groups()
    command = next((command for command, function in commands().items() if function.__name__ == name), None)
    try:
        if rest == "=" and name in _arguments():
            return flag_of(name)
        if rest[0] == "=" and name in _arguments():
            return " ".join(_flags(name, ast.parse(rest[1:], mode="eval").body))
        if command and isinstance(call := ast.parse(name + rest, mode="eval").body, ast.Call):
            flags = [flag for keyword in call.keywords for flag in _flags(str(keyword.arg), keyword.value)]
            return f"`{' '.join(['iebench', command, *map(shlex.quote, map(_text, call.args)), *flags])}`"
    except (SyntaxError, ValueError):  # it only looked like code, as a file's name may
        pass
    return found[0]


def _flags(name: str, value: ast.expr) -> Iterator[str]:
    if isinstance(value, ast.Dict):
        for key, each in zip(value.keys, value.values, strict=True):
            yield f"{flag_of(name)} {shlex.quote(f'{_text(key)}={_text(each)}')}"
    elif isinstance(value, ast.List):
        yield from (flag for each in value.elts for flag in _flags(name, each))
    elif isinstance(value, ast.Constant) and isinstance(value.value, bool):
        yield flag_of(name if value.value else f"no_{name}")
    else:
        yield f"{flag_of(name)} {shlex.quote(_text(value))}"


def _text(value: ast.expr | None) -> str:
    if isinstance(value, ast.Tuple):
        return ":".join(map(_text, value.elts))
    if isinstance(value, ast.Constant):
        return str(value.value).lower() if isinstance(value.value, bool) else str(value.value)
    return ast.unparse(value) if value else ""
