"""lightly as an independent implementation of the common losses."""

import os

import pytest
import torch

from iebench.models import losses

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # some releases ask a server for the latest version on import

from lightly import loss as lightly  # noqa: E402


def pair(rows, columns):
    z = torch.randn(2, rows, columns, dtype=torch.float64, generator=torch.Generator().manual_seed(rows))
    return (0.7 * z).requires_grad_()


def assert_same(ours, theirs, z):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(value, z)[0] for value in (ours, theirs)))


@pytest.mark.parametrize("rows, columns", [(2, 5), (8, 40), (40, 8)])
def test_values_and_gradients(rows, columns):
    z = pair(rows, columns)
    for temperature in (0.1, 0.5):
        assert_same(losses.info_nce(*z, temperature), lightly.NTXentLoss(temperature)(*z), z)
    variance, covariance = losses.variance_and_covariance(*z)
    assert_same(10 * losses.mse(*z) + 10 * variance + covariance, lightly.VICRegLoss(10, 10, 1)(*z), z)
    assert_same(-losses.cosine(*z), lightly.NegativeCosineSimilarity()(*z), z)


def test_losses_stay_in_float32_under_mixed_precision():
    z = (300 * pair(16, 32).detach()).half()  # its squares overflow float16
    with torch.autocast("cpu", torch.float16):
        mixed = losses.variance_and_covariance(*z)
    torch.testing.assert_close(mixed, losses.variance_and_covariance(*z.float()))
    assert mixed[1].isfinite()
