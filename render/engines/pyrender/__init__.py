"""The scene through OpenGL, headless, on a GPU or on Mesa's software rasteriser."""

from iebench.render.engines.pyrender.engine import PyrenderEngine

__all__ = ["PyrenderEngine"]
