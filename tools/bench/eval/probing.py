"""The four probes that the benchmark is about, on any features."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from iebench.benchmark.progress import Progress, no_progress
from iebench.benchmark.protocols.observations import Observations
from iebench.benchmark.protocols.probes import TrainedProbes
from iebench.benchmark.protocols.settings import STANDARD
from iebench.benchmark.protocols.targets import HUES, ROTATION, TRANSLATION, Target
from iebench.benchmark.protocols.tasks.probing import accuracy_score, classify, regress

CPU = torch.device("cpu")
TRAIN_OBJECTS, TEST_OBJECTS, VIEWS = 41_920, 10_552, 50
TARGETS: dict[str, Target | None] = {
    "top1": None,
    "rotation_r2": ROTATION,
    "translation_r2": TRANSLATION,
    "colour_r2": HUES,
}
PUBLISHED = replace(STANDARD, min_linear_steps=0, min_mlp_steps=0)
ONE_EPOCH = replace(PUBLISHED, epochs=1, colour_epochs=1)


def published_epochs(target: Target | None) -> int:
    return PUBLISHED.colour_epochs if target is HUES else PUBLISHED.epochs


def score(probes: TrainedProbes, metric: str, train: Observations, test: Observations) -> float:
    if target := TARGETS[metric]:
        return regress(probes, target, train, test, probes.protocol.pairs, probes.seed).scores[metric].value
    return accuracy_score(train, *classify(probes, train, test)).value


class EpochTimer:
    """Adds up the CPU time of probes' training loops."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def __call__(self) -> Iterator[Progress]:
        started = time.process_time()
        yield no_progress
        self.seconds += time.process_time() - started
