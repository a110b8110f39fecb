"""Each engine, by a small picture."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

from iebench.benchmark.errors import MissingDependencyError
from iebench.tools.doctor.checks import Check, Stage

_SIDE = 16
_REMEDIES = {"fast": "Reinstall numba and llvmlite, and delete the folder that NUMBA_CACHE_DIR names, if any."}


class _NotCompiled(BaseException):
    """Not an Exception, which Numba would catch and explain."""


def engine_stages(engine: str) -> Iterator[Stage]:
    remedy = _REMEDIES.get(engine, "Reinstall it as the manual's page on engines says, or use the default engine.")
    yield Stage(f"engine {engine}", partial(_check, engine, remedy), remedy)


def _check(engine: str, remedy: str, name: str) -> Check:
    import numba
    from numba.core import event

    class Refusal(event.Listener):
        def on_start(self, event: Any) -> None:
            raise _NotCompiled

        def on_end(self, event: Any) -> None:
            pass

    try:
        if engine != "fast":
            return _draw(engine, remedy, name)
        with event.install_listener("numba:compile", Refusal()):  # which would take half a minute
            return _draw(engine, remedy, name)
    except MissingDependencyError as error:
        return Check(name, "absent", "It is optional, and cannot start here.", str(error))
    except _NotCompiled:
        numba.njit(lambda number: number + 1)(1)
        return Check(name, "ok", f"Numba {numba.__version__} works. Nothing was drawn: the first render compiles it.")


def _draw(engine: str, remedy: str, name: str) -> Check:
    from iebench.benchmark.latents import as_latents
    from iebench.render.renderer import make_engine
    from iebench.render.sources import DemoSource

    with closing(make_engine(engine, _SIDE, masks=True, samples=1 if engine == "cycles" else None)) as drawing:
        version, source = drawing.start(), DemoSource(1)
        drawing.prepare(source.load(source.objects()[0]))
        pixels, mask = drawing.render(as_latents({}))[:2]
    if mask is None or mask.min() == mask.max() or pixels.min() == pixels.max():
        return Check(name, "failed", f"It drew a blank picture ({version}).", remedy)
    return Check(name, "ok", f"It drew a picture. Version: {version}.")
