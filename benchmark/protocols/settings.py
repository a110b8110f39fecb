"""The protocols, as numbers."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from iebench.benchmark.errors import choose
from iebench.benchmark.named_benchmarks import Benchmark
from iebench.benchmark.published import SCENE_OBJECTS, SCENE_VIEWS, STL10_COUNTS

PROTOCOL_VERSION = 4
"""Raised whenever a change moves the scores. The named benchmarks then need new versions too."""


@dataclass(frozen=True)
class Detector:
    """A Faster R-CNN head and its training. No protocol is published, so all of this is ours."""

    channels: int = 256
    hidden: int = 1024
    regions: int = 512
    proposals: int = 2000
    epochs: int = 24
    min_steps: int = 0
    batch_size: int = 16
    learning_rate: float = 1e-4


@dataclass(frozen=True)
class Dense:
    """The tasks on patch features. The head, its training and the matching are Probe3D's."""

    crop: bool = True
    resolution: int = 128
    """The side in pixels at which geometry is predicted, matched and scored."""
    matches: int = 1000
    width: int = 512
    epochs: int = 10
    batch_size: int = 8
    learning_rate: float = 5e-4
    train_images: int = 16_000
    test_images: int = 4_000


@dataclass(frozen=True)
class Protocol:
    """The numbers that define a protocol. The defaults are the published ones, except where a comment says Ours."""

    name: str = "standard"
    closed_form: bool = False
    epochs: int = 300
    colour_epochs: int = 50
    transfer_epochs: int = 100
    batch_size: int = 256
    learning_rate: float = 1e-3
    # Ours. The published epochs have 164 steps. With a few objects they would have one, and no probe would converge.
    min_linear_steps: int = 3000
    min_mlp_steps: int = 600
    # Ours: whether probes stop early on less data than the papers had.
    stops_early: bool = True
    # Ours: how many seeded draws are scored or cached for each object.
    pairs: int = 10
    draws: int = 10
    lengths: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7, 8)
    queries: int = 5000
    transfer_runs: int = 3
    detector: Detector = Detector()
    dense: Dense = Dense()
    # Ours: the most images that are encoded from the fitted and from the scored split.
    train_images: int | None = None
    test_images: int | None = None

    def describe(self, seed: int) -> dict[str, Any]:
        """As results record it."""
        return {"version": PROTOCOL_VERSION, "seed": seed, **asdict(self)}

    def full_size(self, views: float | None = None) -> int:
        """How many training objects make data of the published size: plain images, or scenes with `views` each."""
        if not self.stops_early:
            return 0
        return math.ceil(SCENE_OBJECTS[0] * max(1, SCENE_VIEWS / views)) if views else STL10_COUNTS["train"]


STANDARD = Protocol()
QUICK = Protocol(
    name="quick",
    closed_form=True,
    pairs=40,
    draws=4,
    lengths=(1, 2, 4, 8),
    queries=2000,
    transfer_runs=1,
    detector=Detector(
        channels=32, hidden=128, regions=16, proposals=50, epochs=1, min_steps=300, batch_size=8, learning_rate=3e-3
    ),
    dense=Dense(resolution=64, matches=250, train_images=2_000, test_images=1_000),
    train_images=12_000,
    test_images=4_000,
)
SHAPES = replace(
    QUICK,
    name="shapes",
    train_images=1600,
    test_images=900,
    dense=replace(QUICK.dense, train_images=400, test_images=900),
)
"""That of `iebench:shapes`: `quick` on fewer images, so that a CPU can score a large encoder."""
_PROTOCOLS = {protocol.name: protocol for protocol in (STANDARD, QUICK, SHAPES)}


def protocol_named(
    protocol: str | Protocol | None, whole_frame: bool = False, benchmark: Benchmark | None = None
) -> Protocol:
    """By default, that of the `benchmark` that is scored, or else the standard one."""
    if protocol is None:
        protocol = benchmark.protocol if benchmark else STANDARD
    found = protocol if isinstance(protocol, Protocol) else _PROTOCOLS[choose("protocol", protocol, _PROTOCOLS)]
    if whole_frame:
        return replace(found, name=f"{found.name}-whole-frame", dense=replace(found.dense, crop=False))
    return found
