"""How finely each stage works. Detail follows the size of a pixel, so that small images are cheap."""

from dataclasses import dataclass

import numpy as np

from iebench.render import scene


@dataclass(frozen=True)
class Quality:
    pixel_width: float
    """In scene units, at the origin."""
    axes: int
    """Depth maps baked for each object. The sun uses all that lie in its cone."""
    coarse_axes: int
    """The first few of them, which sample the sky and the floor."""
    texel_width: float
    """Of the depth maps and the spot's shadow map."""
    crossings: int
    """Surface crossings from which the patches and their links are drawn."""
    patches: int
    links: int
    """Other patches from which each patch gathers bounced light."""
    search_taps: int
    shadow_taps: int
    floor_taps: int
    floor_step: float
    """Pixels between the points at which the floor is lit."""

    @classmethod
    def for_size(cls, size: int) -> "Quality":
        def by_size(at_32: float, at_128: float, at_256: float, at_512: float) -> float:
            return float(np.interp(size, [32, 128, 256, 512], [at_32, at_128, at_256, at_512]))

        return cls(
            pixel_width=2 * float(np.linalg.norm(scene.CAMERA_POSITION)) * scene.TAN_HALF_FIELD_OF_VIEW / size,
            axes=48 if size <= 96 else 96 if size < 384 else 160,
            coarse_axes=16 if size <= 96 else 24 if size < 384 else 48,
            texel_width=by_size(0.025, 0.012, 0.007, 0.004),
            crossings=round(by_size(6_000, 25_000, 60_000, 160_000)),
            patches=round(by_size(300, 1200, 3000, 8000)),
            links=round(by_size(12, 16, 24, 32)),
            search_taps=9,
            shadow_taps=round(by_size(8, 12, 12, 32)),
            floor_taps=32,
            floor_step=max(by_size(1, 1.5, 2, 2), size / 256),
        )
