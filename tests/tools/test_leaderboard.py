"""The shipped leaderboard. Its first test is the check that a pull request's results must pass."""

import csv
import io
import json
import shlex
import shutil
from collections import Counter

import pytest
import yaml

from iebench.benchmark import InputError
from iebench.benchmark.named_benchmarks import BENCHMARKS, SHAPES
from iebench.models.methods import METHODS
from iebench.tools import compare, make_report, run_study
from iebench.tools.leaderboard import shipped_folder
from iebench.tools.leaderboard.board import Leaderboard
from iebench.tools.leaderboard.entries import reference_results
from iebench.tools.study import SHIPPED

FOLDER = shipped_folder(SHAPES)
SIE, RESNET = FOLDER / "shapes-trained/SIE-seed0", FOLDER / "shapes-pretrained/ResNet-18-seed0"
HOSTILE = "</pre></script><img src=x onerror=\"document.title='run'\"> & \u202e$(rm) " + "w" * 120


def entry(folder, source=SIE, name="mine", **changes):
    """A copy of a reference result. `a__b=1` sets its `["a"]["b"]`."""
    shutil.copytree(source, folder)
    results = json.loads((folder / "results.json").read_text()) | {"name": name}
    for key, value in changes.items():
        *path, last = key.split("__")
        holder = results
        for part in path:
            holder = holder[part]
        holder[last] = value
    (folder / "results.json").write_text(json.dumps(results))
    return folder


def rows(*own):
    return list(csv.DictReader(io.StringIO(make_report("iebench:shapes", *own, format="csv")["report"])))


def tables_of(name, *own):
    return {row["table"].partition(": ")[2] for row in rows(*own) if row["name"].startswith(name)}


@pytest.mark.parametrize("benchmark", BENCHMARKS.values(), ids=BENCHMARKS)
def test_every_entry_is_consistent_and_is_only_data(benchmark):
    files = [path for path in shipped_folder(benchmark).rglob("*") if path.is_file()]
    assert {path.name for path in files} <= {"statistics.json", "results.json", "outcomes.csv", "study.yaml"}
    assert not any(path.is_symlink() for path in files)
    if entries := reference_results(benchmark):
        tables = Leaderboard.of(benchmark).tables.values()
        assert sum(len(table.runs) for table in tables) == len(entries)


def test_the_studies_are_shipped_whole_and_are_small():
    studied = Counter()
    for name in ("shapes-trained", "shapes-pretrained"):
        study = yaml.safe_load((SHIPPED / f"{name}.yaml").read_text())
        found = Counter(json.loads(path.read_text())["name"] for path in (FOLDER / name).glob("*/results.json"))
        has_seeds = {run["name"]: run.get("encoder", "random:").startswith("random:") for run in study["runs"]}
        assert found == {name: 3 if seeded else 1 for name, seeded in has_seeds.items()}
        studied += Counter(run.get("method") for run in study["runs"])
    assert set(METHODS) <= set(studied)
    assert sum(path.stat().st_size for path in FOLDER.glob("shapes-*/*/*")) < 5e6


@pytest.mark.parametrize("name", ["shapes-trained", "shapes-pretrained"])
def test_the_studies_pass_a_dry_run_that_renders_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IEBENCH_CACHE", str(tmp_path / "cache"))
    assert all(row["left"] == row["jobs"] for row in run_study(name, dry_run=True)["planned"])
    assert not any(tmp_path.iterdir())


def test_a_score_is_the_mean_of_its_seeds_outcomes():
    seeds = []
    for seed in range(3):
        with open(FOLDER / f"shapes-trained/SIE-seed{seed}/outcomes.csv") as file:
            own = [row for row in csv.DictReader(file) if row["metric"] == "rotation_r2_mean"]
        seeds.append(sum(float(row["total"]) for row in own) / sum(float(row["weight"]) for row in own))
    (row,) = [row for row in rows() if (row["name"], row["metric"]) == ("SIE", "rotation_r2_mean")]
    assert float(row["value"]) == pytest.approx(sum(seeds) / 3, abs=1e-6) and row["seeds"] == "3"


def test_another_processors_bytes_join_by_name_and_version(tmp_path):
    other = {"data__fingerprint": "a" * 64, "test_data__fingerprint": "a" * 64, "lineage__data": "a" * 64}
    first, second = entry(tmp_path / "0", **other), entry(tmp_path / "1", FOLDER / "shapes-trained/SIE-seed1")
    assert {row["seeds"] for row in rows(first, second) if row["name"] == "mine (yours)"} == {"2"}
    assert compare(first, RESNET, metrics="top1")["metrics"]["top1"]["better"] == "b"


@pytest.mark.parametrize(
    "changes",
    [
        {"encoder__images": 1498 * 64 * 3},
        {"cost__gmacs": 0.01},
        {"encoder__settings__fresh": True},
        {"encoder__settings__image_size": 128},
        {"lineage__init": {"source": "timm:resnet18"}},
        {"lineage__known": False},
        {"lineage__benchmark": None},
    ],
)
def test_a_run_outside_the_budget_stands_with_the_pretrained(changes, tmp_path):
    assert tables_of("mine", entry(tmp_path / "within")) == {"methods trained within the CPU budget"}
    assert tables_of("mine", entry(tmp_path / "outside", **changes)) == {"pretrained and other encoders"}


@pytest.mark.parametrize(
    "changes, reason",
    [
        ({f"{part}__benchmark__version": 2 for part in ("data", "test_data")}, "its data is not"),
        ({"data__benchmark": None}, "its data is not"),
        ({"protocol__version": 5}, "its protocol"),
        ({"protocol__train_images": 12000}, "its protocol"),
        ({"protocol__seed": 1}, "another seed"),
        ({"subset": {"label_fraction": 0.1}}, "only some"),
        ({"test_data__seen__by_encoder": 3}, "trained on some of the scored objects"),
    ],
)
def test_what_is_not_the_benchmark_is_named_and_not_ranked(changes, reason, cli, tmp_path, monkeypatch):
    shutil.copytree(RESNET, tmp_path / "shipped/reference")
    monkeypatch.setattr("iebench.tools.leaderboard.entries.shipped_folder", lambda _: tmp_path / "shipped")
    folder = entry(tmp_path / "mine", **changes)
    outcome = cli("report", "iebench:shapes", folder)
    assert reason in outcome.err and reason in outcome.out and "| mine" not in outcome.out
    shutil.move(folder, tmp_path / "shipped")
    assert reason in cli("report", "iebench:shapes", expect=2).err


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"metrics__top1": 99.0}, "does not add up"),
        ({"intervals__top1": [70.0, 70.1]}, "interval of top1"),
        ({"lineage__steps": 1000}, "lineage contradicts"),
        ({"lineage__steps": 0}, "lineage contradicts"),
        ({"encoder__images": None}, "lineage contradicts"),
        ({"lineage__split": "val"}, "lineage contradicts"),
        ({"test_data__scored_sha256": "0"}, "different objects"),
        ({"encoder__given": 7}, "wrong field"),
        ({"lineage__benchmark": "shapes"}, "wrong field"),
        ({"command": ["rm"]}, "wrong field"),
    ],
)
def test_an_inconsistent_entry_is_refused(changes, words, cli, tmp_path):
    error = cli("report", "iebench:shapes", entry(tmp_path / "mine", **changes), expect=2).err
    assert words in error and "results.json" in error


def test_outcomes_must_be_there_for_every_score_and_object(tmp_path):
    table = entry(tmp_path / "mine") / "outcomes.csv"
    text = table.read_text()
    table.write_text("".join(line for line in text.splitlines(keepends=True) if not line.startswith("depth_rmse")))
    with pytest.raises(InputError, match="no rows for depth_rmse"):
        rows(table.parent)
    table.write_text(text.replace("mug/", "cup/"))
    with pytest.raises(InputError, match="different objects"):
        rows(table.parent)
    table.unlink()
    with pytest.raises(InputError, match="is missing"):
        rows(table.parent)


def test_a_wrong_name_or_an_empty_table_says_what_to_do(cli):
    assert "Choose from: iebench:shapes" in cli("report", "iebench:shape", expect=2).err
    assert "no reference results" in cli("report", "iebench:3diebench-t", expect=2).err


def test_the_page_in_a_browser(cli, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    own = entry(tmp_path / "mine", name=HOSTILE, command=f"iebench eval checkpoint.pt --name {shlex.quote(HOSTILE)}")
    for _ in range(2):  # the page is a report, which may be replaced
        cli("report", "iebench:shapes", own, "--out", tmp_path / "index.html")
    requests, complaints = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", complaints.append)
        page.goto((tmp_path / "index.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        table = page.locator("table").nth(1)

        def cells(column):
            return table.locator(f"tbody tr:first-child > :nth-child({column + 1})").all_inner_texts()

        for column in range(1, 7):
            heading = table.locator("thead th").nth(column)
            for best_first in (True, False):
                heading.locator("button").click()
                texts = [text.split()[0] for text in cells(column)]
                scores = [float(text) for text in texts if text != "-"]
                assert scores == sorted(scores, reverse=best_first != ("↓" in heading.inner_text()))
                assert "-" not in texts[: len(scores)] and len(scores) > len(METHODS)
        table.locator("thead button").first.click()
        assert cells(0)[1].startswith("AugSelf")  # after the name that begins with a sign

        row = table.locator("tbody", has=page.locator("bdi", has_text="(yours)"))
        assert row.locator("bdi").inner_text() == f"{HOSTILE} (yours)" and not row.locator("pre").is_visible()
        row.locator("button").click()
        training, scoring = map(shlex.split, row.locator("pre").inner_text().splitlines())
        assert training[:5] == ["iebench", "train", "sie", "--data", "iebench:shapes"]
        assert scoring == [
            "iebench",
            "eval",
            training[training.index("--out") + 1],
            "--name",
            HOSTILE.replace("\u202e", "\\u202e"),
        ]
        for width in (1400, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert row.locator("pre").bounding_box()["width"] <= width
        assert page.title() != "run" and "consistency, not honesty" in page.inner_text("body")
    assert len([url for url in requests if not url.startswith("data:")]) == 1 and not complaints
