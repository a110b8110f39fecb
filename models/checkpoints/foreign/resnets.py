"""Building the ResNet that a state dict's names and shapes describe."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from iebench.benchmark.errors import InputError
from iebench.models.checkpoints.state_dicts import LoadedBackbone, State, load_strictly, under, without_heads
from iebench.models.networks.backbones import ResNet
from iebench.models.networks.backbones.staged import StagedResNet, Stem

SMALL_STEMS = {
    "padded-1": Stem(3, 1, 1, pooled=False),
    "padded-2": Stem(3, 1, 2, pooled=False),
    "pooled": Stem(3, 1, 1),
}
"""What a 3 x 3 stem may be. The weights of all three look alike."""

# nn.Sequential(*resnet.children()) numbers the parts.
RESNET_KEY = re.compile(r"(|.*\.)(?:layer[1-4]|[2-7])\.\d+\.conv\d\.weight")
_BLOCK = re.compile(r"layer([1-4])\.(\d{1,2})\.")
_UNEVEN_DEPTHS = ((3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3), (3, 24, 36, 3))


def build_resnet(state: State, prefix: str, path: Path, stem: str | None) -> LoadedBackbone:
    """The ResNet under `prefix`. `stem` is what a 3 x 3 stem is, where that is known."""
    weights, between = _named(under(state, prefix))
    weights, heads = without_heads(weights)
    lightly = any(".shortcut." in key for key in weights)
    weights = _collated({key.replace(".shortcut.", ".downsample."): value for key, value in weights.items()})
    channels, _, kernel, _ = _shape(weights, "conv1.weight", (64, 3, 7, 7))
    shape = SMALL_STEMS[stem or "padded-1"] if kernel == 3 else Stem()
    # A Sequential shows which modules it has between the stem's BatchNorm and the first stage.
    shape = replace(shape, rectified=between > 0, pooled=shape.pooled and between > 1, normalised="bn0.bias" in weights)
    with torch.device("meta"):
        network, description = _build(weights, channels, shape)
    load_strictly(network, weights, f"{path} looks like {description}, but does not fit.", prefix)
    if kernel == 3 and not (stem or lightly):
        raise InputError(
            f"The weights of {path} do not show the padding or the max-pooling of its 3 x 3 stem. Give "
            "`stem='padded-1'` (the usual one) or `stem='padded-2'` if it has no max-pooling, or else `stem='pooled'`."
        )
    usual = shape == Stem() and getattr(network, "variant", "tv") == "tv"
    return LoadedBackbone(network, description, [prefix + head for head in heads], [], usual)


def _named(weights: State) -> tuple[State, int]:
    """With torchvision's names for numbered parts, and the number of modules that have no weights in the stem."""
    stages = [int(key[0]) for key in weights if re.match(r"[2-7]\.\d+\.conv", key)]
    if not stages:
        return weights, 2
    first, conv = min(stages), int(weights.get("1.weight", torch.empty(0)).ndim == 4)
    names = {conv - 1: "bn0", conv: "conv1", conv + 1: "bn1"} | {first + n: f"layer{n + 1}" for n in range(4)}
    if weights.get(f"{first + 4}.weight", torch.empty(0)).shape[2:] == (1, 1):
        names[first + 4] = "last"
    spelled = {str(number): name for number, name in names.items()}
    parts = (key.partition(".") for key in weights)
    renamed = {spelled.get(head, head) + dot + rest: weights[head + dot + rest] for head, dot, rest in parts}
    return renamed, first - conv - 2


def _collated(weights: State) -> State:
    """lightly's SplitBatchNorm keeps statistics for each split, and evaluates with their mean."""
    collated = dict(weights)
    for key, value in weights.items():
        layer, _, name = key.rpartition(".")
        width = weights.get(f"{layer}.bias", torch.empty(0)).numel()
        if name in ("running_mean", "running_var") and 0 < width < value.numel() and value.numel() % width == 0:
            collated[key] = value.float().reshape(-1, width).mean(dim=0)
    return collated


def _build(weights: State, channels: int, stem: Stem) -> tuple[nn.Module, str]:
    depths = [1] * 4
    for found in filter(None, map(_BLOCK.match, weights)):
        depths[int(found[1]) - 1] = max(depths[int(found[1]) - 1], int(found[2]) + 1)
    bottleneck = any(".conv3." in key for key in weights)
    # The smallest known network that holds every block found, so that an absent block is reported as missing.
    known = [*_UNEVEN_DEPTHS, (max(depths),) * 4]
    layers = min((each for each in known if all(map(int.__ge__, each, depths))), key=sum)
    name = f"ResNet-{2 + sum(layers) * (3 if bottleneck else 2)}"
    description = f"a {name} for small images" if stem.kernel == 3 else f"a {name}"
    outputs = len(weights["last.weight"]) if "last.weight" in weights else None
    if not bottleneck and len(set(layers)) == 1 and not outputs:
        if stem == Stem() and any(key.startswith("layer1.0.downsample.") for key in weights):
            return ResNet("sie", channels, layers[0]), f"SIE's {name}"
        if variant := {Stem(): "tv", SMALL_STEMS["padded-1"]: "tv-small"}.get(stem):
            return ResNet(variant, channels, layers[0]), description
    width, per_group = _shape(weights, "layer1.0.conv2.weight", (64, 64, 3, 3))[:2]
    grouping = (max(width // per_group, 1), per_group) if bottleneck else None
    return StagedResNet(stem, channels, layers, grouping, outputs), description


def _shape(weights: State, key: str, usual: tuple[int, ...]) -> tuple[int, ...]:
    """A convolution's shape, or the usual one if it has none that makes sense; loading then names the fault."""
    shape = tuple(weights[key].shape) if key in weights else ()
    return shape if len(shape) == 4 and 0 < min(shape) <= max(shape) <= 512 else usual
