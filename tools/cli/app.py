"""Makes each public function a command: its signature gives the flags, and its docstring the help."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from iebench.benchmark.actions import CHANGES
from iebench.benchmark.latents import FACTORS
from iebench.tools.arguments import argument_texts
from iebench.tools.cli.commands import EXAMPLES, commands
from iebench.tools.cli.flags import ASSIGNMENTS, with_flags
from iebench.tools.cli.overview import empty_app
from iebench.tools.cli.terminal import progress_bar, say, show, show_json
from iebench.tools.cli.texts import TEXTS, damage_lines, failure_lines, measurements
from iebench.tools.flag_names import flag_of

_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and nothing else.")]
_MORE_HELP = {"ranges": f"The factors are {', '.join(FACTORS)}.", "action": f"The changes are {', '.join(CHANGES)}."}


def build_app() -> typer.Typer:
    app, benchmarks = empty_app()
    for name, function in commands().items():
        group, _, word = name.rpartition(" ")
        summary = str(inspect.getdoc(function)).partition("\n\nArgs:")[0]
        text = f"{with_flags(summary)}\n\nExample: iebench {name} {EXAMPLES.get(name, '')}"
        (benchmarks if group else app).command(word, help=text)(_as_command(name, function))
    return app


def _as_command(name: str, function: Callable[..., Any]) -> Callable[..., None]:
    parameters, texts = inspect.signature(function).parameters, argument_texts(function)

    def command(context: typer.Context, as_json: bool, **given: Any) -> None:
        # Defaults are left to the function, so that they do not win over a file of arguments.
        sources = {key: getattr(context.get_parameter_source(key), "name", "DEFAULT") for key in given}
        keywords = {key: value for key, value in given.items() if sources[key] != "DEFAULT"}
        keywords |= {key: ASSIGNMENTS[key].read(keywords[key]) for key in keywords.keys() & ASSIGNMENTS}
        keywords |= {key: ",".join(value) for key, value in keywords.items() if _takes_names(parameters[key])}
        several = [keywords.pop(key) for key, each in parameters.items() if each.kind is Parameter.VAR_POSITIONAL]
        if "progress" in parameters:
            keywords["progress"] = progress_bar
        with redirect_stdout(sys.stderr):  # a user's own model may print
            result = function(*several, **keywords)
        if result:  # only rank 0 gets a result
            show_json(result) if as_json else show(*TEXTS.get(name, measurements)(result))
        if lines := damage_lines(result) or failure_lines(result):
            say("\n".join(lines))
            raise typer.Exit(1)

    shown = [_as_flag(each, texts[key]) for key, each in parameters.items() if key != "progress"]
    shown.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context))
    shown.append(Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))
    command.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in shown}
    return command


def _as_flag(argument: Parameter, text: str) -> Parameter:
    """The flag for an argument. Its value reaches the function as text, and the function converts and checks it."""
    name, default, kinds = argument.name, argument.default, list(_kinds(argument.annotation))
    choices = "|".join(choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind))
    metavar = choices or ("A,B" if Sequence in kinds else "N" if {int, float} & set(kinds) else None)
    kind: Any = Path if Path in kinds and str not in kinds else str
    flag, text = flag_of(name), " ".join(filter(None, [with_flags(text), _MORE_HELP.get(name)]))
    if name in ASSIGNMENTS or default == ():
        kind, default, text = list[str], None, f"{text} Repeatable."
        metavar = ASSIGNMENTS[name].form if name in ASSIGNMENTS else None
    elif _takes_names(argument):
        kind, default = list[str], default and [default]
    elif isinstance(default, bool):
        kind, flag = bool, f"{flag}/{flag_of(f'no_{name}')}" if default else flag
    if argument.kind is Parameter.KEYWORD_ONLY:
        info = typer.Option(flag, help=text, metavar=metavar, show_default=default not in (None, False))
    elif argument.kind is Parameter.VAR_POSITIONAL:
        kind, info = list[Path], typer.Argument(help=text)
    else:
        info = typer.Argument(help=text, metavar=choices or None, show_default=False)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])


def _takes_names(argument: Parameter) -> bool:
    """Whether the flag takes a list, as A,B. If it is repeated, the lists are joined."""
    is_flag = argument.kind is Parameter.KEYWORD_ONLY and argument.name not in ASSIGNMENTS
    return is_flag and argument.default != () and Sequence in _kinds(argument.annotation)


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types that an annotation allows, with `Sequence` for any sequence."""
    origin = get_origin(annotation)
    if origin in (None, Literal, Sequence):
        yield Sequence if origin is Sequence else annotation
    else:
        for part in get_args(annotation)[: 1 if origin is Annotated else None]:
            yield from () if isinstance(part, list) else _kinds(part)
