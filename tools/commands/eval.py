"""`iebench eval`: a checkpoint to scores."""

import re
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from iebench.benchmark.errors import InputError
from iebench.tools import options
from iebench.tools.terminal import progress_bar, report, say

_DEFAULT_DATA = Path("data/3diebench-t")


def register(app: typer.Typer) -> None:
    app.command("eval")(evaluate_checkpoint)


def evaluate_checkpoint(
    checkpoint: Annotated[
        str, typer.Argument(help="A checkpoint or safetensors file, timm:NAME, random:resnet18 or my_file.py:build.")
    ],
    data: Annotated[
        str | None, typer.Option(help=f"The dataset. Default: the one that the checkpoint names, else {_DEFAULT_DATA}.")
    ] = None,
    test_data: Annotated[str | None, typer.Option(help="Fit the probes on --data, and score them on this.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for results.json. Default: a new one in results/.")
    ] = None,
    protocol: Annotated[
        str, typer.Option(metavar="standard|quick", help="The papers' probes, or closed-form ones on a subset.")
    ] = "standard",
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="top1, rotation, translation, colour, rotation-absolute, translation-base, augmentation, saccade, "
            "saccade-linear, aggregate, observations, knn, retrieval, equivariance, equivariance-train, parts, "
            "transfer, detection, or all. Default: the usual ones for this dataset and encoder.",
        ),
    ] = None,
    transfer: Annotated[
        list[str] | None,
        typer.Option(help="Also probe on an image folder, or on torchvision:NAME[=ROOT], such as CIFAR10. Repeatable."),
    ] = None,
    detection: Annotated[
        Path | None, typer.Option(help="Also train a detector on this COCO folder, or on a dataset with masks.")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, max=4096, help="The side at which the encoder sees images.")
    ] = None,
    normalise: Annotated[
        str | None, typer.Option(metavar="3diebench|stl10|imagenet|none", help="In place of the checkpoint's own.")
    ] = None,
    channel_order: Annotated[
        str | None, typer.Option(metavar="rgb|bgr", help="In place of the checkpoint's own.")
    ] = None,
    frame: Annotated[
        str | None, typer.Option(metavar="object|base", help="The translation frame of released 4x4 EquiCaps weights.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="This run's name in reports; runs of one name are averaged.")] = None,
    seed: options.Seed = 0,
    cache: Annotated[Path | None, typer.Option(help="The folder for cached features. Default: OUT/cache.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. Default: cuda if there is one.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Images encoded at once. Default: 32; GPU 256.")] = None,
    as_json: options.Json = False,
) -> None:
    """Score a frozen encoder with the published protocols. Run it again to resume.

    Example: iebench eval runs/sie/checkpoint.pt --data data/3diebench-t --out runs/sie/eval
    """
    from iebench.benchmark.protocols.encoder import provenance_of
    from iebench.benchmark.protocols.evaluation import evaluate, needs_dataset, task_names
    from iebench.benchmark.protocols.results import RESULTS
    from iebench.benchmark.protocols.settings import protocol_named
    from iebench.models.encoders import load_encoder
    from iebench.tools.report.screen import describe
    from iebench.tools.transfer_sets import open_transfer_sets

    settings, named = protocol_named(protocol), task_names(tasks)
    with redirect_stdout(sys.stderr):  # a user's own model may print
        encoder = load_encoder(
            checkpoint, seed=seed, size=image_size, normalise=normalise, channel_order=channel_order, frame=frame
        )
    origin = provenance_of(encoder)
    if data is None and needs_dataset(named):
        data = _default_data(checkpoint, origin.data)
    if out is None:
        words = [name or origin.method, origin.sha256 and origin.sha256[:8], data and Path(data).name]
        words += [test_data and Path(test_data).name, protocol, f"seed{seed}"]
        out = Path("results", re.sub(r"[^\w.]+", "-", "-".join(filter(None, words))).strip(".-"))
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        results = evaluate(
            encoder,
            data,
            protocol=settings,
            tasks=named,
            test_data=test_data,
            transfer=open_transfer_sets(transfer or [], stack),
            detection=detection,
            out=out,
            cache=cache,
            name=name,
            seed=seed,
            device=device,
            batch_size=batch_size,
            stages=progress_bar,
        )
    report(results, as_json, *describe(results), f"Wrote {out / RESULTS}")


def _default_data(checkpoint: str, named: str | None) -> str:
    data = named or str(_DEFAULT_DATA)
    if "://" not in data and not Path(data).is_dir():
        whose = f"{checkpoint} was trained on {data}" if named else f"The default dataset is {data}"
        raise InputError(f"{whose}, which does not exist. Give --data DATASET, or build it with `iebench render`.")
    say(f"Using the dataset {data}.")
    return data
