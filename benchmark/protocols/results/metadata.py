"""The content of `results.json`: the scores, with the encoder, the data and the protocol that they are of."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from iebench.benchmark.io.redaction import ENCODER_SCHEMES, last_name, without_folders
from iebench.benchmark.protocols.context import Context, Evaluation
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.features.extraction import Extractor
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.metrics.scores import Outcome
from iebench.benchmark.protocols.results import comparability
from iebench.benchmark.protocols.results.schema import UNKNOWN_LINEAGE, Results, ResultsFile, code_of

_AS_PUBLISHED = "They are scored, as published; the scores called *_unseen leave them out."


def describe(
    context: Context, name: str | None, outcomes: Mapping[str, Outcome], skipped: Mapping[str, str]
) -> Results:
    extractor, protocol, seed = context.extractor, context.protocol, context.seed
    evaluation = context if isinstance(context, Evaluation) else None
    scores = {metric: score for outcome in outcomes.values() for metric, score in outcome.scores.items()}
    differences = comparability.differences(evaluation) if evaluation else ["no transfer figures are published"]
    lineage, encoder = extractor.encoder.lineage.describe(), _describe_encoder(extractor, evaluation)
    settings = protocol.describe(seed)
    notes = [*extractor.encoder.provenance.notes, *(_data_notes(evaluation) if evaluation else [])]
    if not lineage["known"]:
        notes.append(UNKNOWN_LINEAGE)
    network = [code_of(encoder), *map(encoder.get, ["weights_sha256", "layers_sha256", "action", "observations"])]
    inputs = [asdict(extractor.encoder.known_preprocessing()), extractor.encoder.saccades]
    if encoder["arch"]:  # two networks can have the same layers and weights, and yet another number of heads
        network.append(encoder["arch"])
    subset = evaluation.subset.describe() if evaluation else None
    cost = extractor.giga_multiply_adds(evaluation.input_side if evaluation else encoder["preprocessing"]["size"])
    if hours := encoder["device_hours"]:
        cost["device_hours"] = sum(hours.values())
    fields = dict(
        metrics={metric: score.value for metric, score in scores.items()},
        intervals={metric: score.interval for metric, score in scores.items() if score.interval},
        constant={metric: score.constant for metric, score in scores.items() if score.constant is not None},
        definitions={metric: asdict(metric_named(metric)) for metric in scores},
        cost=cost,
        comparable=not differences,
        not_comparable_because=differences,
        published_table=comparability.nearest_benchmark(evaluation) if evaluation else None,
        notes=notes + [note for outcome in outcomes.values() for note in outcome.notes],
        skipped=skipped,
        run=_digest(network, inputs, lineage, settings, *filter(None, [subset])),
        subset=subset,
        protocol=settings,
        encoder=encoder,
        lineage=lineage,
        **(_describe_data(evaluation) if evaluation else dict.fromkeys(["data", "test_data", "overlap"])),
        sets={task: each.details["fingerprint"] for task, each in outcomes.items() if "fingerprint" in each.details},
        details={task: outcome.details for task, outcome in outcomes.items()},
    )
    versions = {"iebench_version": version("iebench"), "torch_version": version("torch")}
    head = {"format_version": ResultsFile.VERSION, **versions, "name": name}
    return Results(head | without_folders(fields))


def _describe_encoder(extractor: Extractor, evaluation: Evaluation | None) -> dict[str, Any]:
    encoder = extractor.encoder
    provenance = {key: value for key, value in asdict(encoder.provenance).items() if key != "notes"}
    for key in ("data", "source"):
        # Even a relative path can hold a user's name. A hub's names have slashes too, and are no paths.
        if provenance[key] and not str(provenance[key]).startswith(ENCODER_SCHEMES):
            provenance[key] = last_name(provenance[key])
    aggregates, preprocessing = encoder.offers("aggregate"), encoder.known_preprocessing()
    return {
        **provenance,
        # Settings that differ only in the folder of a path look the same once that is cut off.
        "settings_sha256": _digest(provenance["settings"]),
        "weights_sha256": extractor.weights,
        "layers_sha256": _digest(re.sub(r" at 0x\w+", "", repr(encoder.network))),
        "preprocessing": {
            **asdict(preprocessing),
            "size": evaluation.side if evaluation else preprocessing.size,
            "mean": [float(value) for value in preprocessing.mean],
            "std": [float(value) for value in preprocessing.std],
        },
        "action": str(encoder.action) if aggregates or encoder.offers("transform") else None,
        "observations": encoder.observations if aggregates else None,
        "patch_size": encoder.saccades and encoder.saccades.patch_size,
        "device": str(extractor.device),
    }


def _describe_data(evaluation: Evaluation) -> dict[str, Any]:
    (train, test), seen = evaluation.whole, evaluation.seen
    names = [test.name_of(number)[0] for number in test.objects[seen.by_either]]
    scored = {"scored_sha256": evaluation.splits[1].identity["rows"], "seen": seen.describe()}
    return {
        "data": _describe_split(train, evaluation.train),
        "test_data": _describe_split(test, evaluation.test) | scored,
        "overlap": {"objects": len(names), "of": len(test.objects), "names": names},
    }


def _describe_split(whole: Selection, used: Selection) -> dict[str, Any]:
    manifest = whole.source.manifest
    return {
        "name": whole.source.name,
        "kind": manifest.kind,
        "fingerprint": manifest.fingerprint,
        **({"benchmark": asdict(manifest.benchmark)} if manifest.benchmark else {}),
        "recipe": manifest.recipe,
        "origin": {key: value for key, value in asdict(manifest.origin).items() if key != "columns"},
        "failures": len(manifest.failures),
        "split": whole.split,
        "objects": len(whole.objects),
        "images": len(whole),
        "objects_used": len(used.objects),
        "images_used": len(used),
    }


def _data_notes(evaluation: Evaluation) -> list[str]:
    what = f"Objects of the {evaluation.test.split} split"
    notes = evaluation.seen.notes(what, _AS_PUBLISHED) if evaluation.keeps_seen else evaluation.seen.notes(what)
    for split in {split.source.fingerprint: split for split in evaluation.whole}.values():
        if failed := len(split.source.manifest.failures):
            notes.append(f"Objects that failed when {split.source.name} was built, and are not in it: {failed:,}.")
    notes += _subset_notes(evaluation)
    if evaluation.protocol.closed_form:
        name = evaluation.protocol.name
        notes.append(
            f"{name.capitalize()} protocol: closed-form probes, fitted on {len(evaluation.train.objects):,} objects "
            f"and scored on {len(evaluation.test.objects):,} at most. Compare it only with other {name} results."
        )
    return notes


def _subset_notes(evaluation: Evaluation) -> list[str]:
    subset, (whole, scored), labelled, notes = evaluation.subset, evaluation.whole, evaluation.splits[0], []
    if subset.classes:
        notes.append(f"Only these classes are fitted on and scored: {', '.join(subset.classes)}.")
    if subset.tuning:
        notes.append(
            f"Tuning scores, for choosing settings and not for reporting: {len(scored.objects):,} objects of the train "
            "split are held out."
        )
    if subset.label_fraction < 1:
        used = len(evaluation.train.objects)
        capped = f", of which the protocol's budget allows {used:,}" if used < len(labelled.objects) else ""
        notes.append(f"The probes have {len(labelled.objects):,} of {len(whole.objects):,} training objects{capped}.")
    return notes


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
