"""Every method learns from rendered shapes: its loss falls and its features do not collapse."""

import csv

import numpy as np
import pytest

from iebench.models.methods import METHODS

QUICK = dict(objects=40, epochs=16, lr=0.01, batch_size=16, image_size=16, backbone_channels=8, head_scale=1 / 16)
LONGER = dict(objects=120, epochs=25, batch_size=32, image_size=32, backbone_channels=8, head_scale=1 / 16)


@pytest.fixture(scope="module", params=[QUICK, pytest.param(LONGER, marks=pytest.mark.slow)], ids=["quick", "longer"])
def shapes(request, cli, tmp_path_factory):
    settings, folder = dict(request.param), tmp_path_factory.mktemp("shapes") / "data"
    objects = settings.pop("objects")
    cli("render", "--demo", "--limit", objects, "--views", 4, "--size", 32, "--workers", 1, "--out", folder)
    return folder, settings


@pytest.mark.parametrize("method", METHODS)
def test_the_loss_falls_and_the_features_do_not_collapse(train, tmp_path, shapes, method):
    train(method, shapes[0], **shapes[1])
    with open(tmp_path / "run" / "metrics.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    loss, spread, rank = (
        np.array([float(row[key]) for row in rows]) for key in ("loss", "feature_spread", "feature_rank")
    )
    assert loss[-5:].max() < loss[:3].mean()
    assert spread[-1] > 0.1 and rank[-1] > 2
