"""The default engine: a rasteriser with baked global illumination. See docs/fast-engine.md for its stages."""

from iebench.render.engines.fast.engine import FastEngine

__all__ = ["FastEngine"]
