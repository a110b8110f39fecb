"""`evaluate`: from an encoder and a dataset to results.

Each step has a folder. `data` chooses the objects, and `features` runs the encoder on them. The `tasks` then fit
`probes` and compute `metrics`, and `results` writes the files.
"""

import os
import tempfile
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from iebench.benchmark.devices import find_devices
from iebench.benchmark.encoders.encoder import Encoder
from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.benchmark.protocols.context import Context, Evaluation
from iebench.benchmark.protocols.data.leakage import Seen, is_inherent, seen_objects
from iebench.benchmark.protocols.data.splits import UNSCORED_SPLITS
from iebench.benchmark.protocols.data.subsets import Subset
from iebench.benchmark.protocols.data.transfer_sets import LabelledImages
from iebench.benchmark.protocols.features.extraction import Extractor, usual_batch_size
from iebench.benchmark.protocols.metrics.scores import Outcome
from iebench.benchmark.protocols.results import comparability
from iebench.benchmark.protocols.results.factor_bins import curves_of
from iebench.benchmark.protocols.results.merge import add_results
from iebench.benchmark.protocols.results.metadata import describe
from iebench.benchmark.protocols.results.per_object import Outcomes, rows_of
from iebench.benchmark.protocols.results.schema import Results
from iebench.benchmark.protocols.settings import STANDARD, Protocol, protocol_named
from iebench.benchmark.protocols.tasks import (
    WITH_OWN_DATA,
    Task,
    check_data,
    choose_tasks,
    equivariance,
    needs_dataset,
    task_names,
)
from iebench.benchmark.shards.location import DatasetPath, Location
from iebench.benchmark.views.stored import StoredViews


def evaluate(
    encoder: nn.Module,
    dataset: Any = None,
    *,
    protocol: str | Protocol | None = None,
    tasks: str | Sequence[str] | None = None,
    test_data: Any = None,
    classes: str | Sequence[str] | None = None,
    label_fraction: float | None = None,
    tuning: bool = False,
    whole_frame: bool = False,
    transfer: Mapping[str, tuple[LabelledImages, LabelledImages]] | None = None,
    detection: DatasetPath | None = None,
    out: str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    name: str | None = None,
    command: str | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    progress: bool | Stages = False,
) -> Results:
    """Score a frozen encoder, which is any module from images (B, 3, H, W) to features (B, D).

    Args:
        encoder: The network. It is left on its device and in its mode afterwards.
        dataset: A dataset's folder or URL, `iebench:NAME` once that is rendered, or what `load` returned. Probes are
            fitted on its `train` split. They are scored on the objects of `val` or `test` that neither they nor the
            encoder were trained on.
        protocol: `standard` is the papers'. `quick` fits closed-form probes on a subset, and `shapes` on a smaller one.
            By default `standard`, or a named benchmark's own.
        tasks: Names of tasks, or `all`. By default, the usual ones for this encoder and this kind of dataset.
        test_data: Another dataset to score the probes on.
        classes: Fit and score on these classes alone.
        label_fraction: Fit the probes on this share of each class's training objects.
        tuning: Score a held-out fifth of `train`, to choose settings on. An encoder that has seen it is refused.
        whole_frame: Score depth, normals and correspondence on whole images, not on crops around the object.
        transfer: For each name, the (image, label) pairs to fit a linear probe on and those to score it on.
        detection: A folder in COCO format, or a dataset rendered with masks.
        out: The folder for `results.json`, its tables and pictures. By default, nothing is written. The same
            run's earlier scores there are added to, and another run's are moved to `out/earlier`.
        cache: Where features are kept. By default `out/cache`, or a temporary folder.
        name: What reports call this run. Other weights of one name, trained alike, are averaged as seeds.
        command: How to repeat this evaluation. The results record it.
        seed: The seed of every draw, and of the probes.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, a GPU if there is one.
        batch_size: Images encoded at once. By default 32 on a CPU, and 256 on a GPU.
        progress: Whether to show progress bars.

    Returns:
        The content of `results.json`. `results["top1"]` is short for `results["metrics"]["top1"]`. Accuracies are
        percentages, and angles are degrees.

    Example:
        >>> import torch
        >>> thumbnails = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten())
        >>> 0 <= evaluate(thumbnails, "data/demo", protocol="quick", tasks="top1")["top1"] <= 100
        True
    """
    encoder, started = Encoder.wrap(encoder), time.monotonic()
    source, scored, named = open_request(
        dataset, test_data, tasks, classes, label_fraction, tuning, transfer, detection
    )
    benchmark, place = source.benchmark if source else None, find_devices(device)[0]
    settings = protocol_named(protocol, whole_frame, benchmark)
    fixed = (
        benchmark if benchmark and benchmark.tasks and (settings.name, named) == (benchmark.protocol, None) else None
    )
    with ExitStack() as stack:
        if cache is None:
            temporary = partial(tempfile.TemporaryDirectory, prefix="iebench-", ignore_cleanup_errors=True)
            cache = Path(out, "cache") if out is not None else stack.enter_context(temporary())
        extractor = Extractor(encoder, place, Path(cache), batch_size or usual_batch_size(place), stages_for(progress))
        boxes = detection or (source if "detection" in (named or []) else None)
        context = Context(extractor=extractor, protocol=settings, seed=seed, transfer=transfer or {}, detection=boxes)
        evaluation = None
        if source and needs_dataset(named):
            context = evaluation = _on_dataset(
                context, source, scored, Subset.asked(source, classes, label_fraction, tuning)
            )
        with _frozen(encoder, place):
            chosen, skipped = choose_tasks(context, named, fixed.tasks if fixed else None)
            if evaluation:
                extractor.embedded.extend(equivariance.embedded(evaluation, list(chosen)))
            if out is not None:
                Path(out).mkdir(parents=True, exist_ok=True)
            outcomes = {key: _score(task, context) for key, task in chosen.items()}
            if fixed:
                outcomes = {
                    key: _only(fixed.headline, each) if chosen[key].on_dataset else each
                    for key, each in outcomes.items()
                }
            results = describe(context, name, outcomes, skipped)
    results["command"] = command
    results["seconds"] = round(time.monotonic() - started, 1)
    if out is None:
        return results
    files = {file: content for outcome in outcomes.values() for file, content in outcome.files.items()}
    scores = {metric: score for outcome in outcomes.values() for metric, score in outcome.scores.items()}
    curves = curves_of(scores, evaluation) if evaluation else {}
    return add_results(results, _tabulated(outcomes.values(), evaluation), curves, files, Path(out))


def open_request(
    dataset: Any,
    test_data: Any,
    tasks: str | Sequence[str] | None,
    classes: str | Sequence[str] | None,
    label_fraction: float | None,
    tuning: bool,
    transfer: object,
    detection: DatasetPath | None,
) -> tuple[StoredViews | None, StoredViews | None, list[str] | None]:
    """Open the datasets of `evaluate`, and give its tasks' names. What no encoder could be scored on is refused."""
    source, scored = (
        None if each is None else StoredViews.open(each, UNSCORED_SPLITS) for each in (dataset, test_data)
    )
    named = task_names(tasks, source.description.schema.table if source else None)
    has_own_data = transfer or detection or set(named or []) & set(WITH_OWN_DATA)
    if has_own_data and (classes is not None or label_fraction is not None or tuning):
        raise InputError(
            "`classes=`, `label_fraction=` and `tuning=True` do not apply to transfer or detection. Score those apart."
        )
    if "transfer" in (named or []) and not transfer:
        raise InputError("The task 'transfer' cannot run: it has no data. Name some with `transfer=`.")
    if detection and not (place := Location(detection)).is_remote and not place.folder.is_dir():
        raise InputError(f"{place} is not a folder. For detection give a COCO folder, or a dataset with masks.")
    if needs_dataset(named):
        if source is None:
            raise InputError("These tasks need a dataset. Give the folder of one that iebench built.")
        subset = Subset.asked(source, classes, label_fraction, tuning)
        splits = subset.splits(source, scored)
        blank = Extractor(Encoder.wrap(nn.Identity()), torch.device("cpu"), Path(), 1)
        seen = Seen(*np.zeros((2, len(splits[1].objects)), bool))
        check_data(
            Evaluation(extractor=blank, protocol=STANDARD, seed=0, whole=splits, seen=seen, subset=subset), named
        )
    return source, scored, named


def _on_dataset(context: Context, fitted: StoredViews, scored: StoredViews | None, subset: Subset) -> Evaluation:
    splits = subset.splits(fitted, scored)
    seen = seen_objects(*splits, context.encoder.lineage, subset.tuning)
    as_published = not comparability.data_differences(*splits) and is_inherent(seen, splits[1])
    return Evaluation(**vars(context), whole=splits, seen=seen, keeps_seen=as_published, subset=subset)


def _tabulated(outcomes: Iterable[Outcome], evaluation: Evaluation | None) -> Outcomes:
    rows, in_dataset = {}, evaluation and lru_cache(maxsize=None)(evaluation.test.name_of)
    for outcome in outcomes:
        for metric, score in outcome.scores.items():
            if score.terms and (name_of := outcome.name_of or in_dataset):
                rows[metric] = list(rows_of(score.terms, name_of))
    return Outcomes(rows)


def _score(task: Task, context: Context) -> Outcome:
    """Where seen objects are scored as published, each score is also taken without them."""
    outcome = task.score(context)
    if not (task.on_dataset and isinstance(context, Evaluation) and context.keeps_seen):
        return outcome
    if context.seen.by_either.any() and not task.obstacle(unseen := context.unseen):
        for metric, score in task.score(unseen).scores.items():
            stem, at, length = metric.partition("@")
            if "_train" not in stem:
                outcome.scores[f"{stem}_unseen{at}{length}"] = replace(
                    score, terms=score.terms and score.terms._replace(views=None)
                )
    return outcome


def _only(metrics: Container[str], outcome: Outcome) -> Outcome:
    """These scores alone, with one row of `outcomes.csv` for each object."""
    scores = {
        metric: replace(score, terms=score.terms and score.terms._replace(turns=None))
        for metric, score in outcome.scores.items()
        if metric in metrics
    }
    return replace(outcome, scores=scores)


@contextmanager
def _frozen(encoder: Encoder, device: torch.device) -> Iterator[None]:
    """In evaluation mode on `device`, and afterwards as the caller had it."""
    modes = [(module, module.training) for module in encoder.modules()]
    home = next((tensor.device for tensor in [*encoder.parameters(), *encoder.buffers()]), device)
    try:
        # Probes need gradients, even where the caller has switched them off, as in a validation hook.
        with torch.inference_mode(False):
            encoder.eval().to(device)
            yield
    finally:
        encoder.to(home)
        for module, training in modes:
            module.training = training
