"""The scene through Blender 3's Cycles, the path tracer that made the published data sets."""

from iebench.render.engines.cycles.engine import CyclesEngine

__all__ = ["CyclesEngine"]
