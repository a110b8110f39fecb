"""The `iebench` command: gathers the commands and turns errors into a message and an exit code."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Annotated

import typer

from iebench.benchmark.errors import IebenchError, InputError
from iebench.tools import bench, commands
from iebench.tools.terminal import report, say, showing_logs

# Dependencies that would otherwise report on their use.
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def _show_version(asked: bool) -> None:
    if asked:
        report({}, False, f"iebench {version('iebench')}")
        raise typer.Exit


def _register_all(package: ModuleType, app: typer.Typer) -> None:
    for module in pkgutil.iter_modules(package.__path__):
        if register := getattr(import_module(f"{package.__name__}.{module.name}"), "register", None):
            register(app)


def build_app() -> typer.Typer:
    app = typer.Typer(name="iebench", no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def root(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
        ] = False,
    ) -> None:
        """Datasets, reference models and protocols for invariant and equivariant self-supervised vision.

        Example: iebench render --demo
        """

    _register_all(commands, app)
    benchmarks = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    _register_all(bench, benchmarks)
    app.add_typer(
        benchmarks,
        name="bench",
        help="Measure speed and memory, each beside a peer in the same run.\n\nExample: iebench bench load",
    )
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    os.environ.update(_NO_TELEMETRY)
    try:
        with showing_logs():
            build_app()(arguments, prog_name="iebench")
    except SystemExit as stop:
        if stop.code == 130:
            say("Interrupted. Run the same command again to go on.")
        return int(stop.code or 0)
    except (IebenchError, OSError) as error:
        say(f"Error: {error}")
        if "--json" in arguments:
            report({"error": str(error)}, True)
        wrong_path = FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
        return 2 if isinstance(error, InputError | wrong_path) else 1
    return 0
