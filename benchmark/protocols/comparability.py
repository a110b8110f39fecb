"""Whether a run's scores may stand in the published table, and if not, why."""

import numpy as np

from iebench.benchmark.latents import PRESETS
from iebench.benchmark.protocols.run import Run
from iebench.benchmark.protocols.settings import STANDARD

_SCENE_OBJECTS, _SCENE_VIEWS, _SCENE_SIDE = (41_920, 10_552), 50, 256
_STL10_IMAGES, _STL10_SIDE = (5000, 8000), 96
_STL10_CLASSES = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]


def nearest_benchmark(run: Run) -> str:
    """The published table that this run most resembles."""
    manifest = run.train.reader.manifest
    if run.sees_patches:
        return "STL-10-saccades"
    if manifest.has_latents:
        return "3DIEBench-T" if manifest.has_translation else "3DIEBench"
    return "STL-10"


def differences(run: Run) -> list[str]:
    """How the evaluation departs from the published one. How the encoder was trained is not judged."""
    found = []
    if run.protocol != STANDARD:
        found.append(f"the protocol is {run.protocol.name}, not the standard one")
    if run.test.reader is not run.train.reader:
        found.append("the probes are scored on another dataset than they were fitted on")
    return found + (_scene_differences(run) if nearest_benchmark(run).startswith("3D") else _stl10_differences(run))


def _scene_differences(run: Run) -> list[str]:
    recipe, found = run.train.reader.manifest.recipe, []
    objects = tuple(len(split.objects) for split in run.splits)
    if objects != _SCENE_OBJECTS:
        found.append("there are {:,} + {:,} objects, not ShapeNet's {:,} + {:,}".format(*objects, *_SCENE_OBJECTS))
    if any((np.diff(split.starts) != _SCENE_VIEWS).any() for split in run.splits):
        found.append(f"objects do not have {_SCENE_VIEWS} views each")
    if recipe.get("split") != "published":
        found.append("the split is not the published one")
    if run.stored_side != _SCENE_SIDE:
        found.append(f"the images have {run.stored_side} pixels, not {_SCENE_SIDE}")
    elif run.side not in (_SCENE_SIDE, 128):
        found.append(f"the encoder sees {run.side} pixels, not 256 (SIE, EquiCaps) or 128 (seq-JEPA)")
    if recipe.get("engine", "cycles") != "cycles":
        found.append(f"the images come from the {recipe['engine']} engine, not from Cycles")
    low, high = np.array(list(PRESETS[nearest_benchmark(run).lower()].values())).T
    latents, slack = run.splits[0].latents, 0.02 * (high - low) + 1e-6
    ends_differ = (np.abs(latents.min(axis=0) - low) > slack) | (np.abs(latents.max(axis=0) - high) > slack)
    if recipe.get("sweep") or (len(latents) >= 1000 and ends_differ.any()):
        found.append("the latents are not drawn from the published ranges")
    return found


def _stl10_differences(run: Run) -> list[str]:
    manifest, found = run.train.reader.manifest, []
    if tuple(map(len, run.splits)) != _STL10_IMAGES or manifest.classes != _STL10_CLASSES:
        found.append("the data is not the whole of STL-10's train and test splits")
    if run.side != _STL10_SIDE:
        found.append(f"the images have {run.side} pixels, not {_STL10_SIDE}")
    if run.sees_patches and run.policy.saliency and "deepgaze" not in str(manifest.recipe.get("model")):
        found.append("the saliency maps are not DeepGaze's")
    return found
