"""What every backbone offers."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from iebench.benchmark.errors import InputError


class Backbone(nn.Module):
    """A network from images (B, 3, H, W) to the representation (B, `width`)."""

    width: int

    def forward(self, images: Tensor) -> Tensor:
        return self.feature_map(images)[1]

    def feature_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The last map (B, C, h, w) before pooling, and the representation."""
        raise NotImplementedError

    def pieces(self) -> list[tuple[nn.Module, str]]:
        """What training may compute twice to save memory, as modules and their methods: the blocks, and any `_stem`."""
        stem: list[tuple[nn.Module, str]] = [(self, "_stem")] if hasattr(type(self), "_stem") else []
        return [*stem, *((block, "forward") for block in _blocks(self))]

    def map_shape(self, image_size: int) -> torch.Size:
        """(C, h, w) of `feature_map` for square images of this side."""
        training = self.training
        try:
            with torch.no_grad():
                return self.eval().feature_map(torch.zeros(1, 3, image_size, image_size))[0].shape[1:]
        except NotImplementedError:
            raise InputError("This backbone has no convolutional feature map. Choose one such as a ResNet.") from None
        finally:
            self.train(training)


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    """The innermost members of sequences that have several layers with weights."""
    for child in network.children():
        inner = list(_blocks(child))
        yield from inner
        if not inner and isinstance(network, nn.Sequential | nn.ModuleList) and not isinstance(child, nn.ModuleList):
            weighted = [layer for layer in child.modules() if list(layer.parameters(recurse=False))]
            if len(weighted) > 1:
                yield child
