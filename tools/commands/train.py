"""`iebench train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from iebench.benchmark.errors import InputError
from iebench.tools.options import Json, assignments
from iebench.tools.terminal import progress_bar, report

_METHODS = "seq-jepa, equicaps, capsie (a reconstruction), sie, sen, equimod, augself, simclr, vicreg, byol, simsiam"


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    method: Annotated[str, typer.Argument(metavar="METHOD", help=f"{_METHODS}, supervised, or FILE.py:Class.")],
    data: Annotated[str, typer.Option(metavar="DATASET", help="Its kind picks poses, augmentations or saccades.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets checkpoint.pt, the settings and the logs.")],
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="sie|seqjepa2024|seqjepa2025", help="Default: seqjepa2025 for seq-jepa and on images, else sie."
        ),
    ] = None,
    action: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="rotation, rotation+translation or rotation+base-translation, each also with +colour; "
            "augmentation, saccade or none. Default: rotation, or the dataset's own.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override any setting. Repeatable.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML or JSON; flags and --set win over it.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the objects. Default: the recipe's.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Objects a step, over all devices.")] = None,
    image_size: Annotated[
        int | None, typer.Option(help="Default: the recipe's, or the dataset's if smaller. A patch is a third of it.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of every random choice. Default: 0.")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where to train.")] = "auto",
    devices: Annotated[int, typer.Option(min=1, max=64, help="GPUs, or CPU processes, on each node.")] = 1,
    nodes: Annotated[int, typer.Option(min=1, help="Machines, under srun or torchrun.")] = 1,
    workers: Annotated[
        int | None, typer.Option(min=0, max=256, help="Loading processes for each device. Default: as needed.")
    ] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="Run the method through torch.compile.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, show the settings and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Train a reference method, or your own. Running the same command again resumes it.

    Example: iebench train sie --data data/demo --out runs/sie --epochs 10 --batch-size 16 --image-size 64
    """
    from iebench.models.training.config_file import read_config
    from iebench.models.training.job import plan_job

    given: dict[str, Any] = assignments("--set", settings)
    flags = dict(recipe=recipe, action=action, epochs=epochs, batch_size=batch_size, image_size=image_size, seed=seed)
    for name, value in flags.items():
        if value is not None and given.setdefault(name, str(value)) != str(value):
            raise InputError(f"--{name.replace('_', '-')} and --set give {name} different values. Give it once.")
    job = plan_job(method, data, {**(read_config(config) if config else {}), **given})
    if dry_run:
        lines = [f"{name}: {value}" for name, value in job.settings.items()]
        report({"method": job.name, "title": job.title, "config": job.settings}, as_json, *lines)
        return

    from iebench.models.training import run
    from iebench.models.training.hardware import Hardware
    from iebench.models.training.recorder import summarise

    with progress_bar("Training", "steps") as progress:
        summary = run.train(job, out, Hardware(device, devices, nodes, workers, compiled), progress)
    if summary is not None:
        done = "was already trained" if summary["resumed_from_step"] == summary["steps"] else "trained"
        report(
            summary,
            as_json,
            f"{job.title} {done} for {summary['epochs']:,} epoch(s): {summarise(summary['metrics'])}.",
            f"Score it with: iebench eval {summary['checkpoint']}",
        )
