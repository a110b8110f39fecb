"""The text for runs, dry runs and files of weights."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from iebench.tools.cli.flags import with_flags
from iebench.tools.flag_names import flag_of

Result = Mapping[str, Any]

_PARTS_SHOWN = 8


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def eval_command(checkpoint: str, code: Mapping[str, str]) -> str:
    words = [word for argument, name in code.items() for word in (flag_of(argument), name)]
    return shlex.join(["iebench", "eval", f"./{checkpoint}" if checkpoint.startswith("-") else checkpoint, *words])


def describe_weights(summary: Result) -> Iterator[str]:
    if summary["checkpoint"] is None:
        yield f"{summary['run']}: a run of {summary['method'] or 'some method'} that has saved no checkpoint yet."
        yield from _progress(summary)
    else:
        yield from _foreign(summary) if "needs" in summary else _ours(summary)
    for name in ("snapshots", "results"):
        if summary.get(name):
            yield f"{name.capitalize()}: {', '.join(summary[name])}"


def _ours(summary: Result) -> Iterator[str]:
    config, data, lineage = summary["config"], summary["data"], summary["lineage"]
    state = "finished" if summary["finished"] else "can be resumed" if summary["resumable"] else "cannot be resumed"
    yield (
        f"{summary['checkpoint']}: {summary['title']} ({summary['method']}), {summary['epoch']:,} of "
        f"{config.get('epochs')} epoch(s), {summary['step']:,} step(s), {state}; {summary['bytes'] / 1e6:,.1f} MB"
    )
    classes = f", in the classes {', '.join(lineage['classes'])}" if "classes" in lineage else ""
    yield f"Trained on {data['objects']} objects of the {lineage['split']} split of {data['name']}{classes}."
    if init := lineage.get("init"):
        taken = "Every network" if init.get("parts") == "all" else "The backbone"
        yield f"{taken} began from {init.get('source')} ({init.get('method')})."
    if not lineage["known"]:
        yield "Its lineage is unknown: it may have seen other objects too."
    yield from _contents(summary)
    yield from _progress(summary)
    yield f"Score it with: {eval_command(summary['checkpoint'], summary['code'])}"
    if summary["code"]:
        yield "That runs the code that it names. Give the path of each file, and only if you trust it."


def _progress(summary: Result) -> Iterator[str]:
    from iebench.models.training.monitoring.loggers import summarise

    yield "Settings: " + ", ".join(f"{name}={value}" for name, value in summary["config"].items())
    if scores := summarise(summary["metrics"]):
        yield f"Last epoch: {scores}."


def _foreign(summary: Result) -> Iterator[str]:
    yield f"{summary['checkpoint']}: weights that iebench did not train; {summary['bytes'] / 1e6:,.1f} MB"
    yield from map(with_flags, summary["notes"])
    yield from _contents(summary)
    yield "Its lineage is unknown."
    if summary["needs"]:
        yield f"It does not record its preprocessing. To score it, give {' and '.join(map(flag_of, summary['needs']))}."
    elif summary["needs"] is not None:
        yield f"Score it with: {eval_command(summary['checkpoint'], {})}"


def _contents(summary: Result) -> Iterator[str]:
    parts = [f"{name} {count:,}" for name, count in summary["values"].items()]
    yield f"Values: {sum(summary['values'].values()):,} ({first_few(parts, _PARTS_SHOWN)})."
    if given := summary["preprocessing"]:
        size = f"{given['size']} px" if given.get("size") else "any size"
        yield f"Input: {size}, {given.get('channel_order')}, mean {given.get('mean')}, std {given.get('std')}."


def describe_dry_run(summary: Result) -> Iterator[str]:
    found = summary["expected"]
    run, share = found["samples_run"], found["samples_a_rank"]
    loss = "not finite" if found["loss"] is None else f"{found['loss']:.4g}"
    yield (
        f"Took a real step of {run:,} of a device's {share:,} samples, on {summary['device']} in "
        f"{summary['precision']}. Its loss is {loss}. Nothing was written."
    )
    if found["memory_bytes"] is None:
        yield "Memory: not counted, because this network cannot run on fake tensors."
    else:
        how = ", recomputing activations" if found["recomputes_activations"] else ""
        yield f"Memory: {_size(found['memory_bytes'])} a device{how}, of {_size(found['available_bytes'])}."
    if not found["fits"]:
        yield "  That is too much. Give a smaller --batch-size or --image-size, or more GPUs."
    if summary["device"] != "cuda" and found["cuda_bytes"]:
        least = found["cuda_bytes_recomputing"]
        smaller = f", or {_size(least)} on a smaller card, which recomputes activations" if least else ""
        yield f"  On CUDA in {summary['config']['precision']}: {_size(found['cuda_bytes'])}{smaller}."
    if found["workers"]:
        yield f"  {found['workers']} DataLoader worker(s) hold up to {_size(found['read_ahead_bytes'])} in /dev/shm."
    if found["views_a_core_second"]:
        verb = "renders" if summary["config"].get("fresh") else "reads"
        yield (
            f"Data: a device takes {found['views_a_second']:,.0f} views a second, and a core {verb} "
            f"{found['views_a_core_second']:,.0f}. So the run needs {found['cores']} cores, with one for each device."
        )
    scaled = ", scaled from those samples" if run < share else ""
    yield (
        f"Time: about {duration(found['seconds_a_step'])} a step{scaled}, "
        f"and {duration(found['seconds'])} for the {found['steps']:,} steps to come."
    )


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"


def duration(seconds: float) -> str:
    for name, length in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {name}"
    return f"{seconds:.3g} s"
