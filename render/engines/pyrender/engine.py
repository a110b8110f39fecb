"""The engine's life cycle. OpenGL is imported late, after its platform has been chosen."""

import os
from typing import TYPE_CHECKING

import numpy as np

from iebench.render import scene
from iebench.render.dither import dithered_tone_map
from iebench.render.engines import Engine, Frame
from iebench.render.engines.pyrender.context import make_current
from iebench.render.engines.pyrender.sampling import plan_passes
from iebench.render.mesh import Mesh

if TYPE_CHECKING:
    from iebench.render.engines.pyrender.passes import Pipeline
    from iebench.render.engines.pyrender.resources import Model

VERSION = 1
"""Raise this whenever the pixels change."""
DEFAULT_SAMPLES = 32


class PyrenderEngine(Engine):
    """`samples` is the number of passes that are averaged."""

    seconds_per_view = 120.0

    _pipeline: "Pipeline | None" = None
    _model: "Model | None" = None

    def start(self) -> str:
        # Mesa's software rasteriser would start a thread for every core, in every worker; 0 means the caller's own.
        os.environ.setdefault("LP_NUM_THREADS", str(self.threads if self.threads > 1 else 0))
        make_current()
        from iebench.render.engines.pyrender.passes import Pipeline, describe_driver

        self._pipeline = self._pipeline or Pipeline(self.size)
        self._passes = plan_passes(self.samples or DEFAULT_SAMPLES)
        return f"{VERSION}, {len(self._passes)} passes, {describe_driver()}"

    def load(self, mesh: Mesh) -> None:
        self.start()
        from iebench.render.engines.pyrender.resources import Model

        if self._model:
            self._model.delete()
        self._model = Model(mesh)

    def draw(self, view: scene.View, masks: bool) -> Frame:
        assert self._pipeline and self._model, "prepare() comes first"
        make_current()
        pixels = dithered_tone_map(self._pipeline.radiance(self._model, view, self._passes))
        if not masks:
            return Frame(pixels, None)
        return Frame(pixels, np.rint(255 * self._pipeline.coverage(self._model, view, self._passes)).astype(np.uint8))

    def close(self) -> None:
        for resource in (self._model, self._pipeline):
            if resource:
                make_current()
                resource.delete()
        self._model = self._pipeline = None
