"""Whether a run's scores may stand in the published table, and if not, why."""

from dataclasses import replace
from typing import Any

import numpy as np

from iebench.benchmark.description import Description
from iebench.benchmark.latents import PRESETS
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.settings import STANDARD
from iebench.benchmark.published import (
    IMAGE_SETS,
    SCENE_OBJECTS,
    SCENE_SIDE,
    SCENE_VIEWS,
    STL10_CLASSES,
    STL10_COUNTS,
)
from iebench.benchmark.sources.images.stl10 import OFFICIAL_MD5

_AUTHORS_MAPS = "maps"


def nearest_benchmark(evaluation: Evaluation) -> str | None:
    """The published table that this run most resembles. A table's factors resemble none, whatever their names."""
    description = evaluation.description
    if description.schema.from_table or description.objects_per_scene:
        return None
    if evaluation.sees_patches:
        return "STL-10-saccades"
    return _scene_benchmark(description) if description.has_latents else IMAGE_SETS[description.image_set].title


def differences(evaluation: Evaluation) -> list[str]:
    """How the evaluation departs from the published one. The encoder's training recipe is not judged."""
    found, description = [], evaluation.description
    if replace(evaluation.protocol, lengths=STANDARD.lengths) != STANDARD:
        found.append(f"the protocol is {evaluation.protocol.name}, not the standard one")
    subset = evaluation.subset
    if subset.classes:
        found.append("only some classes are used")
    if subset.label_fraction < 1:
        found.append("the probes have only some of the labels")
    found += ["a part of the train split is scored"] if subset.tuning else data_differences(*evaluation.whole)
    if evaluation.seen.by_either.any() and not evaluation.keeps_seen:
        found.append("objects that occur in training are left out")
    if (nearest := nearest_benchmark(evaluation)) is None:
        return found
    if nearest.startswith("3D"):
        if evaluation.stored_side == SCENE_SIDE and evaluation.side not in (SCENE_SIDE, 128):
            found.append(f"the encoder sees {evaluation.side} pixels, not 256 (SIE, EquiCaps) or 128 (seq-JEPA)")
        return found
    images = IMAGE_SETS[description.image_set]
    if description.has_latents or (evaluation.sees_patches and images != IMAGE_SETS["stl10"]):
        found.append("the published saccades are on STL-10")
    if evaluation.stored_side == images.side and evaluation.side != images.side:
        found.append(f"the encoder sees {evaluation.side} pixels, not {images.side}")
    if evaluation.sees_patches and evaluation.input_side != evaluation.side // 3:
        found.append(f"the patches have {evaluation.input_side} pixels, not a third of the image")
    if evaluation.sees_patches and (longest := max(evaluation.protocol.lengths)) != max(STANDARD.lengths):
        found.append(f"fixations are drawn for sequences of {longest}, not {max(STANDARD.lengths)}")
    if evaluation.augmentations.blur_kernel != images.blur_kernel:
        found.append(f"the blur has {evaluation.augmentations.blur_kernel} taps, not {images.blur_kernel}")
    usual_maps = description.origin.has_deepgaze_maps or description.origin.saliency_model == _AUTHORS_MAPS
    if evaluation.sees_patches and evaluation.policy.saliency and not usual_maps:
        found.append("the saliency maps are neither DeepGaze's nor those of seq-JEPA's authors")
    return found


def data_differences(train: Selection, test: Selection) -> list[str]:
    """Nothing, for the published split of the published data."""
    found, description = [], train.description
    if description.schema.from_table:
        return ["the data is of a user's table, and no benchmark's"]
    if description.objects_per_scene:
        return ["the data has scenes, and no benchmark's does"]
    if test.source.fingerprint != train.source.fingerprint:
        found.append("the probes are scored on another dataset than they were fitted on")
    if train.stored_side != (side := SCENE_SIDE if description.has_latents else IMAGE_SETS[description.image_set].side):
        found.append(f"the images have {train.stored_side} pixels, not {side}")
    return found + (_scene_differences if description.has_latents else _image_differences)(train, test)


def _scene_benchmark(description: Description) -> str:
    return "3DIEBench-T" if description.has_translation else "3DIEBench"


def _scene_differences(train: Selection, test: Selection) -> list[str]:
    description, found = train.description, []
    origin, objects = description.origin, (len(train.objects), len(test.objects))
    if objects != SCENE_OBJECTS:
        found.append("there are {:,} + {:,} objects, not ShapeNet's {:,} + {:,}".format(*objects, *SCENE_OBJECTS))
    if any((np.diff(split.starts) != SCENE_VIEWS).any() for split in (train, test)):
        found.append(f"objects do not have {SCENE_VIEWS} views each")
    if origin.split != "published":
        found.append("the split is not the published one")
    if origin.engine not in (None, "cycles"):
        found.append(f"the images come from the {origin.engine} engine, not from Cycles")
    low, high = np.array(list(PRESETS[_scene_benchmark(description).lower()].values())).T
    latents, slack = train.latents[:, : len(low)], 0.02 * (high - low) + 1e-6
    ends_differ = (np.abs(latents.min(axis=0) - low) > slack) | (np.abs(latents.max(axis=0) - high) > slack)
    if origin.sweep or train.latents.shape[1] > len(low) or (len(latents) >= 1000 and ends_differ.any()):
        found.append("the latents are not drawn from the published ranges")
    # No checksum of these images is published, but stand-ins under their names give themselves away by repeating.
    if _has_many_copies(train) or _has_many_copies(test):
        found.append("many of the images are copies of each other")
    return found


def _has_many_copies(split: Selection) -> bool:
    member = split.description.members.index(split.description.image_member)
    return len(np.unique(split.source.index.crc32[split.rows, member])) < 0.9 * len(split)


def _image_differences(train: Selection, test: Selection) -> list[str]:
    description = train.description
    if (images := IMAGE_SETS[description.image_set]) == IMAGE_SETS["stl10"]:
        return _stl10_differences(train, test)
    if (len(train), len(test)) != images.counts or len(description.classes) != images.classes:
        return [f"the data is not the whole of {images.title}"]
    if _has_many_copies(train) or _has_many_copies(test):
        return ["many of the images are copies of each other"]
    lossy = any(step.get("image_format") == "jpg" for step in steps_of(description.specification))
    if lossy and images == IMAGE_SETS["cifar100"]:
        return ["CIFAR-100's pixels were changed by storing them as JPEG"]
    return []


def _stl10_differences(train: Selection, test: Selection) -> list[str]:
    description = train.description
    if (len(train), len(test)) != (STL10_COUNTS["train"], STL10_COUNTS["test"]) or description.classes != STL10_CLASSES:
        return ["the data is not the whole of STL-10's train and test splits"]
    steps = steps_of(description.specification)
    digests: dict[str, str] = next((step["md5"] for step in steps if isinstance(step.get("md5"), dict)), {})
    if any(digests.get(name) != digest for name, digest in OFFICIAL_MD5.items() if not name.startswith("unlabeled")):
        return ["the images were not imported from files with the checksums of the official STL-10"]
    if any(step.get("image_format") == "jpg" for step in steps):
        return ["STL-10's pixels were changed by storing them as JPEG"]
    return []


def steps_of(recipe: Any) -> list[dict[str, Any]]:
    """A specification, and those of all that it was made from."""
    if not isinstance(recipe, dict):
        return []
    return [recipe, *steps_of(recipe.get("source")), *steps_of(recipe.get("source_recipe"))]
