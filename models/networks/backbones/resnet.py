"""The three ResNet-18s of the papers, at any width and depth. Keys are named as in torchvision.

`tv` is torchvision's. `tv-small` has a 3 x 3 stem and no max-pool, for 32-pixel inputs. `sie`, used by SIE and
EquiCaps, pads asymmetrically, strides in a block's second convolution and has a shortcut convolution in stage 1.
"""

from torch import Tensor, nn
from torch.nn import functional

from iebench.benchmark.errors import choose
from iebench.models.networks.backbones.base import Backbone

VARIANTS = ("sie", "tv", "tv-small")


class Block(nn.Module):
    """A basic residual block."""

    def __init__(self, inputs: int, outputs: int, stride: int, *, shortcut: bool, stride_late: bool) -> None:
        super().__init__()
        self.pad_far_side = stride_late and stride > 1
        first, second = (1, stride) if stride_late else (stride, 1)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, first, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, second, padding=0 if self.pad_far_side else 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = (
            nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            if shortcut
            else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        if self.pad_far_side:
            y = functional.pad(y, _far_side_padding(y))
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu_()


def _far_side_padding(x: Tensor) -> tuple[int, int, int, int]:
    """One more column and row; an odd side gets one in front as well, to stay in step with the shortcut."""
    return (x.shape[3] % 2, 1, x.shape[2] % 2, 1)


class ResNet(Backbone):
    """A ResNet of the papers.

    `channels` is the first stage's width and `blocks` the depth of each of the four; 64 and 2 give ResNet-18.

    With `zero_residual`, as in the papers, every residual branch starts switched off. That leaves the stem and the
    strided 1 x 1 shortcuts, so the untrained network sees only a few pixels of a small image.
    """

    def __init__(self, variant: str = "tv", channels: int = 64, blocks: int = 2, zero_residual: bool = True) -> None:
        super().__init__()
        self.variant = choose("ResNet variant", variant, VARIANTS)
        self.width = 8 * channels
        kernel, stride, padding = {"sie": (7, 2, 0), "tv": (7, 2, 3), "tv-small": (3, 1, 1)}[variant]
        self.conv1 = nn.Conv2d(3, channels, kernel, stride, padding, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.layer1 = self._stage(channels, channels, 1, blocks)
        self.layer2 = self._stage(channels, 2 * channels, 2, blocks)
        self.layer3 = self._stage(2 * channels, 4 * channels, 2, blocks)
        self.layer4 = self._stage(4 * channels, 8 * channels, 2, blocks)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, Block) and zero_residual:
                nn.init.zeros_(module.bn2.weight)

    def _stage(self, inputs: int, outputs: int, stride: int, blocks: int) -> nn.Sequential:
        sie = self.variant == "sie"
        first = Block(inputs, outputs, stride, shortcut=sie or stride > 1, stride_late=sie)
        return nn.Sequential(
            first, *(Block(outputs, outputs, 1, shortcut=False, stride_late=sie) for _ in range(blocks - 1))
        )

    def _stem(self, images: Tensor) -> Tensor:
        if self.variant == "sie":
            x = self.bn1(self.conv1(functional.pad(images, (2, 3, 2, 3)))).relu_()
            return functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-1e4), 3, 2)
        x = self.bn1(self.conv1(images)).relu_()
        return functional.max_pool2d(x, 3, 2, 1) if self.variant == "tv" else x

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """The outputs of the four stages, finest first."""
        maps = [self._stem(images)]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps.append(stage(maps[-1]))
        return maps[1:]

    def feature_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        last = self.layer4(self.layer3(self.layer2(self.layer1(self._stem(images)))))
        return last, last.mean(dim=(2, 3))
