"""What tasks need of the data and the encoder. Each function returns what is lacking and its remedy, or None."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from iebench.benchmark.actions import Change
from iebench.benchmark.encoders.layers import NoGridError
from iebench.benchmark.latents import group
from iebench.benchmark.poses import Array
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.metrics.scores import varying_columns
from iebench.benchmark.protocols.probes.targets import Target
from iebench.benchmark.protocols.results.comparability import steps_of
from iebench.benchmark.shards.members import pixel_maps

_JOIN_VIEWS = "Give its table a column object, or import it with `objects=`"
_MOST_RANKED = 5000


def visible_input(evaluation: Evaluation) -> str | None:
    return saliency(evaluation) if evaluation.sees_patches else None


def saliency(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if evaluation.policy.saliency and not split.description.has_saliency:
            return f"{split.source.name} has no saliency maps to draw fixations from. Add them with `add_saliency()`."
    return None


def single_object(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if split.description.objects_per_scene:
            return f"it needs a single object, and {split.source.name} has scenes. Use segmentation or detection there."
    return None


def several_objects(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if max(split.description.objects_per_scene or [1]) < 2:
            return f"{split.source.name} has one object in a picture. Render it with `objects_per_scene='3:6'`."
    return None


def class_names(evaluation: Evaluation) -> str | None:
    fitted, scored = evaluation.splits
    if not set(fitted.description.classes) & set(scored.description.classes):
        return f"no class is named in both {fitted.title} and {scored.title}. Use meshes with a folder for each class."
    return None


def labels(evaluation: Evaluation) -> str | None:
    if lacking := single_object(evaluation):
        return lacking
    train, test = evaluation.single_selections()
    if len(np.unique(train.labels[train.labels >= 0])) < 2:
        return f"{train.title} has fewer than two classes. Use a dataset with a folder for each class."
    if (test.labels < 0).all():
        return f"{test.title} has no labels. Use a labelled dataset."
    if not np.isin(test.labels[test.labels >= 0], train.labels).any():
        return f"{test.title} shares no class name with {train.title}. Use the same classes in both."
    return None


def whole_images(evaluation: Evaluation) -> str | None:
    return "the encoder sees patches, not whole images. Use the saccade tasks." if evaluation.sees_patches else None


def posed_views(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if not split.description.has_latents:
            return f"{split.source.name} holds plain images, with no poses or colours. Use a rendered one."
    return whole_images(evaluation)


def pairs(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if len(split) == len(split.objects):
            remedy = "Render it with `views=2` or more" if split.description.schema.table is None else _JOIN_VIEWS
            return f"{split.title} has one view of each object. {remedy}."
    return None


def views_to_rank(evaluation: Evaluation) -> str | None:
    """A source and two targets, of an object to score, one to fit on and one to hold out."""
    for split, objects in [(evaluation.train, 2), (evaluation.test, 1)]:
        if np.count_nonzero(np.diff(split.starts) >= 3) < objects:
            return f"{split.title} has too few objects with three views. Render more, with `views=3` or more."
    return None


def few_views(evaluation: Evaluation) -> str | None:
    """Ranking compares every two views of an object."""
    for split in (evaluation.train, evaluation.test):
        if (most := int(np.diff(split.starts).max())) > _MOST_RANKED:
            return f"an object of {split.title} has {most:,} views, too many to rank. Use `protocol='quick'`."
    return None


def stored(change: Change, evaluation: Evaluation) -> str | None:
    """Both datasets must store the change, with the same meaning."""
    for split in evaluation.splits:
        if lacking := split.description.lacks(change, split.source.name):
            return lacking
    if change.columns == ("background",) and len({_backgrounds(split) for split in evaluation.splits}) > 1:
        return "the two datasets have different backgrounds under the same numbers. Render both with one folder."
    return None


def _backgrounds(split: Selection) -> str:
    return str([step["backgrounds"] for step in steps_of(split.description.specification) if "backgrounds" in step][:1])


def variation(target: Target, evaluation: Evaluation) -> str | None:
    if lacking := (target.views == 2 and pairs(evaluation)) or stored(target.change, evaluation):
        return lacking
    name = target.change.name
    # The group has no pose of its own, so only the camera's turn between two views can be seen.
    is_of_object = target.views == 1 or target.change.columns == group("translation")
    if is_of_object and (lacking := single_object(evaluation)):
        return lacking
    for split in (evaluation.train, evaluation.test):
        if not varies(target, split):
            if split.description.schema.table is None:
                return f"{name} does not vary in {split.title}. {split.description.how_to_vary(target.change)}."
            if target.views == 2 and varies(Target(target.change, 1), split):
                return f"{name} is the same in all views of an object. The task {name}-absolute probes single views."
            return f"{name} does not vary in {split.title}. Import a table in which it does."
        if name == "camera_azimuth" and split.schema.is_scene and not _shows_azimuth(split):
            return (
                f"camera_azimuth cannot be seen in {split.title}: turning the camera, the object and the light "
                "together changes no pixel. Render with a fixed rot_z or light_phi."
            )
    return None


def _shows_azimuth(split: Selection) -> bool:
    """Whether the object or the light keeps its direction over an object's views, as a reference."""
    rot_z, light_phi, light_theta = (
        split.schema.factor(split.latents, each) for each in ("rot_z", "light_phi", "light_theta")
    )
    light_is_fixed = bool(light_theta.any()) and not _within_objects(light_phi, split).any()
    return light_is_fixed or not _within_objects(rot_z, split).any()


def _within_objects(values: Array, split: Selection) -> Array:
    return values - np.repeat(values[split.starts[:-1]], np.diff(split.starts), axis=0)


def varies(target: Target, split: Selection) -> bool:
    data = split.observed(None)
    values = replace(target.change, encode=None).value(data.factors, data.schema)
    if target.views == 2:
        values = _within_objects(values, split)
    # A table's numbers are exact, and may have any unit. Others may have been computed, with rounding.
    return bool(np.ptp(values, axis=0).any() if target.change.source else varying_columns(values).any())


def told(evaluation: Evaluation) -> str | None:
    """What the encoder's action is made from."""
    lacking = next(filter(None, (stored(change, evaluation) for change in evaluation.action.changes)), None)
    return lacking and f"the encoder's action is {evaluation.action.name}, but {lacking}"


def aggregator(evaluation: Evaluation) -> str | None:
    return (
        None if evaluation.encoder.offers("aggregate") else "the encoder has no `aggregate` method. Use one that has."
    )


def sequences(evaluation: Evaluation) -> str | None:
    if not evaluation.encoder.offers("aggregate"):
        return None
    if evaluation.action.mode == "saccades" and not evaluation.sees_patches:
        return "the encoder's actions are saccades, but it declares no `saccades` policy. Declare one."
    return (posed_views(evaluation) or told(evaluation)) if evaluation.action.mode == "poses" else None


def scene_actions(evaluation: Evaluation) -> str | None:
    if not evaluation.encoder.offers("transform"):
        return "the encoder has no `transform` method to predict another view with. Use one that has."
    action = evaluation.action
    if action.mode not in ("poses", None):
        return f"the encoder transforms its embeddings by {action.name}, not by a change of pose. Use that task."
    return told(evaluation)


def gallery(evaluation: Evaluation) -> str | None:
    test = evaluation.single_selections()[1]
    return None if len(test) > 1 else f"{test.title} has only one image. Use a larger dataset."


def geometry(members: Sequence[str], is_fitted: bool, evaluation: Evaluation) -> str | None:
    """The scored split must store the `members`, and so must the training split if a probe `is_fitted`."""
    for split in evaluation.splits if is_fitted else [evaluation.test]:
        stored = pixel_maps(split.description) if split.schema.is_scene else {}
        if lacking := [name for name in members if name not in stored]:
            command = f"`render_dataset(outputs='{'instances' if 'instances' in members else 'depth,normals'}')`"
            return f"{split.source.name} stores no {' or '.join(lacking)}. Render a dataset with {command}."
    return None


def visible_object(evaluation: Evaluation) -> str | None:
    for crops in evaluation.crops:
        if not any(crops.mask(position).any() for position in range(len(crops))):
            return f"no view of {crops.views.title} shows its object. Render it with other ranges."
    return None


def grid(evaluation: Evaluation, cropped: bool = True) -> str | None:
    try:
        evaluation.patch_features(evaluation.crops[1] if cropped else evaluation.crops[1].views)
    except NoGridError as error:
        return f"the encoder has no spatial grid: {error.reason}"
    return None


def parts(evaluation: Evaluation) -> str | None:
    return None if evaluation.encoder.parts else "the encoder declares no `parts`. Use one that does, such as SIE."
