"""BYOL's augmentations with EquiMod's 18 parameters, applied to whole batches on any device.

| index | parameters |
|---|---|
| 0-3 | top, left, height and width of the crop, in source pixels |
| 4 | flipped left to right |
| 5 | colour jittered |
| 6-9 | the order of the jitter's operations: 0 brightness, 1 contrast, 2 saturation, 3 hue |
| 10-13 | brightness, contrast, saturation and hue |
| 14 | made grey |
| 15, 16 | blurred, and the blur's sigma |
| 17 | solarised |

Steps apply in that order. The last view of a sequence is its target: seldom blurred, sometimes solarised.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from iebench.benchmark.actions import AUGMENTATION_GROUPS, CHANGES
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.published import STL10_SIDE

__all__ = ["Augmented", "apply_augmentations", "draw_parameters", "sample_augmentations", "standardise"]

PARAMETERS = CHANGES["augmentation"].size
_CROP, _ORDER, _AMOUNTS = AUGMENTATION_GROUPS["crop"], slice(6, 10), AUGMENTATION_GROUPS["jitter"]
_FLIP, _JITTER, _GREY, _BLUR, _SIGMA, _SOLARISE = 4, 5, 14, 15, 16, 17
_CROP_ATTEMPTS = 10

Scaling = Literal["standard", "sequence"]


@dataclass(frozen=True)
class AugmentationPolicy:
    """The augmentations that an encoder was trained on: the blur's size, the parameters' scaling, and the views."""

    blur_kernel: int = 9
    scaling: Scaling = "standard"
    views: int = 2


class Augmented(NamedTuple):
    """A batch of augmented images: V views of each of B images."""

    images: Tensor  # (B, V, 3, S, S) float32 in 0..1
    parameters: Tensor  # (B, V, 18), scaled
    actions: Tensor  # (B, V - 1, 18): each view's parameters subtracted from the next one's


def sample_augmentations(
    images: Tensor,
    views: int = 2,
    size: int | None = None,
    *,
    blur_kernel: int = 9,
    scaling: Scaling = "standard",
    generator: torch.Generator | None = None,
) -> Augmented:
    """Draw `views` - 1 context views and one target view of each image of (B, 3, H, W), uint8 or float in 0..1.

    A single view is a context view. `size` is the views' side, by default the images' width. Random numbers come
    from a generator on the CPU, so one seed gives the same parameters on every device. `scaling` is `standard`, as in
    `standardise`, or `sequence`, which divides each raw parameter by its norm over an image's views.
    """
    choose("scaling", scaling, ("standard", "sequence"))
    if images.ndim != 4 or images.shape[1] < 3 or views < 1:
        raise InputError(f"Expected images (B, 3, H, W) and at least 1 view, not {tuple(images.shape)} and {views}.")
    count, _, height, width = images.shape
    is_target = (torch.arange(views) == max(1, views - 1)).repeat_interleave(count)
    drawn = draw_parameters(is_target, height, width, generator=generator)
    pixels = apply_augmentations(_unit_floats(images[:, :3]).repeat(views, 1, 1, 1), drawn, size, blur_kernel)
    parameters = standardise(drawn, height, width).unflatten(0, (views, count)).transpose(0, 1)
    parameters = (scale_by_sequence(parameters) if scaling == "sequence" else parameters).to(images.device)
    return Augmented(pixels.unflatten(0, (views, count)).transpose(0, 1), parameters, parameters.diff(dim=1))


def draw_parameters(is_target: Tensor, height: int, width: int, *, generator: torch.Generator | None = None) -> Tensor:
    """(N, 18) raw parameters on the CPU, for N views of images of this size; `is_target` (N,) says their kind."""
    count = len(is_target)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, generator=generator)

    drawn = torch.empty(count, PARAMETERS)
    drawn[:, _CROP] = _crops(uniform(_CROP_ATTEMPTS), uniform(_CROP_ATTEMPTS), uniform(2), height, width)
    drawn[:, _FLIP] = uniform() < 0.5
    jitter = uniform(1) < 0.8
    drawn[:, _JITTER] = jitter[:, 0]
    drawn[:, _ORDER] = torch.where(jitter, uniform(4).argsort(dim=1), torch.arange(4))
    reach = torch.tensor([0.4, 0.4, 0.2, 0.1])
    drawn[:, _AMOUNTS] = torch.tensor([1.0, 1.0, 1.0, 0.0]) + jitter * reach * (2 * uniform(4) - 1)
    drawn[:, _GREY] = uniform() < 0.2
    drawn[:, _BLUR] = uniform() < torch.where(is_target, 0.1, 1.0)
    drawn[:, _SIGMA] = drawn[:, _BLUR] * (0.1 + 1.9 * uniform())
    drawn[:, _SOLARISE] = uniform() < torch.where(is_target, 0.2, 0.0)
    return drawn


def _crops(areas: Tensor, aspects: Tensor, places: Tensor, height: int, width: int) -> Tensor:
    """torchvision's RandomResizedCrop: the first of ten attempts that fits, else the largest central crop."""
    area = height * width * (0.2 + 0.8 * areas)
    aspect = torch.exp(math.log(4 / 3) * (2 * aspects - 1))
    sides = torch.stack([(area / aspect).sqrt(), (area * aspect).sqrt()], dim=2).round().clamp_min(1)
    whole = torch.tensor([height, width])
    fits = (sides <= whole).all(dim=2)
    found = fits.any(dim=1, keepdim=True)
    first = sides[torch.arange(len(sides)), fits.byte().argmax(dim=1)]
    side = torch.where(found, first, torch.minimum(whole, (whole.flip(0) * 4 / 3).round()))
    corner = torch.where(found, places * (whole - side + 1), (whole - side) / 2).floor()
    return torch.cat([torch.minimum(corner, whole - side), side], dim=1)


@cache
def _statistics() -> tuple[Tensor, Tensor]:
    is_target = torch.arange(100_000) % 2 == 1
    drawn = draw_parameters(is_target, STL10_SIDE, STL10_SIDE, generator=torch.Generator().manual_seed(0)).numpy()
    # NumPy's sums do not depend on the number of threads.
    return torch.tensor(drawn.mean(0, dtype="float64")).float(), torch.tensor(drawn.std(0, dtype="float64")).float()


def standardise(parameters: Tensor, height: int, width: int) -> Tensor:
    """Zero mean and unit variance over equal numbers of context and target views, whatever the images' size."""
    mean, deviation = (values.to(parameters.device) for values in _statistics())
    scale = torch.ones_like(mean)
    scale[_CROP] = STL10_SIDE / mean.new_tensor([height, width, height, width])
    return (parameters * scale - mean) / deviation


def scale_by_sequence(standardised: Tensor) -> Tensor:
    """From standardised parameters (..., V, 18) to raw ones, each over its norm across the V views."""
    mean, deviation = (values.to(standardised.device) for values in _statistics())
    raw = standardised * deviation + mean
    # A parameter that is zero in every view must stay so, and not become its rounding error over that error's norm.
    return functional.normalize(raw * (raw.abs() > 1e-5 * deviation), dim=-2)


def changes_between(actions: Tensor) -> dict[str, Tensor]:
    """By name, the differences of all parameters (..., 18) and of each group of them."""
    return {"augmentation": actions} | {name: actions[..., columns] for name, columns in AUGMENTATION_GROUPS.items()}


def apply_augmentations(images: Tensor, parameters: Tensor, size: int | None = None, blur_kernel: int = 9) -> Tensor:
    """Apply raw parameters (N, 18) to images (N, 3, H, W). Returns float32 in 0..1, with sides of `size`."""
    if images.ndim != 4 or images.shape[1] != 3 or parameters.shape != (len(images), PARAMETERS):
        raise InputError(
            f"Expected images (N, 3, H, W) and parameters (N, 18), not {tuple(images.shape)} and "
            f"{tuple(parameters.shape)}."
        )
    if blur_kernel < 1 or blur_kernel % 2 != 1:
        raise InputError(f"`blur_kernel=` must be a positive odd number, not {blur_kernel}.")
    # Choosing rows on the CPU keeps a GPU from having to report back.
    choices, values = parameters.cpu(), parameters.to(images.device, torch.float32)
    size = size or images.shape[3]

    def rows(condition: Tensor) -> Tensor:
        return condition.nonzero()[:, 0].to(images.device)

    with torch.autocast(images.device.type, enabled=False):
        top, left, height, width = values[:, _CROP].unbind(dim=1)
        down = _resampling(top, height, images.shape[2], size)
        across = _resampling(left, width, images.shape[3], size)
        across = torch.where(values[:, _FLIP, None, None] > 0, across.flip(1), across)
        pixels = _separable(_unit_floats(images), down, across).clamp_(0, 1)

        for turn in choices[:, _ORDER].unbind(dim=1):
            for number, operation in enumerate((_brightness, _contrast, _saturation, _hue)):
                chosen = rows((choices[:, _JITTER] > 0) & (turn == number))
                amounts = values[:, _AMOUNTS][chosen, number, None, None, None]
                pixels.index_copy_(0, chosen, operation(pixels.index_select(0, chosen), amounts).clamp_(0, 1))

        chosen = rows(choices[:, _GREY] > 0)
        pixels[chosen] = _luma(pixels[chosen])
        chosen = rows(choices[:, _BLUR] > 0)
        blur = _blurring(values[chosen, _SIGMA], size, blur_kernel // 2)
        pixels[chosen] = _separable(pixels[chosen], blur, blur).clamp_(0, 1)
        chosen = rows(choices[:, _SOLARISE] > 0)
        bright = pixels[chosen]
        pixels[chosen] = torch.where(bright >= 127.5 / 255, 1 - bright, bright)
    return pixels


def _unit_floats(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images.float()


def _separable(pixels: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Filter each image's columns by its matrix in `down`, and its rows by that in `across`."""
    return down[:, None] @ (pixels.flatten(1, 2) @ across.mT).unflatten(1, pixels.shape[1:3])


def _resampling(start: Tensor, length: Tensor, source: int, size: int) -> Tensor:
    """(N, size, source): Pillow's antialiased bicubic filter, confined to the crop."""
    start, length = start[:, None, None], length[:, None, None]
    step = length / size
    centres = (torch.arange(size, device=start.device)[:, None] + 0.5) * step
    taps = torch.arange(source, device=start.device) + 0.5 - start
    x = ((taps - centres) / step.clamp_min(1)).abs_().clamp_(max=2)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    weights *= (taps > 0) & (taps < length)
    return weights / weights.sum(dim=2, keepdim=True)


def _blurring(sigmas: Tensor, size: int, radius: int) -> Tensor:
    """(N, size, size): a Gaussian of 2 `radius` + 1 taps, reflected at the borders."""
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    kernels = (-0.5 * (offsets / sigmas[:, None]) ** 2).softmax(dim=1)
    kernels = kernels * (kernels > 1e-10)  # subnormal numbers are slow
    period = max(1, 2 * size - 2)
    taps = (offsets[:, None] + torch.arange(size, device=sigmas.device)) % period
    placed = functional.one_hot(torch.minimum(taps, period - taps), size).float()
    return (kernels @ placed.flatten(1)).unflatten(1, (size, size))


def _luma(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _brightness(pixels: Tensor, factors: Tensor) -> Tensor:
    return pixels * factors


def _contrast(pixels: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(_luma(pixels).mean(dim=(2, 3), keepdim=True), pixels, factors)


def _saturation(pixels: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(_luma(pixels), pixels, factors)


def _hue(pixels: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    high = torch.maximum(torch.maximum(red, green), blue)
    chroma = high - torch.minimum(torch.minimum(red, green), blue)
    sector = torch.where(
        high == red, green - blue, torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    phase = sector / chroma.clamp_min(1e-12) + 6 * turns + pixels.new_tensor([5, 3, 1]).view(3, 1, 1)
    phase -= 6 * (phase / 6).floor_()
    return high - chroma * (2 - (phase - 2).abs_()).clamp_(0, 1)
