"""A benchmark small enough for a laptop, as a list of ordinary commands. Each resumes, so the whole does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = list[str]

RANDOM = "random"
_POSE_METHODS = (RANDOM, "seq-jepa", "equicaps", "sie", "vicreg", "simclr", "supervised")
SACCADE_RUNS = {
    "seq-jepa": [],
    "no-action": ["--action", "none"],
    "no-inhibition": ["--set", "inhibition=false"],
    "uniform-map": ["--set", "saliency=false"],
}
# A few thousand steps need a higher rate, and a faster moving average, than the papers' hundred thousand.
_SHORT_SCHEDULE = {"lr": 0.003, "schedule": "cosine"}
_SHORT_MOMENTUM = {"seq-jepa": {"momentum": 0.95}, "byol": {"momentum": 0.95}}


@dataclass(frozen=True)
class Scale:
    objects: int
    views: int
    size: int
    turn: str
    """The largest angle about each axis. A small network learns nothing of the full range in minutes."""
    channels: int
    batch_size: int
    epochs: int
    saccade_epochs: int
    methods: Sequence[str] = _POSE_METHODS


SCALES = {
    "tiny": Scale(240, 12, 32, "pi/4", 16, 64, 200, 3, methods=[RANDOM, "sie"]),
    "small": Scale(600, 24, 48, "pi/4", 16, 64, 250, 30),
    "large": Scale(4800, 50, 96, "pi/2", 64, 256, 500, 300),
}


def _words(*parts: object) -> Command:
    return [str(part) for part in parts]


@dataclass(frozen=True)
class Miniature:
    scale: Scale
    out: Path
    seed: int = 0
    images: Path | None = None
    """Given, the benchmark is saccades on these; else poses of procedural shapes."""

    def usual_runs(self) -> Sequence[str]:
        return [RANDOM, *SACCADE_RUNS] if self.images else self.scale.methods

    def commands(self, runs: Sequence[str]) -> Iterator[Command]:
        data, seed = _words("--data", self.out / "data"), _words("--seed", self.seed)
        yield self._dataset() + _words("--out", self.out / "data")
        for name in runs:
            folder = self.out / "runs" / f"{name}-seed{self.seed}"
            encoder: object = "random:resnet18"
            if name != RANDOM:
                encoder = folder / "checkpoint.pt"
                yield _words("train", *self._training(name), *data, *seed, "--out", folder)
            if not (folder / "results.json").exists():
                yield _words("eval", encoder, "--protocol", "quick", "--name", name, *data, *seed, "--out", folder)
        for report in ["report.html", "report.md"]:
            yield _words("report", self.out / "runs", "--no-published", "--out", self.out / report)

    def _dataset(self) -> Command:
        scale = self.scale
        if self.images:
            return _words("saliency", "folder", self.images, "--model", "spectral", "--size", 96, "--no-logp")
        shapes = _words("--limit", scale.objects, "--views", scale.views, "--size", scale.size)
        ranges = [f"--range=rot_{axis}=-{scale.turn}:{scale.turn}" for axis in "xyz"]
        return _words("render", "--demo", "--preset", "3diebench", *shapes, *ranges)

    def _training(self, name: str) -> Command:
        scale = self.scale
        method, *ablation = ["seq-jepa", *SACCADE_RUNS[name]] if self.images else [name]
        network = {"backbone": "tv", "backbone_channels": scale.channels, "backbone_blocks": 1}
        settings = {**network, "head_scale": scale.channels / 128, **_SHORT_SCHEDULE, **_SHORT_MOMENTUM.get(method, {})}
        length = ["--epochs", scale.saccade_epochs if self.images else scale.epochs, "--batch-size", scale.batch_size]
        return _words(method, *ablation, *length, *(f"--set={key}={value}" for key, value in settings.items()))
