"""A method and a dataset to a checkpoint."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal

from pydantic import Field

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import Count, LocalPath, Whole, public, whole_call
from iebench.tools.fresh import fresh_views_of, paths_of
from iebench.tools.leaderboard.data import provide
from iebench.tools.specification import Data, read_specification, render_specification

NAMED_SETTINGS = ("recipe", "action", "epochs", "batch_size", "image_size", "seed", "tuning", "fresh")
"""The settings that are arguments of `train` too."""


@public
def train(
    method: str | type | None = None,
    *,
    data: Data | None = None,
    out: LocalPath,
    recipe: str | None = None,
    action: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: LocalPath | None = None,
    classes: str | Sequence[str] | None = None,
    tuning: bool = False,
    fresh: bool = False,
    source: LocalPath | None = None,
    backgrounds: LocalPath | None = None,
    init: str | Path | None = None,
    normalise: str | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    key: str | None = None,
    stem: Literal["padded-1", "padded-2", "pooled"] | None = None,
    arch: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    snapshot_every: Count | None = None,
    score_every: Count | None = None,
    logger: Literal["tensorboard", "wandb"] | None = None,
    device: str = "auto",
    devices: Annotated[Count, Field(le=64)] | None = None,
    nodes: Count | None = None,
    workers: Annotated[Whole, Field(le=256)] | None = None,
    compile: bool = False,
    dry_run: bool = False,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Train a reference method, or your own. Run it again to resume.

    Args:
        method: seq-jepa, equicaps, capsie (a reconstruction), sie, sen, equimod, augself, conditional-byol,
            conv-jepa, contextssl, simclr, vicreg, vicreg-trajectory, byol, simsiam, lejepa or supervised; or your own,
            as FILE.py:Class or, from Python, as a subclass of `Method`.
        data: A dataset's folder or URL, or iebench:NAME. Its kind decides whether views are poses, augmentations or
            saccades. With `fresh=`, it may be a specification in a YAML or JSON file, which is first rendered to data/
            in `out=`.
        out: The folder for checkpoint.pt, the settings and the logs.
        recipe: sie, seqjepa2024, seqjepa2025, contextssl, small or tiny. By default, that of the method's paper, and
            seqjepa2025 on plain images. seq-jepa on fewer than 5,000 objects gets small, and iebench:shapes gets tiny.
        action: What the method is told of the change between views: changes joined by +, such as
            rotation+translation, or none. A table's column is a change too. By default rotation, or
            the augmentation or the saccade.
        settings: Any settings by name, in place of the recipe's and the method's.
        config: Settings in a YAML or JSON file. The other arguments win over it. A run's resolved-config.json also
            names the method and the dataset, and so repeats that run.
        classes: Train on the objects of these classes alone.
        tuning: Hold the tuning objects out, so that `score_every=` and `evaluate_checkpoint()` can score them.
        fresh: Render new views of the dataset's objects in every epoch, in place of the stored ones.
        init: Start from these weights, with their backbone and their input: anything that can be scored.
        normalise: The normalisation of `init=`, as in `evaluate_checkpoint()`, where it does not show its own.
        channel_order: The order of colours that `init=` expects.
        key: The prefix of the network to take from `init=`, if the file holds several.
        stem: The kind of 3 x 3 stem that the ResNet in `init=` has.
        arch: The network whose weights `init=` holds, as timm:NAME or FILE.py:build.
        epochs: Passes over the objects. By default, the recipe's.
        batch_size: Objects in a step, over all devices. By default, the recipe's.
        image_size: The side in pixels. By default the recipe's, or the dataset's if that is smaller.
        seed: The seed of every random choice. By default, 0.
        snapshot_every: Keep the weights of every so many epochs, in snapshots/.
        score_every: Log quick scores on the tuning objects after every so many epochs, and after the last.
        logger: Where the rows of metrics.csv must also go. TensorBoard gets them whenever it is installed.
        device: auto, cpu, cuda, cuda:N or mps.
        devices: GPUs, or CPU processes, on each node. By default, those that srun or torchrun started, or else 1.
        nodes: Machines. srun and torchrun tell it, so only a dry run needs this.
        workers: DataLoader workers for each device. By default, as many as are needed.
        compile: Run the method through torch.compile.
        dry_run: Take one real step, write nothing, and give the settings, and the memory and time to expect.

    Returns:
        The `method`, its `title` and every setting under `config`, the `device` and the `precision`. Also the
        `checkpoint`, its `epochs` and `steps`, `resumed_from_step` and the last epoch's `metrics`; or from a dry run,
        the memory and time that are `expected`.
        `code` holds the arguments that name your own code to `evaluate_checkpoint`.
        `collapse` says what shows that the run has collapsed, or is None.
        Under srun or torchrun, the ranks after the first get an empty dict.

    Example:
        >>> small = {"backbone_channels": 8, "head_scale": 0.1}
        >>> train("vicreg", data="data/demo", out="runs/a", epochs=1, batch_size=16, settings=small)["checkpoint"]
        'runs/a/checkpoint.pt'
    """
    arguments = dict(locals())
    from iebench.benchmark.encoders.preprocessing import UnknownInputError
    from iebench.models.training import dry_run as dry
    from iebench.models.training.distributed.hardware import Hardware
    from iebench.models.training.launch import fit
    from iebench.models.training.monitoring.validation import Monitoring
    from iebench.models.training.setup.networks import announce
    from iebench.models.training.setup.pretrained import READING, Init
    from iebench.models.training.setup.resolved_config import complete_request, warn_of_other_ranks
    from iebench.models.training.setup.resume import settings_to_keep
    from iebench.models.training.setup.run import Request, plan_run

    given = dict(settings or {})
    for name in NAMED_SETTINGS:
        value = arguments[name]
        if value is not None and value is not False and str(given.setdefault(name, value)) != str(value):
            raise InputError(f"`{name}=` and `settings=` give {name} different values. Give it once.")
    reading = {name: arguments[name] for name in READING if arguments[name] is not None}
    weights, monitoring = None if init is None else Init(str(init)), Monitoring(snapshot_every, score_every, logger)
    provide(data, progress)
    with ExitStack() as stack:
        if data is not None and (specification := read_specification(data)):
            if not fresh:
                raise InputError("`data=` is a specification. Give `fresh=True`, or render it with `render_dataset()`.")
            source, backgrounds = paths_of(specification, source, backgrounds)
            data = stack.enter_context(_rendered(specification, None if dry_run else out, progress))
        assert not isinstance(data, Mapping)
        opener = partial(fresh_views_of, source, backgrounds)
        request = Request(method, data, given, classes, weights, monitoring, fresh_views=opener)
        request = complete_request(request, reading, config)
        try:
            run = plan_run(replace(request, kept=settings_to_keep(out, request.settings)))
        except UnknownInputError as error:
            raise UnknownInputError(error.unknown, partial(whole_call, train, arguments)) from None
        if (source or backgrounds) and not run.config.fresh:
            raise InputError("`source=` and `backgrounds=` are for fresh views. Give `fresh=True`, or leave them out.")
        announce(run.inherited, run.preprocessing, run.config.backbone)

        hardware = Hardware(device, devices, nodes, workers, compile)
        warn_of_other_ranks(request, hardware.ranks)
        if dry_run:
            return dry.dry_run(run, out, hardware) or {}
    with stages_for(progress)("Training", "steps") as report:
        summary = fit(run, out, hardware, report)
    return summary | {"code": run.named_code} if summary else {}


@contextmanager
def _rendered(specification: SimpleNamespace, out: Path | None, progress: bool | Stages) -> Iterator[Path]:
    """The dataset that gives the run its objects and lineage, and that it is scored on. A dry run's is temporary."""
    from iebench.benchmark.io.locks import exclusive

    with ExitStack() as stack:
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="iebench-")))
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder / ".data.lock"):  # the other ranks of a launcher wait, and then find it finished
            render_specification(specification, folder / "data", progress)
        yield folder / "data"
