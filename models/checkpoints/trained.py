"""From a checkpoint of `train` to an encoder."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from iebench.benchmark.devices import seeded
from iebench.benchmark.encoders.encoder import Encoder, Provenance
from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import file_digest
from iebench.models.checkpoints.dataset_lookup import locate
from iebench.models.checkpoints.format import CHECKPOINT, Checkpoint
from iebench.models.checkpoints.method_network import method_encoder
from iebench.models.checkpoints.reading import read_checkpoint
from iebench.models.code_digest import code_digest, is_same_code
from iebench.models.config import Config, build_method, parse
from iebench.models.methods import METHODS, Method, find_method
from iebench.models.networks.backbones import Backbone
from iebench.models.networks.backbones.user_defined import BackboneCode, find_backbone
from iebench.models.user_code import split_code_name


def load_checkpoint(path: str | Path, method: str | type[Method] | None = None, arch: str | None = None) -> Encoder:
    """The encoder in a `checkpoint.pt` of `train`, or in its folder, on the CPU and in evaluation mode.

    No code that the file names is run. A method from your own file therefore gives only its backbone, unless you
    pass its class, or `FILE.py:Class`, as `method`. A backbone of your own needs its `FILE.py:build` as `arch`.

    Returns:
        An `Encoder` from normalised images (B, 3, H, W) to features (B, D). It has `embed`,
        `transform` and `aggregate` where its method does, and `method` holds all of the networks.

    Example:
        >>> load_checkpoint("runs/sie").provenance.method
        'sie'
    """
    path = Path(path) / CHECKPOINT if Path(path).is_dir() else Path(path)
    return encoder_of(read_checkpoint(path), path, method, arch)


def encoder_of(content: Any, path: Path, given: str | type[Method] | None = None, arch: str | None = None) -> Encoder:
    """`load_checkpoint` for a file that has been read already."""
    checkpoint = Checkpoint.from_fields(content, path)
    code, changes = _named_backbone(checkpoint, path, arch, given is not None)
    name, kind = (checkpoint.method, METHODS.get(checkpoint.method)) if given is None else find_method(given)
    state = checkpoint.model
    try:
        config = parse(Config, checkpoint.config)
        backbone = partial(config.build_backbone, code)
        setup = config.setup(len(checkpoint.dataset["classes"]), checkpoint.table)
        with seeded(None):
            if kind is None:
                method = Method(backbone(), setup)
                state = {key: value for key, value in state.items() if key.startswith("backbone.")}
            else:
                options = parse(kind.Options, checkpoint.config)
                method = build_method(kind, setup, options, backbone)
        preprocessing = Preprocessing(**checkpoint.preprocessing)
        provenance = _provenance(checkpoint, config, path, backbone_only=kind is None)
    except (InputError, KeyError, TypeError) as error:
        raise InputError(f"{path} does not describe a model that this iebench can build: {error}") from error
    named = [] if given is None else [name]
    if code:
        named.append(code.name)
    load_weights(method, state, path, " with ".join(named))
    if code and changes:  # `arch` keeps its cached features and its results apart from those of the trained code
        provenance = replace(provenance, arch=f"{code.name}@{code.digest.value[:8]}")
    if given is not None:
        is_same = checkpoint.code is None or is_same_code(code_digest(type(method)), checkpoint.code)
        changes += _code_notes("It", checkpoint.method, name, is_same)
    encoder = method_encoder(method, preprocessing, replace(provenance, notes=(*provenance.notes, *changes)), config)
    encoder.lineage = checkpoint.lineage
    return encoder.eval()


def _code_notes(subject: str, recorded: str, name: str, is_same: bool) -> list[str]:
    """How the method or backbone that the user names differs from the `recorded` one."""
    if name.rpartition(":")[2] != recorded.rpartition(":")[2]:
        return [f"{subject} was trained as {recorded}, and is read as {name}, as given."]
    return [] if is_same else [f"The code of {name} has changed since it was trained."]


def with_key(encoder: Encoder, key: str | None) -> Encoder:
    """One of the method's backbones alone, such as its moving average."""
    if key is None:
        return encoder
    origin, key = encoder.provenance, key.strip(".")
    backbones = {name: each for name, each in encoder.method.named_modules() if isinstance(each, Backbone)}
    if key not in backbones:
        choices = ", ".join(f"`key={name!r}`" for name in backbones)
        raise InputError(f"{origin.source} has no network under {key}. Choose from: {choices}.")
    notes = (*origin.notes, f"Only {key} is scored, as given.")
    chosen = replace(origin, method=f"{origin.method} ({key})", notes=notes, key=key)
    return encoder.with_network(backbones[key], chosen)


def load_weights(method: Method, state: Mapping[str, Tensor], path: Path, given: str | None = None) -> None:
    try:
        method.load_state_dict(state)
    except RuntimeError as error:
        faults = " ".join(str(error).split("\n", 1)[-1].split())
        raise InputError(
            f"The weights in {path} do not fit {given or 'the method that it names'}. {faults[:600]}"
        ) from None


def _provenance(checkpoint: Checkpoint, config: Config, path: Path, backbone_only: bool) -> Provenance:
    name, settings = checkpoint.method, checkpoint.config
    lengths = ", then ".join(map(str, checkpoint.extended_from))
    notes = {
        "CapsIE is a reconstruction, not the published model.": name == "capsie",
        f"A supervised reference for one task: {settings.get('target')}.": name == "supervised",
        f"Only the backbone of {name} is loaded: its code is not run without `method=`.": backbone_only,
        f"Training stopped after {checkpoint.epoch} of {config.epochs} epochs.": checkpoint.epoch < config.epochs,
        f"Training collapsed: {checkpoint.collapse}.": bool(checkpoint.collapse),
        f"Training began under the schedule of {lengths} epoch(s), and was extended.": bool(lengths),
    }
    return Provenance(
        method=name,
        recipe=config.recipe,
        seed=config.seed,
        source=path.name,
        data=locate(checkpoint.dataset, path),
        sha256=file_digest(path),
        notes=tuple(note for note, applies in notes.items() if applies),
        settings={key: value for key, value in settings.items() if key != "seed"},
        device_hours=checkpoint.device_hours,
        images=checkpoint.images,
        given=tuple(checkpoint.given),
    )


def _named_backbone(
    checkpoint: Checkpoint, path: Path, arch: str | None, has_method: bool
) -> tuple[BackboneCode | None, list[str]]:
    """What `arch` names, and notes on how that differs from what was trained."""
    recorded = checkpoint.config.get("backbone")
    if not split_code_name(recorded):
        if arch is not None:
            raise InputError(f"{path} records its backbone, {recorded}. Leave out `arch=`.")
        return None, []
    if not (code := find_backbone(arch)):
        lacks_method = split_code_name(checkpoint.method) and not has_method
        method = (
            f" Add `method={checkpoint.method!r}` in the same way for more than its backbone." if lacks_method else ""
        )
        raise InputError(
            f"The backbone of {path} is made by {recorded}, and a checkpoint never runs code by itself. "
            f"If you trust that file, add `arch={recorded!r}`, with the path to it.{method}"
        )
    is_same = is_same_code(code.digest, checkpoint.backbone_code)
    return code, _code_notes("Its backbone", str(recorded), code.name, is_same)
