"""The networks that turn an image into its representation."""

from iebench.benchmark.errors import InputError, choose
from iebench.models.networks.backbones.base import Backbone
from iebench.models.networks.backbones.libraries import TimmBackbone, TorchvisionBackbone
from iebench.models.networks.backbones.resnet import VARIANTS, ResNet
from iebench.models.user_code import split_code_name

__all__ = ["Backbone", "ResNet", "build_backbone"]

_LIBRARIES = {"torchvision": TorchvisionBackbone, "timm": TimmBackbone}


def build_backbone(
    name: str, image_size: int = 224, channels: int = 64, blocks: int = 2, zero_residual: bool = True
) -> Backbone:
    """A randomly initialised `sie`, `tv`, `tv-small`, `torchvision:NAME` or `timm:NAME`. Nothing is downloaded."""
    if split_code_name(name):
        raise InputError(f"The backbone {name} is code, which is run only where you name it yourself.")
    library, colon, model = name.partition(":")
    if not colon or library not in _LIBRARIES:
        choose("backbone", name, [*VARIANTS, "torchvision:NAME", "timm:NAME", "FILE.py:build"])
        return ResNet(name, channels, blocks, zero_residual)
    if (channels, blocks) != (64, 2):
        raise InputError(f"Only {', '.join(VARIANTS)} can be made narrower or shallower, not {name}.")
    if not zero_residual:
        raise InputError(f"`zero_residual` applies to {', '.join(VARIANTS)}, not to {name}. Leave it out.")
    try:
        return _LIBRARIES[library](model, image_size)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{name} cannot be built for images of {image_size} pixels: {error}. Try its usual `image_size=`."
        ) from error
