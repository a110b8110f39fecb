"""The batched augmentations against torchvision's, one image at a time."""

import pytest
import torch
from scipy import stats
from torchvision import transforms
from torchvision.transforms import functional

from iebench.benchmark import InputError
from iebench.benchmark.loaders.augmentations import (
    apply_augmentations,
    draw_parameters,
    sample_augmentations,
    standardise,
)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def one_by_torchvision(image, row, size):
    top, left, height, width = map(int, row[:4])
    image = functional.resized_crop(
        image, top, left, height, width, [size, size], transforms.InterpolationMode.BICUBIC, antialias=True
    ).clamp(0, 1)
    if row[4]:
        image = functional.hflip(image)
    if row[5]:
        for operation in map(int, row[6:10]):
            name = ["brightness", "contrast", "saturation", "hue"][operation]
            image = getattr(functional, f"adjust_{name}")(image, row[10 + operation])
    if row[14]:
        image = functional.rgb_to_grayscale(image, 3)
    if row[15]:
        image = functional.gaussian_blur(image, 9, row[16])
    return functional.solarize(image, 0.5) if row[17] else image


@pytest.mark.parametrize("height, width, size", [(48, 48, 48), (96, 96, 32), (30, 70, 40)])
def test_pixels_match_torchvision(height, width, size):
    images = torch.randint(256, (64, 3, height, width), generator=seeded(), dtype=torch.uint8)
    parameters = draw_parameters(torch.arange(64) % 2 == 1, height, width, generator=seeded(1))
    assert (parameters[:, [4, 5, 14, 15, 17]].sum(dim=0) > 0).all()
    expected = [one_by_torchvision(*pair, size) for pair in zip(images / 255, parameters.tolist(), strict=True)]
    torch.testing.assert_close(apply_augmentations(images, parameters, size), torch.stack(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("height, width", [(96, 96), (20, 90)])
def test_crops_are_distributed_like_torchvisions(height, width):
    torch.manual_seed(0)
    image = torch.empty(3, height, width)
    theirs = [transforms.RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    ours = draw_parameters(torch.zeros(20_000, dtype=torch.bool), height, width, generator=seeded())
    for column, reference in enumerate(zip(*theirs, strict=True)):
        assert stats.ks_2samp(ours[:, column], reference).pvalue > 1e-3
    assert (ours[:, 0] + ours[:, 2] <= height).all() and (ours[:, 1] + ours[:, 3] <= width).all()


@pytest.mark.parametrize("target, blur, solarise", [(False, 1.0, 0.0), (True, 0.1, 0.2)])
def test_rates_ranges_and_values_when_off(target, blur, solarise):
    drawn = draw_parameters(torch.full((20_000,), target), 96, 96, generator=seeded())
    assert drawn[:, [4, 5, 14, 15, 17]].mean(dim=0).tolist() == pytest.approx([0.5, 0.8, 0.2, blur, solarise], abs=0.01)
    on, off = drawn[drawn[:, 5] == 1], drawn[drawn[:, 5] == 0]
    assert (off[:, 6:14] == torch.tensor([0, 1, 2, 3, 1, 1, 1, 0])).all()
    assert len(on[:, 6:10].unique(dim=0)) == 24
    assert on[:, 10:14].amin(dim=0).tolist() == pytest.approx([0.6, 0.6, 0.8, -0.1], abs=1e-3)
    assert on[:, 10:14].amax(dim=0).tolist() == pytest.approx([1.4, 1.4, 1.2, 0.1], abs=1e-3)
    sigmas = drawn[drawn[:, 15] == 1, 16]
    assert [sigmas.min(), sigmas.max()] == pytest.approx([0.1, 2], abs=0.01)
    assert (drawn[drawn[:, 15] == 0, 16] == 0).all()


@pytest.mark.parametrize("side", [96, 256])
def test_standardised_parameters_have_unit_scale(side):
    drawn = draw_parameters(torch.arange(40_000) % 2 == 1, side, side, generator=seeded(5))
    values = standardise(drawn, side, side)
    assert values.mean(dim=0).abs().max() < 0.04
    assert (values.std(dim=0) - 1).abs().max() < 0.04


def test_each_view_is_its_own_image_under_its_own_parameters():
    images = torch.randint(256, (5, 4, 24, 24), generator=seeded(), dtype=torch.uint8)
    drawn = sample_augmentations(images, 3, generator=seeded(2))
    raw = draw_parameters(torch.arange(15) >= 10, 24, 24, generator=seeded(2)).view(3, 5, 18)
    for view in range(3):
        torch.testing.assert_close(drawn.images[:, view], apply_augmentations(images[:, :3], raw[view]))
        torch.testing.assert_close(drawn.parameters[:, view], standardise(raw[view], 24, 24))
    torch.testing.assert_close(drawn.actions[:, 1], drawn.parameters[:, 2] - drawn.parameters[:, 1])
    assert sample_augmentations(images[:1], 1, 8).images.shape == (1, 1, 3, 8, 8)


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match="Expected images"):
        sample_augmentations(torch.zeros(3, 8, 8))
    with pytest.raises(InputError, match="parameters"):
        apply_augmentations(torch.zeros(2, 3, 8, 8), torch.zeros(2, 17))
