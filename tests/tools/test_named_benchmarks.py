"""`iebench:shapes` at its full size, from an empty cache; and `iebench:3diebench-t` on a stand-in for ShapeNet."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import torch

from iebench.benchmark import IebenchError, InputError, evaluate, load
from iebench.benchmark.named_benchmarks import BENCHMARKS, CPU_BUDGET, FAST_3DIEBENCH_T, SHAPES
from iebench.benchmark.shards import ShardReader
from iebench.tools import add_saliency, inspect_dataset, make_report, render_dataset, run_study, train
from iebench.tools.leaderboard import shipped_folder
from iebench.tools.leaderboard.statistics import TOLERANCE, largest_difference, statistics_of
from iebench.tools.study import SHIPPED

IDENTITY = {"name": "iebench:shapes", "version": 1}


@pytest.fixture(scope="module")
def first_use(cli, tmp_path_factory):
    """What the first command on a machine prints, and the folder of its results."""
    out = tmp_path_factory.mktemp("first")
    return cli("eval", f"{SHIPPED / 'pixels.py'}:Pixels", "--data", "iebench:shapes", "--out", out), out


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IEBENCH_CACHE", str(tmp_path / "cache"))


def test_this_machine_repeats_a_reference_result(first_use):
    outcome, out = first_use
    found = json.loads((out / "results.json").read_text())
    stored = json.loads((shipped_folder(SHAPES) / "shapes-pretrained/pixels-seed0/results.json").read_text())
    assert found["metrics"].keys() == stored["metrics"].keys() == SHAPES.headline.keys()
    for metric, (low, high) in stored["intervals"].items():
        assert found["metrics"][metric] == pytest.approx(stored["metrics"][metric], abs=(high - low) / 5)
    assert found["data"]["benchmark"] == IDENTITY and found["command"].endswith("Pixels --data iebench:shapes")
    assert "pixels.py:Pixels (yours)" in make_report("iebench:shapes", out)["report"]
    rank, of = re.search(r"top1 +invariance +(\d+) of (\d+)", outcome.out).groups()
    assert int(rank) > 7 and int(of) >= 9  # below every pretrained model


def test_every_reader_takes_the_name_and_the_mark_is_not_inherited(first_use, tmp_path):
    assert inspect_dataset("IEBench:Shapes")["benchmark"] == IDENTITY
    assert load("iebench:shapes", views=2, members=["depth"])[0]["depth"].shape == (2, 128, 128)
    folder = inspect_dataset("iebench:shapes")["dataset"]
    assert render_dataset(**SHAPES.specification, out=folder)["benchmark"] == IDENTITY
    derived = add_saliency("shards", "iebench:shapes", model="spectral", limit=1, workers=1, out=tmp_path / "maps")
    assert derived["benchmark"] is None


def test_an_encoder_without_a_grid_has_the_other_scores(first_use):
    class Colours(torch.nn.Module):
        def forward(self, images):
            return images.mean(dim=(2, 3))

    results = evaluate(Colours(), "iebench:shapes")
    assert list(results.metrics) == list(SHAPES.headline)[:3]
    assert set(results["skipped"]) == {"depth", "normals", "correspondence"}


@pytest.mark.parametrize("method, views", [("sie", 2), ("conv-jepa", 5), ("supervised", 1)])
def test_training_fills_the_budget_by_default(method, views, first_use, tmp_path):
    steps = train(method, data="iebench:shapes", out=tmp_path, dry_run=True)["expected"]["steps"]
    assert 0.98 * CPU_BUDGET.images < steps * 64 * views <= CPU_BUDGET.images


def test_a_study_trains_on_it_and_scores_every_seed_on_the_same_draws(first_use, cli, tmp_path):
    runs = [{"method": "vicreg-trajectory", "epochs": 1}, {"name": "untrained", "method": "sie", "untrained": True}]
    study = {"data": "iebench:shapes", "eval": {"tasks": "retrieval"}, "seeds": [3], "runs": runs}
    assert not run_study(study, out=tmp_path, jobs=0)["failed_runs"]
    report = make_report("iebench:shapes", tmp_path)["report"].partition("within the CPU budget")[2]
    assert "| vicreg-trajectory (yours)" in report and "| untrained (yours)" in report
    run = tmp_path / "runs/vicreg-trajectory-seed3"
    results = json.loads((run / "results.json").read_text())
    assert results["encoder"]["images"] == 7 * 64 * 3 and results["lineage"]["benchmark"] == IDENTITY
    again = cli("eval", run, "--tasks", "retrieval", "--seed", 1, "--out", tmp_path / "again")
    assert "no place on the leaderboard of iebench:shapes: it was evaluated with another seed" in again.out


def test_a_damaged_cache_is_repaired(first_use):
    reader = ShardReader("iebench:shapes")
    (reader.folder / reader.manifest.shards[-1].path).unlink()
    assert inspect_dataset("iebench:shapes")["benchmark"] == IDENTITY
    assert ShardReader("iebench:shapes").manifest.fingerprint == reader.manifest.fingerprint


@pytest.mark.parametrize("change", [{"size": 120}, {"fix": {"camera_distance": 1.251}}, {"image_format": "png"}])
def test_the_statistics_notice_other_pixels(change, tmp_path):
    def statistics(name, **changed):
        render_dataset(**{**SHAPES.specification, "limit": 24, "views": 1, **changed}, workers=1, out=tmp_path / name)
        found = statistics_of(ShardReader(tmp_path / name))
        return {group: {key: own[key] for key in ("red", "edges", "depth_0")} for group, own in found.items()}

    assert largest_difference(statistics("changed", **change), statistics("usual"))[0] > 2 * TOLERANCE


def test_other_pixels_get_no_mark(empty_cache, monkeypatch, cli):
    smaller = replace(SHAPES, specification={**SHAPES.specification, "limit": 24, "views": 1}, objects=24)
    monkeypatch.setitem(BENCHMARKS, SHAPES.name, smaller)
    error = cli("eval", "random:resnet18", "--data", "iebench:shapes", expect=None)
    assert error.code and "does not render the pixels of iebench:shapes, version 1" in error.err
    assert inspect_dataset(SHAPES.note.with_suffix(""))["benchmark"] is None
    with pytest.raises(InputError, match="is not on this machine"):
        load("iebench:shapes")


def test_a_later_engine_is_refused_before_it_renders(empty_cache, monkeypatch, tmp_path):
    monkeypatch.setattr("iebench.render.engines.fast.engine.VERSION", "99")
    with pytest.raises(IebenchError, match="this is version 99"):
        render_dataset(config="iebench:shapes")
    assert not any(tmp_path.rglob("*.tar"))


def test_a_changed_specification_is_an_ordinary_dataset(empty_cache, cli):
    outcome = cli("render", "--config", "iebench:shapes", "--limit", 12, "--views", 1, "--workers", 1, "--json")
    assert outcome.json["recipe"]["size"] == 128 and outcome.json["benchmark"] is None
    assert "will not be those of iebench:shapes" in outcome.err


def test_shapenet_is_rendered_once_and_then_known_by_the_name(empty_cache, monkeypatch, cli, tmp_path):
    name = FAST_3DIEBENCH_T.name
    for number, synset in enumerate(["02691156", "03001627"] * 15):
        triangle = f"v 0 0 0\nv 0.5 0 0\nv 0 0.5 {number / 60}\nf 1 2 3\n"
        (folder := tmp_path / f"models/{synset}/m{number}/models").mkdir(parents=True)
        (folder / "model_normalized.obj").write_text(triangle)
    remedy = cli("eval", "random:resnet18", "--data", name, expect=2).err
    assert f"iebench render --config {name} --shapenet" in remedy
    assert "has 30 models" in cli("render", "--config", name, "--shapenet", "models", expect=2).err

    specification = {**FAST_3DIEBENCH_T.specification, "views": 2}
    monkeypatch.setitem(BENCHMARKS, name, replace(FAST_3DIEBENCH_T, objects=30, specification=specification))
    cli("render", "--config", name, "--shapenet", "models", "--workers", 1)
    cli("eval", "random:resnet18", "--data", name, "--image-size", 32, "--tasks", "top1", "--out", "scores")
    assert "| random:resnet18 |" in cli("report", name, "scores").out
    shutil.move("data/3diebench-t", "moved")
    assert "has moved" in cli("inspect", name, expect=2).err
