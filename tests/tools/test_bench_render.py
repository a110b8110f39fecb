"""`iebench bench render`, and through it the fast engine's fidelity. No test here judges a time."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from iebench.tools.bench.render import ROWS

CYCLES_REFERENCE = Path(__file__).parents[1] / "render" / "cycles_reference"


def bench(cli, *arguments):
    return cli("bench", "render", *arguments, "--json").json["rows"]


def test_the_fast_engine_matches_the_original_generator(cli, shared):
    models, references = shared / "data" / "shapenet", shared / "scene" / "golden"
    found = bench(cli, "--shapenet", models, "--references", references, "--rows", "fidelity")["fidelity"]
    assert (found["views"], found["views_without_a_model"]) == (48, 4)
    assert found["whole_psnr"] > 48.1 and found["object_psnr"] > 37.3 and found["iou"] > 0.99


def test_the_fast_engine_matches_cycles_on_demo_shapes(cli):
    found = bench(cli, "--demo", "--references", CYCLES_REFERENCE, "--rows", "fidelity")["fidelity"]
    assert found["views"] == 6 and found["whole_psnr"] > 46 and found["object_psnr"] > 36 and found["iou"] > 0.99


def test_mirrored_references_score_badly(cli, tmp_path):
    shutil.copy(CYCLES_REFERENCE / "latents.csv", tmp_path)
    for path in CYCLES_REFERENCE.glob("*.png"):
        Image.fromarray(np.asarray(Image.open(path))[:, ::-1]).save(tmp_path / path.name)
    found = bench(cli, "--demo", "--references", tmp_path, "--rows", "fidelity")["fidelity"]
    assert found["object_psnr"] < 25 and found["iou"] < 0.6


@pytest.mark.slow
def test_factors_are_timed_at_about_the_same_share_of_the_frame(cli):
    row = bench(cli, "--demo", "--limit", 6, "--views", 10, "--size", 32, "--rows", "factors")["factors"]
    assert row["varied"]["share_of_the_frame"] == pytest.approx(row["default"]["share_of_the_frame"], rel=0.2)
    assert row["ratio"] == pytest.approx(row["varied"]["cpu_ms_per_view"] / row["default"]["cpu_ms_per_view"])


def test_memory_determinism_and_profile(cli):
    rows = bench(
        cli, "--demo", "--limit", 3, "--views", 2, "--size", 32, "--rows", "memory,determinism", "--rows", "profile"
    )
    assert rows["determinism"] == {"same_files_from_one_worker_and_two": True}
    assert (
        50 < rows["memory"]["peak_mb"] < 1000 and rows["memory"]["tenfold_mb"] < 1.1 * rows["memory"]["few_models_mb"]
    )
    assert {"visibility", "occlusion", "JPEG", "reading meshes"} <= rows["profile"]["cpu_ms_per_view"].keys()


@pytest.mark.slow
def test_the_baseline_is_the_other_checkouts_render(cli, tmp_path):
    for package in ("benchmark", "render", "models", "tools"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "tools" / "__main__.py").write_text("raise SystemExit('the other one ran')")
    arguments = "bench", "render", "--demo", "--limit", 1, "--rows", "baseline", "--baseline"
    assert "The baseline release failed: the other one ran" in cli(*arguments, tmp_path, expect=1).err
    assert "not a checkout" in cli(*arguments, tmp_path / "tools", expect=2).err


@pytest.mark.slow
def test_rows_that_cannot_run_are_listed_with_the_reason(cli, monkeypatch):
    monkeypatch.setenv("IEBENCH_BLENDER", "absent")
    result = cli("bench", "render", "--demo", "--limit", 1, "--views", 1, "--size", 16, "--json").json
    assert {"peer", "fidelity", "cycles"} <= result["not_run"].keys() and "absent" in result["not_run"]["cycles"]
    assert sorted([*result["rows"], *result["not_run"]]) == sorted(ROWS)


def test_the_peer_gets_the_same_models_unpacked(cli, tmp_path):
    peer, seen = tmp_path / "peer.py", tmp_path / "seen"
    peer.write_text(f"import shutil, sys; shutil.copytree(sys.argv[1], {str(seen)!r})")
    row = bench(cli, "--demo", "--limit", 1, "--peer", peer, "--rows", "peer")["peer"]
    (model,) = seen.rglob("model_normalized.obj")
    assert model.read_text().count("\nf ") > 10
    assert row["ratio"] == pytest.approx(row["peer_cpu_ms_per_view"] / row["fast_cpu_ms_per_view"])

    peer.write_text("raise SystemExit('no display')")
    assert (
        "no display" in cli("bench", "render", "--demo", "--limit", 1, "--peer", peer, "--rows", "peer", expect=1).err
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "exactly one of"),
        (["--demo", "--rows", "sped"], "Choose from: fidelity, baseline"),
        (["--demo", "--rows", "peer"], "a script, as --peer"),
        (["--demo", "--peer", "absent.py"], "absent.py is not a file"),
        (["--demo", "--references", "absent"], "has no latents.csv"),
        (["--demo", "--references", CYCLES_REFERENCE, "--size", 64, "--rows", "fidelity"], "must be 64 px"),
    ],
)
def test_wrong_arguments_are_named(cli, arguments, words):
    assert words in cli("bench", "render", *arguments, expect=2).err
