"""What tasks need of the data and the encoder. Each function returns what is lacking and its remedy, or None."""

import numpy as np

from iebench.benchmark.protocols.encoder import SCENE_ACTIONS, action_of, offers
from iebench.benchmark.protocols.run import Run
from iebench.benchmark.protocols.scores import varying_columns
from iebench.benchmark.protocols.selection import Selection
from iebench.benchmark.protocols.targets import Target


def kind(run: Run) -> str:
    return run.train.reader.manifest.kind


def _name(split: Selection) -> str:
    return f"the {split.split} split of {split.reader.folder}"


def visible_input(run: Run) -> str | None:
    return saliency(run) if run.sees_patches else None


def saliency(run: Run) -> str | None:
    for split in run.splits:
        if run.policy.saliency and split.reader.manifest.kind != "saliency":
            return (
                f"{split.reader.folder} has no saliency maps to draw fixations from. Add them with `iebench saliency`."
            )
    return None


def labels(run: Run) -> str | None:
    train, test = run.single_selections()
    if len(np.unique(train.labels[train.labels >= 0])) < 2:
        return f"{_name(train)} has fewer than two classes. Use a dataset with a folder for each class."
    if (test.labels < 0).all():
        return f"{_name(test)} has no labels. Use a labelled dataset."
    if test.reader is not train.reader and not set(test.reader.manifest.classes) & set(train.reader.manifest.classes):
        return f"{test.reader.folder} shares no class name with {train.reader.folder}. Use the same classes in both."
    return None


def whole_images(run: Run) -> str | None:
    return "the encoder sees patches, not whole images. Use the saccade tasks." if run.sees_patches else None


def posed_views(run: Run) -> str | None:
    for split in run.splits:
        if not split.reader.manifest.has_latents:
            return f"{split.reader.folder} holds plain images, with no poses or colours. Use one from `iebench render`."
    return whole_images(run)


def pairs(run: Run) -> str | None:
    for split in run.splits:
        if len(split) == len(split.objects):
            return f"{_name(split)} has one view of each object. Render it with --views 2 or more."
    return None


def variation(target: Target, run: Run) -> str | None:
    if target.views == 2 and (lacking := pairs(run)):
        return lacking
    for split in (run.train, run.test):
        values = target.factor(split.latents)
        if target.views == 2:
            values = values - np.repeat(values[split.starts[:-1]], np.diff(split.starts), axis=0)
        if not varying_columns(values).any():
            factor = target.metric.partition("_")[0]
            return f"{factor} does not vary in {_name(split)}. Render with --preset 3diebench-t, and do not fix it."
    return None


def aggregator(run: Run) -> str | None:
    return None if offers(run.encoder, "aggregate") else "the encoder has no `aggregate` method. Use one that has."


def sequences(run: Run) -> str | None:
    if not offers(run.encoder, "aggregate"):
        return None
    if action_of(run.encoder) == "saccade" and not run.sees_patches:
        return "the encoder's actions are saccades, but it declares no `saccades` policy. Declare one."
    return posed_views(run) if action_of(run.encoder) in SCENE_ACTIONS else None


def scene_actions(run: Run) -> str | None:
    if offers(run.encoder, "transform") and (action := action_of(run.encoder)) not in (*SCENE_ACTIONS, "none"):
        return f"the encoder transforms its embeddings by {action}, not by a change of pose. Use the {action} task."
    return None


def gallery(run: Run) -> str | None:
    test = run.single_selections()[1]
    return None if len(test) > 1 else f"{_name(test)} has only one image. Use a larger dataset."


def parts(run: Run) -> str | None:
    return (
        None if getattr(run.encoder, "parts", None) else "the encoder declares no `parts`. Use one that does, as SIE."
    )
