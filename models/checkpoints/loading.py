"""`load_encoder`: a file, `hf:NAME`, `timm:NAME`, `random:NAME` or `my_file.py:build`."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torch import nn

from iebench.benchmark.devices import seeded
from iebench.benchmark.encoders.encoder import Encoder, Provenance
from iebench.benchmark.encoders.layers import HookedLayers, Layered
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.errors import IebenchError, InputError, choose
from iebench.benchmark.io.file_kinds import refuse_other_kind
from iebench.benchmark.io.files import file_digest
from iebench.models.checkpoints.foreign.hub import ADAPTER
from iebench.models.checkpoints.foreign.huggingface import CONFIG, hub_encoder
from iebench.models.checkpoints.foreign.resnets import SMALL_STEMS
from iebench.models.checkpoints.foreign.timm_models import Architecture, pretrained
from iebench.models.checkpoints.foreign.weights_file import foreign_encoder
from iebench.models.checkpoints.format import CHECKPOINT, Checkpoint
from iebench.models.checkpoints.method_network import MethodNetwork
from iebench.models.checkpoints.preprocessing import (
    NORMALISATIONS,
    apply_input,
    apply_patch_size,
    normalisation_named,
    trained_on_published_files,
)
from iebench.models.checkpoints.state_dicts import SUPPORTED, read_any
from iebench.models.checkpoints.trained import encoder_of, with_key
from iebench.models.config import Config, parse
from iebench.models.methods import Method
from iebench.models.networks.backbones import build_backbone
from iebench.models.networks.backbones.readout import USUAL_SIDE, Readout
from iebench.models.networks.backbones.resnet import VARIANTS
from iebench.models.recipes import preprocessing_for
from iebench.models.user_code import load_attribute, named_function

_RECORDED = {"backbone", "backbone_channels", "backbone_blocks", "zero_residual", "mode", "saliency", "inhibition"}
_PURPOSES = {
    "key": "files that hold several networks",
    "stem": "other projects' ResNets, read without `arch=`",
    "arch": "files of weights",
    "method": "checkpoints of `train()`",
}


def load_encoder(
    source: str | os.PathLike[str],
    *,
    seed: int = 0,
    image_size: int | None = None,
    patch_size: int | None = None,
    normalise: str | None = None,
    channel_order: str | None = None,
    frame: str | None = None,
    key: str | None = None,
    stem: str | None = None,
    arch: str | None = None,
    layer: int | None = None,
    pool: str | None = None,
    method: str | type[Method] | None = None,
) -> Encoder:
    """Open whatever can be scored as an encoder. No code that a file of weights names is run.

    Args:
        source: A checkpoint or its folder, a safetensors file, `hf:NAME` or a folder in that format, `timm:NAME`,
            `random:resnet18` or `my_file.py:build`.
        seed: Initialises random networks.
        image_size: The side in pixels at which it sees images, in place of its own.
        patch_size: For an encoder of saccades, the side of a patch in pixels, in place of a third of the image.
        normalise: `3diebench`, `stl10`, `imagenet`, `cifar10`, `cifar100`, `none`, or means and standard deviations as
            `R,G,B/R,G,B`. A file that does not show its own needs this to be scored.
        channel_order: `rgb` or `bgr`, in place of its own.
        frame: `object` or `base`, the translation frame of released 4 x 4 EquiCaps weights, which need it.
        key: The prefix of the network to take from a file that holds several, such as `student.backbone`.
        stem: `padded-1`, `padded-2` or `pooled`: what a ResNet's 3 x 3 stem is, which its weights do not show.
        arch: The network whose weights the file holds: `timm:NAME`, or the `FILE.py:build` that a checkpoint of
            `train` had as its backbone, which runs that file.
        layer: Take the features from this block or stage, counted from 1, or from the end if it is negative.
        pool: `cls` for the class token, or `mean` for the mean over patches or positions, in place of its own way.
        method: The `Method` subclass that a checkpoint was trained with, or `FILE.py:Class`, which runs that file.
            Without it, a method of your own gives only its backbone.

    Returns:
        An `Encoder` from normalised images (B, 3, H, W) to features (B, D), on the CPU and in evaluation mode. Its
        `preprocessing` says what input it expects, and its `provenance` where it comes from. If its input is
        not known, it still runs, but normalising for it or scoring it raises an error that says what to give.

    Example:
        >>> encoder = load_encoder("random:resnet18")
        >>> images = torch.zeros(2, 3, 64, 64, dtype=torch.uint8)
        >>> tuple(encoder(encoder.preprocessing.normalise(images)).shape)
        (2, 512)
    """
    for what, name, known in [
        ("channel order", channel_order, ["rgb", "bgr"]),
        ("frame", frame, ["object", "base"]),
        ("stem", stem, SMALL_STEMS),
        ("pooling", pool, ["cls", "mean"]),
    ]:
        if name is not None:
            choose(what, name, known)
    if normalise is not None:
        normalisation_named(normalise)
    if layer is not None and (not isinstance(layer, int) or isinstance(layer, bool)):
        raise InputError(f"`layer=` takes a whole number, not {layer!r}.")
    path, text, inner = Path(source), os.fspath(source), layer is not None or pool is not None
    choices = _Choices(key, stem, arch, method)
    with seeded(seed):
        in_hub_format = any((path / name).is_file() for name in (CONFIG, ADAPTER)) and not (path / CHECKPOINT).exists()
        if in_hub_format or (text.startswith("hf:") and not path.exists()):
            choices.allow(source, "key")
            encoder = hub_encoder(text if in_hub_format else text.removeprefix("hf:"), key, image_size, not inner)
        elif path.exists() and path.suffix.lower() != ".py":
            encoder = _from_file(path / CHECKPOINT if path.is_dir() else path, choices, frame, image_size)
        else:
            encoder = _from_name(text, choices, seed, image_size)
        given = {"image_size": image_size, "normalise": normalise, "channel_order": channel_order, "frame": frame}
        own = encoder.preprocessing
        apply_input(encoder.eval(), {name: value for name, value in given.items() if value is not None})
        if patch_size is not None:
            apply_patch_size(encoder, patch_size)
        if encoder.lineage.steps is None and trained_on_published_files(own, encoder.preprocessing):
            encoder.lineage = Lineage.released()
        return _with_readout(encoder, layer, pool).eval() if inner else encoder


class _Choices(NamedTuple):
    """The arguments that only some sources take."""

    key: str | None
    stem: str | None
    arch: str | None
    method: str | type[Method] | None

    def allow(self, source: object, *names: str) -> None:
        for name, value in self._asdict().items():
            if value is not None and name not in names:
                raise InputError(f"`{name}=` is for {_PURPOSES[name]}. Leave it out for {source}.")


def _from_name(source: str, choices: _Choices, seed: int, size: int | None) -> Encoder:
    scheme, _, name = source.partition(":")
    code = named_function(source)
    if not code and scheme not in ("timm", "random"):
        raise InputError(f"There is no checkpoint file at {source}. {SUPPORTED}")
    choices.allow(source)
    if code:
        return _from_code(Path(code[0]), code[1])
    return pretrained(name, size) if scheme == "timm" else _random(name, seed, size)


def _from_file(path: Path, choices: _Choices, frame: str | None, size: int | None) -> Encoder:
    if not path.is_file():
        refuse_other_kind(path.parent, "a run's folder", "Give a run's checkpoint.pt, or another file of weights.")
        raise InputError(f"There is no checkpoint file at {path}. Give the file itself.")
    content = read_any(path)
    if Checkpoint.recognises(content):
        choices.allow(path, "key", "method", "arch")
        return with_key(encoder_of(content, path, choices.method, choices.arch), choices.key)
    choices.allow(path, "key", "stem" if choices.arch is None else "arch")
    arch = None if choices.arch is None else Architecture(choices.arch, size)
    return foreign_encoder(content, path, choices.key, choices.stem, frame, arch)


def _from_code(path: Path, name: str) -> Encoder:
    found = load_attribute(path, name)
    try:
        encoder = found if isinstance(found, nn.Module) else found()
    except IebenchError:
        raise
    except Exception as error:
        raise InputError(f"{name}() in {path} failed: {type(error).__name__}: {error}") from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"{name}() in {path} returned a {type(encoder).__name__}. Return a torch.nn.Module.")
    if isinstance(getattr(encoder, "provenance", None), Provenance):
        return Encoder.wrap(encoder)
    source = f"{path.name}:{name}"
    return Encoder(encoder, provenance=Provenance(source, source=source, sha256=file_digest(path)))


def _random(name: str, seed: int, size: int | None) -> Encoder:
    """`resnet18` is torchvision's as it comes. Pre-training's `tv` starts with every residual branch switched off."""
    if name.lower().endswith(".json"):
        return _untrained_run(Path(name), seed)
    backbone = name if name in VARIANTS or ":" in name else f"torchvision:{name}"
    source = f"random:{name}"
    provenance = Provenance(source, seed=seed, source=source, settings={"backbone": backbone})
    encoder = Encoder(build_backbone(backbone, size or 224), NORMALISATIONS["imagenet"], provenance)
    encoder.lineage = Lineage.untrained()
    return encoder


def _untrained_run(path: Path, seed: int) -> Encoder:
    """`random:SETTINGS.json`: a run's backbone before training, with the run's input.

    Its residual branches are on, or it would be blind to most pixels.
    """
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError):
        settings = None
    if not isinstance(settings, dict) or not {"backbone", "image_size", "mode"} <= settings.keys():
        raise InputError(f"{path} does not hold the settings of a run. Give a resolved-config.json of `train()`.")
    config = parse(Config, {**settings, "zero_residual": str(settings["backbone"]) not in VARIANTS})
    data = settings.get("data")
    has_latents = config.mode == "poses" or (isinstance(data, dict) and data.get("has_latents") is True)
    source = f"random:{config.backbone}"
    provenance = Provenance(source, seed=seed, source=source, settings=config.model_dump(include=_RECORDED))
    encoder = Encoder(config.build_backbone(), preprocessing_for(has_latents, config), provenance)
    encoder.lineage = Lineage.untrained()
    if config.mode == "saccades":
        encoder.saccades = config.saccades
    return encoder


def _with_readout(encoder: Encoder, layer: int | None, pool: str | None) -> Encoder:
    """The features of another layer or pooling. The networks on top of the backbone cannot take them."""
    origin, network = encoder.provenance, encoder.network
    title = str(origin.source or origin.method)
    if isinstance(network, MethodNetwork):
        network = network.method.backbone
    source = network if isinstance(network, Layered) else HookedLayers(network, title)
    readout = Readout(source, layer, pool, encoder.preprocessing.size or USUAL_SIDE, title)
    chosen = readout.pool if layer is None else f"layer {readout.layer}, {readout.pool}"
    notes = [*origin.notes, f"Its features are {readout.description}, as given."]
    if encoder.offers("transform") or encoder.offers("aggregate") or encoder.parts:
        notes.append("Only the backbone is scored: the networks on top of it take its own features.")
    origin = replace(origin, method=f"{origin.method} ({chosen})", notes=tuple(notes))
    return encoder.with_network(readout, replace(origin, layer=readout.layer, pool=readout.pool))
