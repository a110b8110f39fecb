"""What the miniature trains: its scales, and its runs by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

RANDOM = "random"


@dataclass(frozen=True)
class Variant:
    """A method, or `random`, with some settings of its own, on one of the miniature's datasets."""

    method: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: Literal["data", "data-t"] = "data"
    """The folder: `data-t` has 3DIEBench-T's scene, in which objects also move."""


POSE_VARIANTS = {
    "no-action": Variant("seq-jepa", {"action": "none"}),
    "random-t": Variant(RANDOM, data="data-t"),
    "vicreg-t": Variant("vicreg", data="data-t"),
    "equicaps-t": Variant("equicaps", {"action": "rotation+translation"}, "data-t"),
}
SACCADE_VARIANTS = {
    RANDOM: Variant(RANDOM),
    "seq-jepa": Variant("seq-jepa"),
    "no-action": Variant("seq-jepa", {"action": "none"}),
    "no-inhibition": Variant("seq-jepa", {"inhibition": False}),
    "uniform-map": Variant("seq-jepa", {"saliency": False}),
    "conv-jepa": Variant("conv-jepa"),
}
USUAL_SACCADE_RUNS = (RANDOM, "seq-jepa", "no-action", "no-inhibition", "uniform-map")


@dataclass(frozen=True)
class Scale:
    objects: int
    views: int
    size: int
    turn: float
    """The largest angle about each axis. A small network learns nothing of the full range in minutes."""
    channels: int
    batch_size: int
    epochs: int
    seq_jepa_epochs: int
    """Its target is a moving average, which has to learn first."""
    saccade_epochs: int
    runs: Sequence[str]

    def epochs_of(self, method: str, saccades: bool) -> int:
        return self.saccade_epochs if saccades else self.seq_jepa_epochs if method == "seq-jepa" else self.epochs

    @property
    def network(self) -> dict[str, Any]:
        """One backbone for every method, and heads in proportion."""
        sizes = {"backbone_channels": self.channels, "backbone_blocks": 1, "head_scale": self.channels / 128}
        return {"backbone": "tv", **sizes}


_FOR_PATTERNS = (RANDOM, "seq-jepa", "equicaps", "sie", "vicreg", "simclr", *POSE_VARIANTS)
_TINY = Scale(1200, 10, 32, math.pi / 4, 16, 64, 50, 140, 3, runs=(RANDOM, "seq-jepa", "equicaps"))
SCALES = {
    "tiny": _TINY,
    "small": replace(_TINY, saccade_epochs=30, runs=_FOR_PATTERNS),
    "large": Scale(4800, 50, 96, math.pi / 2, 64, 256, 500, 500, 300, _FOR_PATTERNS),
}
