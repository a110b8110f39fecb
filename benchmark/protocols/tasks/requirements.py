"""What tasks need of the data and the encoder. Each function returns what is lacking and its remedy, or None."""

import numpy as np

from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.encoder import action_of, offers
from iebench.benchmark.protocols.scores import varying_columns
from iebench.benchmark.protocols.targets import Target


def kind(evaluation: Evaluation) -> str:
    return evaluation.train.reader.manifest.kind


def visible_input(evaluation: Evaluation) -> str | None:
    return saliency(evaluation) if evaluation.sees_patches else None


def saliency(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if evaluation.policy.saliency and split.reader.manifest.kind != "saliency":
            return f"{split.dataset} has no saliency maps to draw fixations from. Add them with `add_saliency()`."
    return None


def labels(evaluation: Evaluation) -> str | None:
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
        if not split.reader.manifest.has_latents:
            return f"{split.dataset} holds plain images, with no poses or colours. Use a rendered one."
    return whole_images(evaluation)


def pairs(evaluation: Evaluation) -> str | None:
    for split in evaluation.splits:
        if len(split) == len(split.objects):
            return f"{split.title} has one view of each object. Render it with `views=2` or more."
    return None


def views_to_rank(evaluation: Evaluation) -> str | None:
    """A source and two targets, of an object to score, one to fit on and one to hold out."""
    for split, objects in [(evaluation.train, 2), (evaluation.test, 1)]:
        if np.count_nonzero(np.diff(split.starts) >= 3) < objects:
            return f"{split.title} has too few objects with three views. Render more, with `views=3` or more."
    return None


def variation(target: Target, evaluation: Evaluation) -> str | None:
    if target.views == 2 and (lacking := pairs(evaluation)):
        return lacking
    for split in (evaluation.train, evaluation.test):
        names = split.reader.manifest.latents
        if is_stored := set(target.change.columns) <= set(names):
            values = target.change.value(split.latents, names)
            if target.views == 2:
                values = values - np.repeat(values[split.starts[:-1]], np.diff(split.starts), axis=0)
        if not (is_stored and varying_columns(values).any()):
            return f"{target.change.name} does not vary in {split.title}. Render it with a range for that."
    return None


def aggregator(evaluation: Evaluation) -> str | None:
    return (
        None if offers(evaluation.encoder, "aggregate") else "the encoder has no `aggregate` method. Use one that has."
    )


def sequences(evaluation: Evaluation) -> str | None:
    if not offers(evaluation.encoder, "aggregate"):
        return None
    if action_of(evaluation.encoder).mode == "saccades" and not evaluation.sees_patches:
        return "the encoder's actions are saccades, but it declares no `saccades` policy. Declare one."
    return posed_views(evaluation) if action_of(evaluation.encoder).mode == "poses" else None


def scene_actions(evaluation: Evaluation) -> str | None:
    if not offers(evaluation.encoder, "transform"):
        return "the encoder has no `transform` method to predict another view with. Use one that has."
    action = action_of(evaluation.encoder)
    if action.mode not in ("poses", None):
        return f"the encoder transforms its embeddings by {action.name}, not by a change of pose. Use that task."
    return None


def gallery(evaluation: Evaluation) -> str | None:
    test = evaluation.single_selections()[1]
    return None if len(test) > 1 else f"{test.title} has only one image. Use a larger dataset."


def parts(evaluation: Evaluation) -> str | None:
    return (
        None
        if getattr(evaluation.encoder, "parts", None)
        else "the encoder declares no `parts`. Use one that does, as SIE."
    )
