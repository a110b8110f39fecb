"""The tasks that score an encoder on an iebench dataset. A new task is one function and one line of `TASKS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from iebench.benchmark.errors import InputError
from iebench.benchmark.protocols import targets
from iebench.benchmark.protocols.encoder import action_of, offers
from iebench.benchmark.protocols.run import Run
from iebench.benchmark.protocols.tasks import equivariance, needs, neighbours, probing, sequences
from iebench.benchmark.protocols.tasks.outcome import Outcome


@dataclass(frozen=True)
class Task:
    """`needs` each return why the task cannot run, or None. `usual` says whether it runs without being named."""

    score: Callable[[Run], Outcome]
    needs: Sequence[Callable[[Run], str | None]]
    usual: Callable[[Run], bool] = lambda run: True

    def obstacle(self, run: Run) -> str | None:
        return next(filter(None, (need(run) for need in [needs.visible_input, *self.needs])), None)


def _never(run: Run) -> bool:
    return False


def _scene_task(target: targets.Target, usual: bool = True) -> Task:
    requirements = (needs.posed_views, partial(needs.variation, target))
    return Task(partial(probing.scene_factor, target), requirements, lambda run: usual and run.has_views)


def _augmented(run: Run) -> bool:
    return action_of(run.encoder) == "augmentation" or (needs.kind(run) == "images" and not run.sees_patches)


def _glimpsed(run: Run) -> bool:
    return run.sees_patches or needs.kind(run) == "saliency"


def _aggregates(run: Run) -> bool:
    return offers(run.encoder, "aggregate")


_TRANSFORMS = [needs.posed_views, needs.pairs, needs.scene_actions]
TASKS = {
    "top1": Task(probing.top1, [needs.labels]),
    "rotation": _scene_task(targets.ROTATION),
    "translation": _scene_task(targets.TRANSLATION),
    "colour": _scene_task(targets.HUES),
    "rotation-absolute": _scene_task(targets.ROTATION_ABSOLUTE, usual=False),
    "translation-base": _scene_task(targets.TRANSLATION_BASE, usual=False),
    "augmentation": Task(partial(probing.augmentation, targets.AUGMENTATION), [needs.whole_images], _augmented),
    "saccade": Task(partial(probing.saccade, targets.POSITION), [needs.saliency], _glimpsed),
    "saccade-linear": Task(partial(probing.saccade, targets.POSITION_LINEAR), [needs.saliency], _never),
    "aggregate": Task(sequences.aggregate, [needs.aggregator, needs.labels, needs.sequences], _aggregates),
    "observations": Task(sequences.against_observations, [needs.labels, needs.sequences], _aggregates),
    "knn": Task(neighbours.knn, [needs.labels]),
    "retrieval": Task(neighbours.retrieval, [needs.gallery]),
    "equivariance": Task(
        equivariance.on_scored_split, _TRANSFORMS, lambda run: run.has_views and offers(run.encoder, "transform")
    ),
    "equivariance-train": Task(equivariance.on_both_splits, _TRANSFORMS, _never),
    "parts": Task(probing.parts, [needs.parts, needs.posed_views, needs.pairs, needs.labels], _never),
}


def plan(run: Run, named: Sequence[str] | None, everything: bool = False) -> tuple[list[str], dict[str, str]]:
    """The tasks to run, and the usual ones that cannot run, with the reason. A named task must be able to run."""
    for name in named or []:
        if obstacle := TASKS[name].obstacle(run):
            raise InputError(f"The task {name!r} cannot run: {obstacle}")
    if named is not None and not everything:
        return list(named), {}
    obstacles = {name: task.obstacle(run) for name, task in TASKS.items() if everything or task.usual(run)}
    skipped = {name: obstacle for name, obstacle in obstacles.items() if obstacle}
    if len(skipped) == len(obstacles):
        raise InputError(f"No task can run: {next(iter(skipped.values()))}")
    return [name for name in obstacles if name not in skipped], skipped
