"""`load_encoder`: a file, `timm:NAME`, `random:NAME` or `my_file.py:build`."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from iebench.benchmark.errors import IebenchError, InputError, choose
from iebench.benchmark.io.files import file_digest
from iebench.benchmark.protocols.encoder import Provenance
from iebench.models.checkpoints.encoder import encoder_of
from iebench.models.checkpoints.foreign import foreign_encoder
from iebench.models.checkpoints.format import CHECKPOINT, Checkpoint
from iebench.models.checkpoints.inputs import NORMALISATIONS, declare, normalisation_named, with_input
from iebench.models.checkpoints.resnets import SMALL_STEMS
from iebench.models.checkpoints.state import SUPPORTED, read_any
from iebench.models.checkpoints.untrained import untrained_encoder
from iebench.models.networks.backbones import build_backbone
from iebench.models.networks.backbones.resnet import VARIANTS
from iebench.models.user_code import load_attribute


def load_encoder(
    source: str | os.PathLike[str],
    *,
    seed: int = 0,
    image_size: int | None = None,
    normalise: str | None = None,
    channel_order: str | None = None,
    frame: str | None = None,
    key: str | None = None,
    stem: str | None = None,
) -> nn.Module:
    """Open whatever can be scored as an encoder. No code that a file of weights names is run.

    Args:
        source: A checkpoint or its folder, a safetensors file, `timm:NAME`, `random:resnet18` or `my_file.py:build`.
        seed: Initialises random networks.
        image_size: The side in pixels at which it sees images, in place of its own.
        normalise: `3diebench`, `stl10`, `imagenet`, `cifar10`, `cifar100`, `none`, or means and deviations as
            `R,G,B/R,G,B`. A file that does not show its own needs this to be scored.
        channel_order: `rgb` or `bgr`, in place of its own.
        frame: `object` or `base`, the translation frame of released 4 x 4 EquiCaps weights, which need it.
        key: The prefix of the network to take from a file that holds several, such as `student.backbone`.
        stem: `padded-1`, `padded-2` or `pooled`: what a ResNet's 3 x 3 stem is, which its weights do not show.

    Returns:
        A module from normalised images (B, 3, H, W) to features (B, D), on the CPU and in evaluation mode. Its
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
    ]:
        if name is not None:
            choose(what, name, known)
    if normalise is not None:
        normalisation_named(normalise)
    path = Path(source)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if path.exists() and path.suffix.lower() != ".py":
            encoder = _from_file(path / CHECKPOINT if path.is_dir() else path, key, stem, frame)
        else:
            _refuse_choices(source, key, stem)
            encoder = _from_name(os.fspath(source), seed, image_size)
    given = {"image_size": image_size, "normalise": normalise, "channel_order": channel_order, "frame": frame}
    return with_input(encoder, {name: value for name, value in given.items() if value is not None}).eval()


def _refuse_choices(source: object, key: str | None, stem: str | None) -> None:
    if key is not None or stem is not None:
        raise InputError(f"`key=` and `stem=` are for other projects' files of weights. Leave them out for {source}.")


def _from_name(source: str, seed: int, size: int | None) -> nn.Module:
    scheme, _, name = source.partition(":")
    if source.lower().endswith(".py"):
        raise InputError(f"Name the function in {source} that returns the network, as in {source}:build.")
    if code := re.fullmatch(r"(.+\.py):(\w+)", source, re.IGNORECASE):
        return _from_code(Path(code[1]), code[2])
    if scheme == "timm":
        return _from_timm(name, size)
    if scheme == "random":
        return _random(name, seed, size)
    raise InputError(f"There is no checkpoint file at {source}. {SUPPORTED}")


def _from_file(path: Path, key: str | None, stem: str | None, frame: str | None) -> nn.Module:
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}. Give the file itself.")
    content = read_any(path)
    if not (isinstance(content, dict) and Checkpoint.recognises(content)):
        return foreign_encoder(content, path, key, stem, frame)
    _refuse_choices(path, key, stem)
    return encoder_of(content, path)


def _from_code(path: Path, name: str) -> nn.Module:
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
        return encoder
    source = f"{path.name}:{name}"
    return declare(encoder, Provenance(source, source=source, sha256=file_digest(path)), None)


def _from_timm(name: str, size: int | None) -> nn.Module:
    import timm

    if ":" not in name and not (timm.is_model(name) and timm.list_pretrained(name if "." in name else f"{name}.*")):
        raise InputError(f"timm has no pretrained model {name!r}. timm.list_pretrained() names those that it has.")
    try:
        fixed = size and ":" not in name and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        sizing: dict[str, Any] = {"img_size": size} if fixed else {}
        encoder = timm.create_model(name, pretrained=True, num_classes=0, **sizing)
    except Exception as error:  # the hub's client has many kinds
        cause = f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
        raise IebenchError(
            f"timm could not load the weights of {name} ({cause}). Check the name and the network."
        ) from error
    source = f"timm:local-dir:{Path(name).name}" if name.startswith("local-dir:") else f"timm:{name}"
    return declare(encoder, Provenance(source, source=source), None)


def _random(name: str, seed: int, size: int | None) -> nn.Module:
    """`resnet18` is torchvision's as it comes. Pre-training's `tv` starts with every residual branch switched off."""
    if name.lower().endswith(".json"):
        return untrained_encoder(Path(name), seed)
    backbone = name if name in VARIANTS or ":" in name else f"torchvision:{name}"
    source = f"random:{name}"
    provenance = Provenance(source, seed=seed, source=source, settings={"backbone": backbone})
    return declare(build_backbone(backbone, size or 224), provenance, NORMALISATIONS["imagenet"])
