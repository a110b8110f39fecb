import csv
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from private_slurm import private_slurm
from spying import TINY

from iebench.benchmark.errors import InputError
from iebench.benchmark.protocols.results.schema import Results
from iebench.benchmark.published import SCENE_STATISTICS
from iebench.models import load_encoder
from iebench.tools import evaluate_checkpoint, render_dataset, run_study, train
from iebench.tools.study import SHIPPED
from iebench.tools.study.selection import select

pytestmark = pytest.mark.usefixtures("builds_in_this_process")

STUDY = """
data: {demo: true, limit: 72, views: 2, size: 16}
train: {epochs: 1, batch_size: 8, settings: {backbone_channels: 4, backbone_blocks: 1, head_scale: 0.02}}
eval: {protocol: quick, tasks: [top1, colour]}
seeds: [0, 1]
select: colour_r2_mean
runs:
  - {name: "<b>VICReg</b>/../x", method: vicreg, recipe: small, settings: {lr: 0.001}}
  - {name: SIE, method: sie, sweep: {equivariance_weight: [1, 1e2]}}
  - {name: untrained, method: sie, untrained: true}
"""
CRASHING = """
import os
from iebench.models.methods import METHODS

class Raising(METHODS["vicreg"]):
    def forward(self, batch):
        raise RuntimeError("my own fault")

class Dying(METHODS["vicreg"]):
    def forward(self, batch):
        os._exit(9)
"""


def rows_of(out):
    return list(csv.DictReader((out / "scores.csv").read_text().splitlines()))


def stamps(out):
    return {path: path.stat().st_mtime_ns for name in ["checkpoint.pt", "results.json"] for path in out.rglob(name)}


@pytest.fixture(scope="module")
def finished(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "mine.yaml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    return folder / "out", cli("study", folder / "mine.yaml", "--out", folder / "out", "--jobs", 0, "--json").json


def test_the_rows_have_the_files_names_and_order_and_are_scored_on_val(finished):
    out, summary = finished
    top1 = [row for row in rows_of(out) if row["metric"] == "top1"]
    assert [(row["name"], row["seeds"]) for row in top1] == [
        (name, "2") for name in ["<b>VICReg</b>/../x", "SIE", "untrained"]
    ]
    results = [json.loads(path.read_text()) for path in out.glob("runs/*/results.json")]
    assert len(results) == 6 and {each["test_data"]["split"] for each in results} == {"val"}
    page = (out / "report.html").read_text()
    assert "<b>" not in page and "SIE: tuning scores against equivariance_weight" in page


def test_a_sweep_is_chosen_on_objects_that_training_held_out(finished, tmp_path):
    out, summary = finished
    entry, study = json.loads((out / "selection.json").read_text())["SIE"], yaml.safe_load(STUDY)
    assert [each["settings"] for each in entry["candidates"]] == [{"equivariance_weight": each} for each in (1, 100)]
    worse, better = sorted(entry["candidates"], key=lambda each: each["score"])
    assert worse["score"] < better["score"] and entry["chosen"] == better["settings"]
    study["train"]["settings"] |= {"equivariance_weight": 100}
    train("sie", data=out / "data", out=tmp_path, tuning=True, seed=1, **study["train"])
    by_hand = evaluate_checkpoint(tmp_path, data=out / "data", out=tmp_path, tuning=True, seed=1, **study["eval"])
    assert entry["candidates"][1]["seeds"][1] == pytest.approx(by_hand["colour_r2_mean"])
    for path in out.glob("runs/SIE*/resolved-config.json"):
        final = json.loads(path.read_text())
        assert final["equi_weight"] == entry["chosen"]["equivariance_weight"] and "tuning" not in final


def test_the_lowest_error_is_chosen_among_the_candidates_that_finished():
    def candidate(lr, *errors):
        results = [Results(metrics={"rotation_error_deg": error}) for error in errors]
        return SimpleNamespace(choice={"lr": lr}, results=lambda: results)

    entry = select(None, [candidate(1, 10, 50), candidate(2, 20, 20), candidate(3)], "rotation_error_deg")
    assert entry["chosen"] == {"lr": 2} and [each["score"] for each in entry["candidates"]] == [30, 20, None]


def test_the_resolved_file_runs_again_and_does_no_work_twice(cli, finished):
    out, _ = finished
    before, rows = stamps(out), rows_of(out)
    assert "SIE: chose equivariance_weight=" in cli("study", out / "study.yaml", "--out", out).out
    assert len(before) == 18 and stamps(out) == before and rows_of(out) == rows
    assert [each["left"] for each in run_study(out / "study.yaml", out=out, dry_run=True)["planned"]] == [0, 0, 0]


def test_the_recorded_command_repeats_the_scores(cli, finished, tmp_path, monkeypatch):
    out, summary = finished
    first = json.loads((folder := next(out.glob("runs/*vicreg*seed1"))).joinpath("results.json").read_text())
    assert str(out) not in json.dumps(first) and first["torch_version"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(out / "data")
    (tmp_path / "checkpoint.pt").symlink_to(folder / "checkpoint.pt")
    assert cli(*shlex.split(first["command"])[1:], "--json").json["metrics"] == pytest.approx(first["metrics"])


def test_a_dry_run_counts_the_steps_and_writes_nothing(finished, tmp_path):
    planned = run_study(yaml.safe_load(STUDY), out=tmp_path / "out", dry_run=True)["planned"]
    steps = [json.loads(path.read_text())["lineage"]["steps"] for path in finished[0].glob("*/*/results.json")]
    assert [each["jobs"] for each in planned] == [2, 6, 2] and sum(each["steps"] for each in planned) == sum(steps)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "seed: A study has only the keys"),
        ("[0, 1]", "[0, 0]", "seeds: 0 is given twice"),
        ("limit: 72", "limits: 96", "data: .*limits"),
        ("{demo: true, limit: 72, views: 2, size: 16}", "absent", "runs.0., data: .*absent"),
        ("epochs: 1", "epoch: 1", "train: .*epoch"),
        ("epochs: 1", "tuning: true", "train: The study sets tuning"),
        ("quick", "fast", "eval: .*fast"),
        ("top1, colour", "top2", r"runs.0.*top2"),
        ("colour_r2_mean", "accuracy", "select: Unknown metric"),
        ("select: colour_r2_mean", "", "select: A sweep needs"),
        ("top1, colour", "top1", "select: No task of SIE gives colour_r2_mean"),
        ("method: vicreg", "method: vicrag", "runs.0.*vicrag"),
        ("lr: 0.001", "lr: fast", "runs.0.*Bad value 'fast' for lr"),
        ("recipe: small", "action: rotate", "runs.0.*rotate"),
        ("[1, 1e2]", "[1, -1]", "runs.1..sweep.equivariance_weight: Bad value"),
        ("[1, 1e2]", "1", "runs.1..sweep.equivariance_weight"),
        ("name: untrained", "name: SIE", "runs: sie is given twice"),
        ("method: sie, untrained: true", "encoder: absent.pt", "runs.2.*no file absent.pt"),
        ("untrained: true", "encoder: absent.pt", "runs.2.: Give either"),
    ],
)
def test_a_mistake_is_named_by_its_key_before_any_work(old, new, message, tmp_path):
    (tmp_path / "s.yaml").write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=f"s.yaml, {message}"):
        run_study(tmp_path / "s.yaml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def crashing_study(folder, data, *methods):
    study = yaml.safe_load(STUDY) | {"data": str(data), "seeds": [0]}
    (folder / "mine.py").write_text(CRASHING)
    runs = [{"name": name.lower(), "method": f"mine.py:{name}"} for name in methods]
    (folder / "s.json").write_text(json.dumps(study | {"runs": [*runs, {"method": "vicreg"}]}))
    return folder / "s.json"


def test_a_failed_run_does_not_stop_the_others(cli, finished, tmp_path):
    study = crashing_study(tmp_path, finished[0] / "data", "Raising")
    done = cli("study", study, "--out", tmp_path / "out", "--jobs", 0, expect=1)
    assert "runs/raising-seed0 failed: RuntimeError: my own fault" in done.err and "mine.py" in done.err
    assert {row["name"] for row in rows_of(tmp_path / "out")} == {"vicreg"}


def test_runs_go_side_by_side_and_outlive_a_crash(finished, tmp_path):
    summary = run_study(crashing_study(tmp_path, finished[0] / "data", "Dying"), out=tmp_path / "out", jobs=2)
    assert list(summary["failed_runs"]) == ["runs/dying-seed0"] and len(summary["results"]) == 1


@pytest.mark.slow
def test_runs_are_tasks_of_a_slurm_array(finished, tmp_path):
    study = crashing_study(tmp_path, finished[0] / "data", "Raising")
    with private_slurm():
        summary = run_study(study, out=tmp_path / "out", executor="slurm", workers=1, slurm={"gpus": 0, "mem": 0})
    assert "my own fault" in summary["failed_runs"]["runs/raising-seed0"] and len(summary["results"]) == 1


def test_a_users_own_study_yaml_is_not_replaced(tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    with pytest.raises(InputError, match="your own file"):
        run_study(tmp_path / "study.yaml", out=tmp_path)
    assert (tmp_path / "study.yaml").read_text() == STUDY


@pytest.mark.parametrize("name", [path.stem for path in sorted(SHIPPED.glob("*eq*.yaml"))])
def test_the_papers_studies_pass_a_dry_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planned = run_study(name, dry_run=True)["planned"]
    assert len(planned) == len(yaml.safe_load((SHIPPED / f"{name}.yaml").read_text())["runs"])
    with pytest.raises(InputError, match="data: "):
        run_study(name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "3diebench", "seed": 3, "ranges": {"scale": (0.5, 1)}, "fix": {"floor_hue": 0.2}, "masks": True},
        {"rotations": "uniform", "outputs": "depth,normals", "image_format": "png", "as_published": True},
        {"sweep": "camera_azimuth", "shapes": "chairs"},
        {"objects_per_scene": "1:2", "move": "one", "trajectory": True, "speed": 2, "scenes": 3},
        {"objects_per_scene": 2, "ranges": {"scale": (0.4, 0.5)}},
        {"trajectory": True, "ranges": {"occlusion": (0.1, 0.5)}},
    ],
)
def test_a_manifest_makes_its_dataset_again(cli, options, tmp_path, caplog):
    render_dataset(demo=True, limit=6, views=2, size=16, out=tmp_path / "first", **options)
    cli("render", "--config", tmp_path / "first/manifest.json", "--out", tmp_path / "again")
    assert (tmp_path / "again/manifest.json").read_bytes() == (tmp_path / "first/manifest.json").read_bytes()
    assert "iebench render --config manifest.json --out" in (tmp_path / "first/README.md").read_text()
    assert "will not be" not in caplog.text


def test_results_make_their_dataset_again_and_flags_win(cli, finished, tmp_path):
    out, summary = finished
    cli("render", "--config", summary["results"][0], "--out", tmp_path / "again")
    assert (tmp_path / "again/manifest.json").read_bytes() == (out / "data/manifest.json").read_bytes()
    (tmp_path / "spec.yaml").write_text("{demo: true, limit: 1, views: 1, size: 16, fix: {scale: 2, floor_hue: 0}}")
    cli("render", "--config", tmp_path / "spec.yaml", "--size", 256, "--range", "scale=1:2", "--out", tmp_path / "big")
    stored = json.loads((tmp_path / "big/manifest.json").read_text())["recipe"]
    assert (stored["size"], stored["ranges"]["scale"], stored["ranges"]["floor_hue"]) == (256, [1, 2], [0, 0])


def test_a_manifest_needs_its_meshes_and_names_no_file(cli, tmp_path):
    (meshes := tmp_path / "meshes").mkdir()
    (meshes / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 3\n")
    render_dataset(meshes=meshes, up="z", views=1, size=16, out=tmp_path / "first")
    manifest = tmp_path / "first/manifest.json"
    assert "Give --meshes" in cli("render", "--config", manifest, expect=2).err
    cli("render", "--config", manifest, "--meshes", meshes, "--out", tmp_path / "again")
    assert (tmp_path / "again/manifest.json").read_bytes() == manifest.read_bytes()
    manifest.write_text(manifest.read_text().replace('"command"', f'"out": "{tmp_path / "elsewhere"}", "command"'))
    assert "has out" in cli("render", "--config", manifest, "--meshes", meshes, expect=2).err


def test_an_untrained_control_is_normalised_as_the_run_is(synthetic_dataset, tmp_path):
    small = {"action": "augmentation", "batch_size": 4, "epochs": 1, "settings": TINY}
    runs = [{"name": "trained", "method": "vicreg"}, {"name": "untrained", "method": "vicreg", "untrained": True}]
    study = {"data": synthetic_dataset, "train": small, "eval": {"protocol": "quick", "tasks": "top1"}, "runs": runs}
    files = run_study(study, out=tmp_path, jobs=0)["results"]
    trained, untrained = (json.loads(Path(file).read_text())["encoder"]["preprocessing"] for file in files)
    from_settings = load_encoder(f"random:{tmp_path / 'runs/trained-seed0/resolved-config.json'}").preprocessing
    assert trained == untrained and trained["mean"] == list(from_settings.mean) == list(SCENE_STATISTICS[0])
