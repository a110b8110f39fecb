"""A checkpoint to scores."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.redaction import ENCODER_SCHEMES
from iebench.benchmark.lazy import without_garbage_collection
from iebench.benchmark.named_benchmarks import SEED, BenchmarkId, benchmark_with
from iebench.benchmark.progress import Stages
from iebench.benchmark.protocols.results.schema import Results
from iebench.tools.arguments import (
    MOST_OBSERVATIONS,
    Count,
    LocalPath,
    Seed,
    check_outputs,
    public,
    split_names,
    whole_call,
)
from iebench.tools.leaderboard.data import provide
from iebench.tools.recorded_command import eval_command

logger = logging.getLogger(__name__)

_DEFAULT_DATA = "data/3diebench-t"


@public
def evaluate_checkpoint(
    checkpoint: str | Path,
    *,
    data: str | Path | None = None,
    test_data: str | Path | None = None,
    out: LocalPath | None = None,
    protocol: Literal["standard", "quick", "shapes"] | None = None,
    tasks: str | Sequence[str] | None = None,
    observations: str | int | Sequence[int] | None = None,
    against: str | Sequence[str] | None = None,
    classes: str | Sequence[str] | None = None,
    label_fraction: Annotated[float, Field(gt=0, le=1)] | None = None,
    tuning: bool = False,
    whole_frame: bool = False,
    transfer: str | Path | Sequence[str | Path] = (),
    detection: str | Path | None = None,
    image_size: Annotated[Count, Field(le=4096)] | None = None,
    patch_size: Count | None = None,
    normalise: str | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    frame: Literal["object", "base"] | None = None,
    key: str | None = None,
    stem: Literal["padded-1", "padded-2", "pooled"] | None = None,
    arch: str | None = None,
    layer: int | None = None,
    pool: Literal["cls", "mean"] | None = None,
    method: str | type | None = None,
    name: str | None = None,
    seed: Seed = 0,
    cache: LocalPath | None = None,
    device: str | None = None,
    batch_size: Count | None = None,
    progress: bool | Stages = False,
) -> Results:
    """Score a frozen encoder with the published protocols. Run it again to resume.

    Args:
        data: The dataset's folder or URL, or a named benchmark: iebench:shapes or iebench:3diebench-t.
            By default the one that the checkpoint was trained on, or else data/3diebench-t.
        test_data: Fit the probes on `data=`, and score them on this dataset.
        out: The folder for results.json. By default, a new one in results/. The same run's earlier
            scores there are added to, and another run's are moved to earlier/.
        protocol: standard has the papers' probes. quick has closed-form ones on a subset, and shapes on a smaller one.
            By default standard, or a named benchmark's own.
        tasks: Any of top1, rotation, translation, translation-base, colour, rotation-absolute, augmentation, crop,
            jitter, blur, crop-sequence, jitter-sequence, blur-sequence, saccade, saccade-linear, aggregate,
            observations, path-integration, knn, retrieval, equivariance, equivariance-train, fitted-equivariance,
            depth, normals, correspondence, segmentation, discovery, object, context, parts, transfer and detection; a
            factor's probe, which is scale, camera-azimuth, camera-elevation, camera-distance, object-hue, occlusion,
            background or a table's column; or all. By default, the usual ones for this dataset and encoder.
        observations: The numbers M at which the tasks observations and path-integration score, such as 1,4,16.
            By default 1 to 8, or 1, 2, 4 and 8 under quick.
        against: The factors to draw scores against, or all. By default a table's, any beyond the ten published
            latents, and one that is swept.
        classes: Fit and score on these classes alone.
        label_fraction: Fit the probes on this share of each class's training objects, such as 0.1.
        tuning: Score a held-out fifth of the train split, to choose settings on. The encoder must not have seen it.
        whole_frame: Score depth, normals and correspondence on whole images, not on crops around the object.
        transfer: Also probe on these image folders, or on torchvision:NAME[=ROOT], such as torchvision:CIFAR10.
        detection: Also train a detector on this COCO folder, or on a dataset with masks.
        normalise: 3diebench, stl10, imagenet, cifar10, cifar100, none, or means and standard deviations as
            R,G,B/R,G,B. A file that does not show its own needs this.
        arch: The network whose weights the file holds: timm:NAME, or the FILE.py:build that a checkpoint of `train()`
            had as its backbone. That file is run.
        method: Your own method that the checkpoint was trained with, as FILE.py:Class or, from Python, as the class.
            That file is run. Without this, only the backbone is scored.
        name: This run's name in reports. Other weights of one name, trained alike, are averaged as seeds.
        cache: The folder for cached features. By default, cache/ under `out=`.

    Returns:
        The content of results.json, as from `iebench.benchmark.evaluate`. Its attribute `path` is that file.

    Example:
        >>> results = evaluate_checkpoint("runs/sie/checkpoint.pt", protocol="quick", tasks=["top1"], out="runs/sie")
        >>> low, high = results["intervals"]["top1"]
        >>> low <= results["top1"] <= high
        True
    """
    given = dict(locals())
    with without_garbage_collection():
        from iebench.benchmark.devices import find_devices
        from iebench.benchmark.encoders.preprocessing import UnknownInput, UnknownInputError
        from iebench.benchmark.protocols.data.transfer_sets import open_transfer_sets
        from iebench.benchmark.protocols.evaluation import evaluate, open_request
        from iebench.benchmark.protocols.results.by_factor import read_curves, studied_factors
        from iebench.benchmark.protocols.settings import protocol_named
        from iebench.benchmark.protocols.tasks import needs_dataset
        from iebench.benchmark.shards import Location
        from iebench.models import load_encoder
        from iebench.models.user_code import split_code_name

    # A model can take minutes to load, so all that does not depend on it is checked first.
    check_outputs(out or Path("results"), cache)
    find_devices(device)
    lengths = None if observations is None else _lengths(observations)
    choices = {key: given[key] for key in list(signature(load_encoder).parameters)[1:]}
    load = lru_cache(partial(load_encoder, checkpoint, **choices))
    if data is None and needs_dataset(tasks):
        data = _default_data(checkpoint, load)
    for each in (data, test_data):
        provide(each, progress)
    with ExitStack() as stack:
        asked = {key: given[key] for key in ["test_data", "tasks", "classes", "label_fraction", "tuning", "detection"]}
        source, _, _ = open_request(data, transfer=transfer, **asked)
        benchmark = source.benchmark if source else None
        settings = protocol_named(protocol, benchmark=benchmark)
        settings = replace(settings, lengths=lengths or settings.lengths)
        factors = None if against is None else _varied(against, test_data or data)
        sets = open_transfer_sets(map(str, [transfer] if isinstance(transfer, str | Path) else transfer), stack)
        encoder = load()
        if isinstance(unknown := encoder.preprocessing, UnknownInput):
            raise UnknownInputError(unknown, partial(whole_call, evaluate_checkpoint, given))
        origin = encoder.provenance
        if method is key is layer is pool is None and split_code_name(origin.method) and origin.recipe:
            logger.warning("Only the backbone is scored. For the method's own tasks, add `method=%r`.", origin.method)
        if out is None:
            words = [name or origin.method, origin.arch, origin.key, (origin.sha256 or "")[:8]]
            words += [*(Location(each).name for each in (data, test_data) if each), settings.name, f"seed{seed}"]
            subsets = {"classes": classes, f"labels{label_fraction}": label_fraction, "tuning": tuning}
            words += [word for word, is_given in (subsets | {"whole-frame": whole_frame}).items() if is_given]
            out = Path("results", re.sub(r"[^\w.]+", "-", "-".join(filter(None, words))).strip(".-"))
        running = {key: given[key] for key in ["cache", "name", "seed", "device", "batch_size", "progress"]}
        running["command"] = eval_command(evaluate_checkpoint, given | {"data": benchmark.name if benchmark else data})
        if benchmark and str(checkpoint).startswith("random:"):  # whose seed is that of its weights
            running["seed"] = SEED
        results = evaluate(
            encoder, data, protocol=settings, transfer=sets, out=out, whole_frame=whole_frame, **asked, **running
        )
    if factors or studied_factors(results, (factor for _, factor in read_curves(results))):
        from iebench.tools.reports.plots.by_factor import draw_beside

        draw_beside(results, factors)
    return results


def _lengths(given: str | int | Sequence[int]) -> tuple[int, ...]:
    words = split_names(str(given) if isinstance(given, str | int) else [str(each) for each in given])
    if not words or not all(word.isdecimal() and 1 <= float(word) <= MOST_OBSERVATIONS for word in words):
        raise InputError(f"`observations=` takes numbers from 1 to {MOST_OBSERVATIONS:,}, as 1,4,16; not {given!r}.")
    return tuple(sorted(set(map(int, words))))


def _varied(against: str | Sequence[str], data: str | Path | None) -> list[str]:
    from iebench.benchmark.protocols.results.by_factor import chosen_factors
    from iebench.benchmark.protocols.results.factor_bins import factor_names
    from iebench.benchmark.shards import Location

    return chosen_factors(against, factor_names(Location(data).manifest().description) if data else [])


def _default_data(checkpoint: str | Path, load: Callable[[], Any]) -> str:
    from iebench.models.checkpoints.dataset_lookup import fingerprint_at

    named = fingerprint = None
    if not str(checkpoint).startswith(ENCODER_SCHEMES):  # those record no dataset
        lineage = load().lineage
        if lineage.benchmark and (benchmark := benchmark_with(BenchmarkId(**lineage.benchmark))):
            logger.info("Using the benchmark %s.", benchmark.name)
            return benchmark.name
        named, fingerprint = load().provenance.data, lineage.data
    data = named or _DEFAULT_DATA
    if not Path(data).is_dir():
        whose = f"{checkpoint} was trained on {data}" if named else f"The default dataset is {data}"
        raise InputError(f"{whose}, which was not found. Give `data=DATASET`, or build it with `render_dataset()`.")
    if fingerprint and fingerprint_at(Path(data)) != fingerprint:
        raise InputError(
            f"{checkpoint} was trained on another dataset than the one that is now at {data}. "
            "Name the dataset to score with `data=`."
        )
    logger.info("Using the dataset %s.", data)
    return data
