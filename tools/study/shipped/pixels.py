"""A control that has learned nothing: its features are the pixels of a thumbnail."""

from torch import Tensor, nn
from torch.nn import functional

from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.published import SCENE_STATISTICS


class Pixels(nn.Module):
    """A 16 x 16 thumbnail. A patch's features are its 3 x 3 pixels."""

    preprocessing = Preprocessing(16, *SCENE_STATISTICS)

    def forward(self, images: Tensor) -> Tensor:
        return images.flatten(1)

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        return [functional.unfold(images, 3, padding=1).unflatten(2, images.shape[2:])]
