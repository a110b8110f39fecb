"""Other projects' networks that no name stands for, as plain values from which a checkpoint builds them again."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from torch import nn

from iebench.benchmark.errors import InputError
from iebench.models.networks.backbones.base import Backbone
from iebench.models.networks.backbones.own import ModuleBackbone
from iebench.models.networks.backbones.staged import StagedResNet, Stem

DESCRIBED = "described"
"""The `backbone` of a run whose `backbone_description` says what it is."""


def describe(network: Any) -> dict[str, Any] | None:
    if isinstance(network, StagedResNet):
        stages: list[Any] = [network.layer1, network.layer2, network.layer3, network.layer4]
        block = stages[0][0]
        groups = block.conv2.groups
        return {
            "kind": "resnet",
            "stem": asdict(network.stem),
            "channels": network.conv1.out_channels,
            "depths": [len(stage) for stage in stages],
            "bottleneck": [groups, block.conv2.in_channels // groups] if hasattr(block, "conv3") else None,
            "outputs": network.width if isinstance(network.last, nn.Conv2d) else None,
        }
    if type(network).__name__ == "VisionTransformer" and hasattr(network, "patch_embed"):
        return {
            "kind": "transformer",
            "size": network.patch_embed.img_size[0],
            "patch": network.patch_embed.patch_size[0],
            "width": network.embed_dim,
            "depth": len(network.blocks),
            "heads": network.blocks[0].attn.num_heads,
        }
    return None


def build_described(description: Mapping[str, Any], image_size: int) -> Backbone:
    fields = dict(description)
    try:
        return _BUILDERS[fields.pop("kind")](image_size, **fields)
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"The backbone_description gives no network for images of {image_size} pixels ({error!r}). "
            "Leave it to `init=`, or try another `image_size=`."
        ) from error


def _resnet(image_size: int, stem: Mapping[str, Any], **shape: Any) -> Backbone:
    return StagedResNet(Stem(**stem), **shape)


def _transformer(image_size: int, size: int, patch: int, width: int, depth: int, heads: int) -> Backbone:
    from timm.models.vision_transformer import VisionTransformer

    shape: dict[str, Any] = {"embed_dim": width, "depth": depth, "num_heads": heads}
    return ModuleBackbone(VisionTransformer(size, patch, num_classes=0, dynamic_img_size=True, **shape), image_size)


_BUILDERS: dict[str, Any] = {"resnet": _resnet, "transformer": _transformer}
