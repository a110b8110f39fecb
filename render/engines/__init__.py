"""Engines draw the one scene: `prepare` once an object, then `render` once a view."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import InputError, choose
from iebench.render.mesh import Mesh
from iebench.render.occluder import Card, lay_card, place_card
from iebench.render.scene import View

ENGINES = {
    "fast": "iebench.render.engines.fast:FastEngine",
    "pyrender": "iebench.render.engines.pyrender:PyrenderEngine",
    "cycles": "iebench.render.engines.cycles:CyclesEngine",
}


class Frame(NamedTuple):
    pixels: NDArray[np.uint8]
    """(size, size, 3), true RGB, after the tone curve."""
    mask: NDArray[np.uint8] | None
    """(size, size): how much of each pixel the object covers, transparent parts included. None unless asked for."""
    card: Card | None = None
    """What hides a part of the object, if anything does. The pixels and the mask show it."""


class Engine(ABC):
    """A view's pixels depend on the mesh, the view and the arguments below, never on what was drawn before."""

    seconds_per_view: ClassVar[float] = 1.0
    """A generous bound at 256 px on one core, from which the builder tells that a mesh hangs."""

    def __init__(self, size: int, masks: bool = False, samples: int | None = None, threads: int = 1) -> None:
        self.size = size
        self.masks = masks
        self.samples = samples
        """Samples a pixel; None for the engine's default."""
        self.threads = threads
        self._vertices: NDArray[np.float32] | None = None

    @abstractmethod
    def start(self) -> str:
        """Get ready (compile, find the program) and return the version that the manifest records.

        Raises MissingDependencyError, saying what to install, if the engine cannot run here.
        """

    @abstractmethod
    def load(self, mesh: Mesh) -> None:
        """The engine's own part of `prepare`."""

    @abstractmethod
    def draw(self, view: View, masks: bool) -> Frame:
        """The engine's own part of `render`: all but the card."""

    def prepare(self, mesh: Mesh) -> None:
        """Do the work that all views of an object share."""
        self._vertices = None
        self.load(mesh)
        self._vertices = mesh.vertices

    def render(self, view: View | NDArray[np.float64]) -> Frame:
        """Draw the prepared mesh in a view, or for one vector of ten latents."""
        if self._vertices is None:
            raise InputError("The engine has no mesh. Call prepare(mesh) before render(latents).")
        if not isinstance(view, View):
            if not np.isfinite(view).all():
                raise InputError(f"Latents must be finite numbers, not {view}.")
            view = View.from_latents(view)
        if not view.occlusion:
            return self.draw(view, self.masks)
        pixels, mask, _ = self.draw(view, True)
        assert mask is not None
        if card := place_card(view, mask, self._vertices):
            pixels, mask = lay_card(card, pixels, mask)
        return Frame(pixels, mask if self.masks else None, card)

    def unload(self) -> None:
        """Let go of the mesh, so that its memory is free while the next one is read."""
        self._vertices = None

    def close(self) -> None:  # noqa: B027
        """Release contexts and child processes."""


def engine_class(name: str) -> type[Engine]:
    module, class_name = ENGINES[choose("engine", name, ENGINES)].split(":")
    return getattr(import_module(module), class_name)
