"""What a dry run of training found."""

from collections.abc import Iterator, Mapping
from typing import Any


def describe_dry_run(summary: Mapping[str, Any]) -> Iterator[str]:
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
        how = ", recomputing activations" * found["recomputes_activations"]
        yield f"Memory: {_size(found['memory_bytes'])} a device{how}, of {_size(found['available_bytes'])}."
    if not found["fits"]:
        yield "  That is too much. Give a smaller --batch-size or --image-size, or more GPUs."
    if summary["device"] != "cuda" and found["cuda_bytes"]:
        least = found["cuda_bytes_recomputing"]
        smaller = f", or {_size(least)} on a smaller card, which recomputes activations" if least else ""
        yield f"  On CUDA in {summary['config']['precision']}: {_size(found['cuda_bytes'])}{smaller}."
    if found["workers"]:
        yield f"  Its {found['workers']} loading process(es) hold up to {_size(found['read_ahead_bytes'])} in /dev/shm."
    yield (
        f"Time: about {_duration(found['seconds_a_step'])} a step{', scaled from those samples' * (run < share)}, "
        f"and {_duration(found['seconds'])} for the {found['steps']:,} steps to come."
    )


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"


def _duration(seconds: float) -> str:
    for name, length in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {name}"
    return f"{seconds:.3g} s"
