"""Files that a release stored open in every later one. Add samples for a new format version; never change these."""

import json
from pathlib import Path

import numpy as np
import torch
from synthetic import picture

from iebench.benchmark import load
from iebench.benchmark.latents import LatentSampler
from iebench.models import load_checkpoint

V1 = Path(__file__).parent / "data/released/v1"


def test_a_version_1_dataset_opens_and_its_latents_are_still_drawn(cli):
    assert cli("inspect", V1 / "dataset", "--verify", "--json").json["samples"] == 16
    views = load(V1 / "dataset", split="val")
    assert len(views) == 4
    for item in map(views.__getitem__, range(4)):
        synset, model = views.index.name_of(int(item["object"]))
        latents = LatentSampler().sample(synset, model, 2)[item["view"]]
        np.testing.assert_allclose(item["latents"], latents, atol=1e-6)
        np.testing.assert_array_equal(item["image"].permute(1, 2, 0), picture(int(item["label"]), latents, 20))


def test_a_version_1_checkpoint_gives_the_same_features():
    with torch.no_grad():
        features = load_checkpoint(V1 / "checkpoint.pt")(torch.linspace(-2, 2, 1200).view(1, 3, 20, 20))
    np.testing.assert_allclose(features, np.load(V1 / "features.npy"), atol=1e-5)


def test_version_1_results_are_reported(cli):
    stored = json.loads((V1 / "results.json").read_text())["metrics"]
    assert f"{stored['colour_r2']:.3f}" in cli("report", V1 / "results.json").out
