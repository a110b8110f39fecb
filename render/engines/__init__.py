"""Engines draw the one scene: `prepare` once an object, then `render` once a view."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import choose
from iebench.render.mesh import Mesh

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


class Engine(ABC):
    """A view's pixels depend on the mesh, the latents and the arguments below, never on what was drawn before."""

    seconds_per_view: ClassVar[float] = 1.0
    """A generous bound at 256 px on one core, from which the builder tells that a mesh hangs."""

    def __init__(self, size: int, masks: bool = False, samples: int | None = None, threads: int = 1) -> None:
        self.size = size
        self.masks = masks
        self.samples = samples
        """Samples a pixel; None for the engine's default."""
        self.threads = threads

    @abstractmethod
    def start(self) -> str:
        """Get ready (compile, find the program) and return the version that the manifest records.

        Raises MissingDependencyError, saying what to install, if the engine cannot run here.
        """

    @abstractmethod
    def prepare(self, mesh: Mesh) -> None:
        """Do the work that all views of an object share."""

    @abstractmethod
    def render(self, latents: NDArray[np.float64]) -> Frame:
        """Draw the prepared mesh for one vector of ten latents."""

    def close(self) -> None:  # noqa: B027
        """Release contexts and child processes."""


def engine_class(name: str) -> type[Engine]:
    module, class_name = ENGINES[choose("engine", name, ENGINES)].split(":")
    return getattr(import_module(module), class_name)
