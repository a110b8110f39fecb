"""The task `path-integration`, on aggregators whose right scores are known."""

from dataclasses import replace

import pytest
import torch
from oracles import Oracle, Pooled, build_gradients
from synthetic import build_synthetic

from iebench.benchmark import InputError, evaluate, poses
from iebench.benchmark.protocols import SaccadePolicy
from iebench.benchmark.protocols.settings import QUICK

SHORT = replace(QUICK, lengths=(1, 3), draws=10)


class Adds(Pooled):
    """Sums the saccades, and ignores the patches. Its embedding of no movement is not zero."""

    action, saccades, observations = "saccade", SaccadePolicy(), 3

    def embed_actions(self, actions):
        return 2 * actions + 1

    def aggregate_embedded(self, features, embedded):
        assert not embedded.any() or (embedded != 1).any(), "the embeddings are to be zero, and not the actions"
        return embedded.sum(dim=1)

    def aggregate(self, features, actions):
        return self.aggregate_embedded(features, self.embed_actions(actions))


class FirstPose(Oracle):
    """Keeps the rotation from the first view to the last that it saw, from the images alone."""

    def aggregate(self, features, actions):
        first, last = (poses.quaternion(features[:, at, :10].numpy()) for at in (0, -1))
        return torch.from_numpy(poses.quaternion_between(first, last))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paths") / "data"
    build_synthetic(folder, objects=80, views=4, objects_per_shard=80)
    return folder


def test_saccades_are_integrated_from_the_actions(tmp_path):
    data = build_gradients(tmp_path / "data", saliency=True, images=96)
    results = evaluate(Adds(), data, protocol=SHORT, tasks="path-integration")
    assert min(results[name] for name in ["path_r2@1", "path_r2@3", "path_no_images_r2@3"]) > 0.99
    assert max(results["path_no_actions_r2@1"], results["path_no_actions_r2@3"]) < 0.05
    # Of shuffled fixations u, the last step u4 - u3 explains a quarter of the variance of u4 - u1.
    assert results["path_last_action_r2@1"] > 0.99 and 0.08 < results["path_last_action_r2@3"] < 0.42


def test_rotations_are_integrated_from_the_images(scenes):
    results = evaluate(FirstPose(), scenes, protocol=replace(SHORT, lengths=(3, 8)), tasks="path-integration")
    assert results["path_r2_mean@3"] > 0.85 and results["path_error_deg@3"] < 25
    for variant in ("no_actions", "no_images", "last_action"):
        assert results[f"path_{variant}_r2_mean@3"] < 0.5
    assert "path_r2@8" not in results["metrics"] and any("Paths end at M=3" in note for note in results["notes"])


def test_what_has_no_path_is_refused(scenes):
    with pytest.raises(InputError, match="no `aggregate`"):
        evaluate(Oracle(), scenes, protocol="quick", tasks="path-integration")
    encoder = FirstPose()
    encoder.action = "crop"
    with pytest.raises(InputError, match="form no path"):
        evaluate(encoder, scenes, protocol="quick", tasks="path-integration")
