"""Other people's ResNets: torchvision's blocks at any width and depth, behind any of the usual stems."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from iebench.models.networks.backbones.base import Backbone


@dataclass(frozen=True)
class Stem:
    """The layers before a ResNet's first stage. `normalised` puts a BatchNorm on the image itself."""

    kernel: int = 7
    stride: int = 2
    padding: int = 3
    rectified: bool = True
    pooled: bool = True
    normalised: bool = False


class StagedResNet(Backbone):
    """A ResNet of torchvision's blocks.

    `bottleneck` is the first stage's number of groups and their width. `outputs` adds a last 1 x 1 convolution.
    """

    def __init__(
        self, stem: Stem, channels: int, depths: Sequence[int], bottleneck: tuple[int, int] | None, outputs: int | None
    ) -> None:
        from torchvision.models.resnet import BasicBlock, Bottleneck

        super().__init__()
        self.stem = stem
        self.bn0 = nn.BatchNorm2d(3) if stem.normalised else nn.Identity()
        self.conv1 = nn.Conv2d(3, channels, stem.kernel, stem.stride, stem.padding, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        block = Bottleneck if bottleneck else BasicBlock
        grouping = {"groups": bottleneck[0], "base_width": 64 * bottleneck[1] / channels} if bottleneck else {}
        inputs, stages = channels, []
        for stage, depth in enumerate(depths):
            planes, stride = channels << stage, 2 if stage else 1
            width, shortcut = planes * block.expansion, None
            if (inputs, stride) != (width, 1):
                shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))
            first = block(inputs, planes, stride, shortcut, **grouping)
            stages.append(nn.Sequential(first, *(block(width, planes, **grouping) for _ in range(depth - 1))))
            inputs = width
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.last = nn.Conv2d(inputs, outputs, 1) if outputs else nn.Identity()
        self.width = outputs or inputs

    def _stem(self, images: Tensor) -> Tensor:
        x = self.bn1(self.conv1(self.bn0(images)))
        x = x.relu_() if self.stem.rectified else x
        return functional.max_pool2d(x, 3, 2, 1) if self.stem.pooled else x

    def feature_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        last = self.last(self.layer4(self.layer3(self.layer2(self.layer1(self._stem(images))))))
        return last, last.mean(dim=(2, 3))
