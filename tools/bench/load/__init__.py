"""`iebench bench load`: reading speed, opening a full-size index, and how a build grows."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from iebench.benchmark.errors import InputError
from iebench.tools import options
from iebench.tools.terminal import report, say


def register(app: typer.Typer) -> None:
    app.command()(load)


def load(
    data: Annotated[
        Path | None, typer.Option(help="A small dataset of JPEG views to read. Default: generated pictures.")
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers, the same for every reader.")] = 2,
    pairs: Annotated[int, typer.Option(min=64, help="Pairs that each reader reads in a round.")] = 2048,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds, interleaved, after one to warm up.")] = 3,
    objects: Annotated[int, typer.Option(min=100, help="Objects of the synthetic index, 50 views each.")] = 52_472,
    models: Annotated[int, typer.Option(min=1, help="Models of the smaller build; 200 fill a shard.")] = 200,
    scratch: Annotated[
        Path | None, typer.Option(help="Where about 1.5 GB go meanwhile. Default: the system's.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure the loader beside the published layout's, a full-size index, and builds of two sizes.

    Example: iebench bench load --json
    """
    from iebench.tools.bench.load import building, opening, reading

    if not Path("/proc/self/smaps_rollup").exists():
        raise InputError("This benchmark reads memory use from /proc, so it needs Linux.")
    with tempfile.TemporaryDirectory(prefix="iebench-", dir=scratch) as folder:
        say("Reading pairs...")
        result: dict[str, Any] = {"reading": reading.measure(Path(folder), data, workers, pairs, rounds)}
        say("Opening a synthetic index...")
        result["opening"] = opening.measure(Path(folder), objects)
        say("Building...")
        result["building"] = building.measure(Path(folder), models)
    result["targets"] = _targets(result)
    report(result, as_json, _rates(result["reading"]), _verdicts(result["targets"]), _remark(result["opening"]))


def _targets(result: dict[str, Any]) -> list[dict[str, Any]]:
    opening, building = result["opening"], result["building"]
    rows = []
    for run in result["reading"]["runs"]:
        rows += [
            (f"pairs / the authors' way, {run['workers']} workers", run["ratio_to"]["published"], "at least", 1.5),
            (f"pairs / bare decoding by Pillow, {run['workers']} workers", run["ratio_to"]["pillow"], "at least", 0.8),
        ]
    rows += [
        ("time to open / to import torch", opening["open_seconds"] / opening["import_torch_seconds"], "at most", 1),
        ("MB added by opening, at the peak", opening["open_mb"], "at most", 300),
        ("a worker's own memory, full index / a hundredth", opening["worker_private_ratio"], "at most", 1.1),
        ("time to build ten times the models", building["time_ratio"], "at most", 11),
        ("memory to build ten times the models", building["memory_ratio"], "at most", 1.1),
    ]
    return [
        {
            "measure": name,
            "value": value,
            "target": f"{side} {bound}",
            "met": value >= bound if side == "at least" else value <= bound,
        }
        for name, value, side, bound in rows
    ]


def _rates(reading: dict[str, Any]) -> Table:
    title = f"Pairs per CPU-second: {reading['size']} px JPEGs of {reading['jpeg_bytes']:,} bytes"
    table = Table("workers", "iebench", "the authors' way", "bare Pillow", "bare simplejpeg", title=title)
    for run in reading["runs"]:
        table.add_row(str(run["workers"]), *(f"{rate:,.0f}" for rate in run["pairs_per_cpu_second"].values()))
    return table


def _verdicts(targets: list[dict[str, Any]]) -> Table:
    table = Table("measure", "value", "target", "met")
    for row in targets:
        table.add_row(row["measure"], f"{row['value']:.2f}", row["target"], "yes" if row["met"] else "NO")
    return table


def _remark(opening: dict[str, Any]) -> str:
    return (
        f"The index of {opening['views']:,} views is a file of {opening['index_mb']:,.0f} MB. "
        "Reading brings it into the page cache, once for all workers."
    )
