"""A method and a dataset to a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import Count, LocalPath, Whole, public


@public
def train(
    method: str | type,
    *,
    data: str | Path,
    out: LocalPath,
    recipe: str | None = None,
    action: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: LocalPath | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    devices: Annotated[Count, Field(le=64)] = 1,
    nodes: Count = 1,
    workers: Annotated[Whole, Field(le=256)] | None = None,
    compile: bool = False,
    dry_run: bool = False,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Train a reference method, or your own. Run it again to resume.

    Args:
        method: seq-jepa, equicaps, capsie (a reconstruction), sie, sen, equimod, augself, conditional-byol,
            conv-jepa, simclr, vicreg, vicreg-trajectory, byol, simsiam, lejepa or supervised; or your own, as
            FILE.py:Class or, from Python, as a subclass of `Method`.
        data: A dataset's folder. Its kind picks poses, augmentations or saccades.
        out: The folder for checkpoint.pt, the settings and the logs.
        recipe: sie, seqjepa2024, seqjepa2025 or small. By default small for seq-jepa on fewer than 5,000 objects,
            seqjepa2025 for its own methods and on images, or else sie.
        action: What the method is told of the change between views: changes joined by +, such as
            rotation+translation, or none. By default rotation, or the dataset's own.
        settings: Any settings by name, in place of the recipe's and the method's.
        config: Settings in a YAML or JSON file. The other arguments win over it.
        epochs: Passes over the objects. By default, the recipe's.
        batch_size: Objects in a step, over all devices. By default, the recipe's.
        image_size: The side in pixels. By default the recipe's, or the dataset's if that is smaller.
        seed: The seed of every random choice. By default, 0.
        device: auto, cpu, cuda, cuda:N or mps.
        devices: GPUs, or CPU processes, on each node.
        nodes: Machines, under srun or torchrun.
        workers: Loading processes for each device. By default, as many as are needed.
        compile: Run the method through torch.compile.
        dry_run: Check everything, give the settings, and stop.

    Returns:
        The `method`, its `title` and every setting under `config`. Unless this is a dry run, also the `checkpoint`,
        its `epochs` and `steps`, `resumed_from_step`, the `device`, the `precision` and the last epoch's `metrics`.
        `collapse` says what shows that the run has collapsed, or is None.
        Under srun or torchrun, the ranks after the first get an empty dict.

    Example:
        >>> small = {"backbone_channels": 8, "head_scale": 0.1}
        >>> train("vicreg", data="data/demo", out="runs/a", epochs=1, batch_size=16, settings=small)["checkpoint"]
        'runs/a/checkpoint.pt'
    """
    from iebench.models.training.config_file import read_config
    from iebench.models.training.folder import settings_to_keep
    from iebench.models.training.run import plan_run

    given = dict(settings or {})
    named = dict(recipe=recipe, action=action, epochs=epochs, batch_size=batch_size, image_size=image_size, seed=seed)
    for name, value in named.items():
        if value is not None and str(given.setdefault(name, value)) != str(value):
            raise InputError(f"`{name}=` and `settings=` give {name} different values. Give it once.")
    run = plan_run(method, data, {**settings_to_keep(out), **(read_config(config) if config else {}), **given})
    if dry_run:
        return {"method": run.name, "title": run.title, "config": run.settings}

    from iebench.models.training.fitting import fit
    from iebench.models.training.hardware import Hardware

    with stages_for(progress)("Training", "steps") as report:
        return fit(run, out, Hardware(device, devices, nodes, workers, compile), report) or {}
