"""The tasks that score an encoder. A new task is one function, and one entry in `known_tasks`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from iebench.benchmark.actions import AUGMENTATION_GROUPS, CHANGES, change_named, scene_changes
from iebench.benchmark.columns import Columns, table_factors
from iebench.benchmark.errors import InputError, choose, require_extra
from iebench.benchmark.latents import FACTORS
from iebench.benchmark.protocols.context import Context, Evaluation
from iebench.benchmark.protocols.metrics.scores import Outcome
from iebench.benchmark.protocols.probes.targets import ROTATION, Target
from iebench.benchmark.protocols.tasks import (
    correspondence,
    equivariance,
    in_context,
    moved_object,
    neighbours,
    path_integration,
    probing,
    requirements,
    segments,
    sequence_scaling,
    sequences,
    surfaces,
    transfer,
)
from iebench.benchmark.protocols.tasks.fitted_equivariance import fitted_equivariance

WITH_OWN_DATA = ("transfer", "detection")
"""The tasks that do not score the dataset. They run whenever their data is given."""
_SPELLINGS = {"color": "colour", "top-1": "top1", "k-nn": "knn", "position": "saccade", "mrr": "equivariance"}


@dataclass(frozen=True)
class Task:
    """One way to score an encoder. Its functions take an `Evaluation`, or a `Context` if it is not `on_dataset`."""

    score: Callable[[Any], Outcome]
    needs: Sequence[Callable[[Any], str | None]]
    """Each returns why the task cannot run, or None."""
    usual: Callable[[Any], bool] = lambda evaluation: True
    """Whether it runs without being named."""
    on_dataset: bool = True
    measures: str = "class"
    """What an encoder must know to beat the control: `class`, `geometry`, `segments` or a change, for calibration."""

    def obstacle(self, context: Context) -> str | None:
        needs = [requirements.visible_input, *self.needs] if self.on_dataset else self.needs
        return next(filter(None, (need(context) for need in needs)), None)


def _never(evaluation: Evaluation) -> bool:
    return False


def _scene_task(target: Target) -> Task:
    change = Target(target.change)

    def usual(evaluation: Evaluation) -> bool:
        schema = evaluation.description.schema
        if not (evaluation.has_views and target.change.is_stored_in(schema)):
            return False
        # A table's factor that an object's views share is probed on single views.
        return target.views == 2 or (schema.from_table and not requirements.varies(change, evaluation.train))

    needs = (requirements.posed_views, partial(requirements.variation, target))
    return Task(partial(probing.scene_factor, target), needs, usual, measures=target.change.name)


def _transforms(evaluation: Evaluation) -> bool:
    return evaluation.has_views and evaluation.encoder.offers("transform")


def _augmented(evaluation: Evaluation) -> bool:
    return evaluation.action.mode == "augmentations" or (
        evaluation.description.kind == "images" and not evaluation.sees_patches
    )


def _grouped(evaluation: Evaluation) -> bool:
    """Whether the encoder or the data is of the setting in which each group of augmentations has its own probe."""
    told = {change.name for change in evaluation.action.changes if not change.source}
    is_published = evaluation.description.image_set != "stl10"
    return bool(told & set(AUGMENTATION_GROUPS)) or _scaled(evaluation) or (is_published and _augmented(evaluation))


def _scaled(evaluation: Evaluation) -> bool:
    return evaluation.augmentations.scaling == "sequence"


def _group_tasks() -> dict[str, Task]:
    tasks, needs = {}, [requirements.whole_images]
    for name in AUGMENTATION_GROUPS:
        tasks[name] = Task(partial(probing.augmentation, Target(CHANGES[name])), needs, _grouped)
        scaled = partial(sequence_scaling.probe, Target(CHANGES[name], 2, "_sequence"))
        tasks[f"{name}-sequence"] = Task(scaled, needs, _scaled)
    return tasks


def _dense_tasks() -> dict[str, Task]:
    """They run only when they are named, since they take another pass of the encoder."""

    def task(score: Callable[[Evaluation], Outcome], members: list[str], is_fitted: bool) -> Task:
        of_views = requirements.visible_object if is_fitted else requirements.pairs
        stored = partial(requirements.geometry, members, is_fitted)
        return Task(
            score, (stored, of_views, requirements.whole_images, requirements.grid), _never, measures="geometry"
        )

    # The depth also says which pixels show the object.
    matching = task(correspondence.correspondence, ["depth"], is_fitted=False)
    return {
        "depth": task(partial(surfaces.surface_task, surfaces.DEPTH), ["depth"], is_fitted=True),
        "normals": task(partial(surfaces.surface_task, surfaces.NORMALS), ["depth", "normals"], is_fitted=True),
        "correspondence": replace(matching, needs=[requirements.single_object, *matching.needs]),
    }


def _segment_task(score: Callable[[Evaluation], Outcome], need: Callable[[Evaluation], str | None]) -> Task:
    stored = partial(requirements.geometry, ["instances"], True)
    needs = need, stored, requirements.whole_images, partial(requirements.grid, cropped=False)
    return Task(score, needs, lambda evaluation: bool(evaluation.description.objects_per_scene), measures="segments")


def _glimpsed(evaluation: Evaluation) -> bool:
    return evaluation.sees_patches or evaluation.description.has_saliency


def _aggregates(evaluation: Evaluation) -> bool:
    return evaluation.encoder.offers("aggregate")


def task_key(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def known_tasks(table: Columns = None, transfer_sets: Iterable[str] = ()) -> dict[str, Task]:
    """By name. Each factor of a `table` has two probes: NAME for its change, and NAME-absolute for its value.

    A factor called `scale` or `depth` replaces that task of rendered data. One called `knn` goes by `knn-r2`.
    """
    tasks = _tasks_of_any_dataset()
    probes = {task_key(name) for name in [*CHANGES, *FACTORS, *_dense_tasks()]}
    for name in table_factors(table):
        change, key = change_named(name, table), task_key(name)
        if name == CHANGES["saccade"].metric:
            del tasks["saccade"]
        is_taken = key in [*tasks, *WITH_OWN_DATA, "all"] and key not in probes
        tasks[f"{key}-r2" if is_taken else key] = _scene_task(Target(change))
        tasks[f"{key}-absolute"] = _scene_task(Target(change, 1, "_absolute"))
    for name in transfer_sets:
        needs = [partial(transfer.obstacle, name)]
        tasks[f"transfer/{name}"] = Task(partial(transfer.transfer, name), needs, on_dataset=False)
    tasks["detection"] = Task(_detection, [_detection_obstacle], lambda each: bool(each.detection), on_dataset=False)
    return tasks


def _detection(context: Context) -> Outcome:
    from iebench.benchmark.protocols.tasks.detection import detection

    return detection(context)


def _detection_obstacle(context: Context) -> str | None:
    if context.detection is None:
        return "it has no data. Name some with `detection=`."
    require_extra("detection", "pycocotools", "Detection")
    from iebench.benchmark.protocols.tasks.detection import check

    check(context)
    return None


def _tasks_of_any_dataset() -> dict[str, Task]:
    """Each change between renderings gets a probe."""
    changes = {task_key(change.metric): _scene_task(Target(change)) for change in scene_changes()}
    transforms = [requirements.posed_views, requirements.pairs, requirements.scene_actions, requirements.few_views]
    sequenced = [requirements.labels, requirements.sequences]
    saccade = CHANGES["saccade"]
    return {
        "top1": Task(probing.top1, [requirements.labels]),
        **changes,
        "translation-base": replace(changes["translation-base"], usual=_never),
        "object": replace(changes["object"], score=moved_object.moved_object),
        "rotation-absolute": _scene_task(Target(CHANGES["rotation"], 1, "_absolute")),
        "augmentation": Task(
            partial(probing.augmentation, Target(CHANGES["augmentation"])), [requirements.whole_images], _augmented
        ),
        **_group_tasks(),
        "saccade": Task(partial(probing.saccade, Target(saccade)), [requirements.saliency], _glimpsed),
        "saccade-linear": Task(
            partial(probing.saccade, Target(saccade, 2, "_linear")), [requirements.saliency], _never
        ),
        "aggregate": Task(sequences.aggregate, [requirements.aggregator, *sequenced], _aggregates),
        "observations": Task(sequences.against_observations, sequenced, _aggregates),
        "path-integration": Task(
            path_integration.path_integration,
            [requirements.aggregator, requirements.sequences, path_integration.obstacle],
            _never,
        ),
        "knn": Task(neighbours.knn, [requirements.labels]),
        "retrieval": Task(neighbours.retrieval, [requirements.single_object, requirements.gallery]),
        "equivariance": Task(equivariance.on_scored_split, transforms, _transforms, measures="rotation"),
        "equivariance-train": Task(equivariance.on_both_splits, transforms, _never, measures="rotation"),
        "fitted-equivariance": Task(
            fitted_equivariance,
            [
                requirements.posed_views,
                partial(requirements.variation, ROTATION),
                requirements.views_to_rank,
                requirements.few_views,
            ],
            lambda evaluation: evaluation.has_views and evaluation.description.schema.has_rotation,
            measures="rotation",
        ),
        **_dense_tasks(),
        "segmentation": _segment_task(segments.segmentation, requirements.class_names),
        "discovery": _segment_task(segments.discovery, requirements.several_objects),
        "context": Task(
            in_context.in_context,
            [requirements.posed_views, requirements.pairs, in_context.obstacle, requirements.few_views],
            lambda evaluation: evaluation.encoder.offers("embed_in_context"),
            measures="rotation",
        ),
        "parts": Task(
            probing.parts,
            [requirements.parts, requirements.posed_views, requirements.pairs, requirements.labels],
            _never,
        ),
    }


def _words(tasks: str | Sequence[str]) -> list[str]:
    return [word for word in map(task_key, tasks.split(",") if isinstance(tasks, str) else tasks) if word] or [""]


def task_names(tasks: str | Sequence[str] | None, table: Columns = None) -> list[str] | None:
    """Checked names. A metric's name, such as `rotation_r2`, stands for its task."""
    if tasks is None:
        return None
    known, names = [*known_tasks(table), "transfer", "all"], []
    for word in _words(tasks):
        stem = word if word in known else word.removesuffix("-r2")
        names.append(choose("task", stem if stem in known else _SPELLINGS.get(stem, stem), known))
    return list(dict.fromkeys(names))


def needs_dataset(tasks: str | Sequence[str] | None) -> bool:
    return tasks is None or not set(_words(tasks)) <= set(WITH_OWN_DATA)


def check_data(evaluation: Evaluation, named: Sequence[str] | None) -> None:
    """Refuse a named task for which the data lacks something, whatever the encoder is."""
    of_data = [requirements.labels, requirements.posed_views, requirements.pairs, requirements.variation]
    of_data += [requirements.geometry, requirements.single_object, requirements.several_objects]
    for name, task in known_tasks(evaluation.description.schema.table).items():
        for need in task.needs if name in (named or []) else []:
            if getattr(need, "func", need) in of_data and (obstacle := need(evaluation)):
                raise InputError(f"The task {name!r} cannot run: {obstacle}")


def choose_tasks(
    context: Context, named: Sequence[str] | None, usual: Sequence[str] | None = None
) -> tuple[dict[str, Task], dict[str, str]]:
    """The tasks to run, and the usual ones that cannot run, with the reason. A named task must be able to run.

    Without `usual`, each task says whether it is.
    """
    table = context.description.schema.table if isinstance(context, Evaluation) else None
    tasks, names = known_tasks(table, context.transfer), list(named or [])
    required = [name for name in names if name in tasks]
    required += [name for name, task in tasks.items() if not task.on_dataset and task.usual(context)]
    for name in required:
        if obstacle := tasks[name].obstacle(context):
            raise InputError(f"The task {name!r} cannot run: {obstacle}")

    optional = list(usual or [])
    if not usual and (named is None or "all" in named):
        optional = [name for name, task in tasks.items() if task.on_dataset and (named or task.usual(context))]
    skipped = {name: obstacle for name in optional if (obstacle := tasks[name].obstacle(context))}
    if optional and len(skipped) == len(optional):
        raise InputError(f"No task can run: {next(iter(skipped.values()))}")
    return {name: tasks[name] for name in [*optional, *required] if name not in skipped}, skipped
