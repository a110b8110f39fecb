"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import ast
import doctest
import inspect
import json
import re
import runpy
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from packaging.requirements import Requirement

from iebench.models.methods import METHODS
from iebench.tools.cli.app import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
GENERATOR = runpy.run_path(str(ROOT / "docs/make_reference.py"))
PUBLIC = {name: value for _, name, value in GENERATOR["public_names"]() if callable(value)}
ERRORS = {name for name, value in PUBLIC.items() if inspect.isclass(value) and issubclass(value, Exception)}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """What follows each `iebench` in the page's shell blocks, as words."""
    for block in blocks(page, "sh"):
        for line in re.findall(r"(?:^|\s)iebench ([^\n;|]+)", block.replace("\\\n", " ")):
            yield shlex.split(line, comments=True)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def workplace(cli, tmp_path_factory):
    """Small stand-ins for the datasets, the checkpoint and the mesh that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    cli("render", "--demo", "--limit", 48, "--views", 4, "--size", 32, "--workers", 1, "--out", folder / "data/demo")
    (folder / "data/3diebench-t").symlink_to("demo")
    small = ["--epochs", 1, "--batch-size", 16, "--set", "backbone_channels=8", "--set", "head_scale=0.1"]
    cli("train", "sie", "--data", folder / "data/demo", "--out", folder / "runs/sie", *small)
    cli(
        "eval",
        folder / "runs/sie/checkpoint.pt",
        "--protocol",
        "quick",
        "--tasks",
        "top1",
        "--out",
        folder / "runs/sie/eval",
    )
    (folder / "chair.obj").write_text("v 0 0 0\nv 3 0 0\nv 0 2 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n")
    return folder


@each_page([page for page in PAGES if blocks(page, "python") and page != TUTORIAL])
def test_python_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {"__name__": "example"})


def test_python_examples_need_only_the_base_install():
    base = {each.name for each in map(Requirement, metadata.requires("iebench")) if not each.marker}
    code = "\n".join(block for page in PAGES for block in blocks(page, "python"))
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", code, re.MULTILINE))
    assert "torch" in imported
    assert imported - sys.stdlib_module_names - base == {"iebench"}


def test_the_table_of_methods_lists_them_all():
    table = (ROOT / "docs/methods.md").read_text(encoding="utf-8").partition("## Actions")[0]
    assert set(re.findall(r"^\| `(.*?)`", table, re.MULTILINE)) == set(METHODS)


def test_the_tutorial_gives_the_same_shards_in_python_and_in_commands(cli, tmp_path, monkeypatch):
    in_python, in_commands = folders = tmp_path / "python", tmp_path / "commands"
    for folder in folders:
        folder.mkdir()
    shorter = tmp_path / TUTORIAL.name
    text = re.sub(r"\b(views[= ])400\b", r"\g<1>4", TUTORIAL.read_text(encoding="utf-8"))
    shorter.write_text(re.sub(r"\b(epochs[= ])\d+", r"\g<1>2", text), encoding="utf-8")
    (in_python / "tutorial.py").write_text("\n".join(blocks(shorter, "python")), encoding="utf-8")
    script = subprocess.run([sys.executable, "tutorial.py"], cwd=in_python, capture_output=True, text=True, timeout=600)
    assert script.returncode == 0, script.stderr
    monkeypatch.chdir(in_commands)
    for words in commands(shorter):
        cli(*words)

    def shards(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.glob("data/*/*/*.tar")}

    def settings(folder):
        return json.loads((folder / "runs/sie/resolved-config.json").read_text())

    assert {path.parts[1] for path in shards(in_python)} == {"shapes", "shapes-saliency"}
    assert shards(in_python) == shards(in_commands)
    assert settings(in_python) == settings(in_commands)
    for folder in folders:
        report = (folder / "report.html").read_text(encoding="utf-8")
        assert all(words in report for words in [">sie<", ">vicreg<", "constant predictor", "not comparable"])


@pytest.mark.slow
def test_the_tutorial_ends_on_the_result_that_it_promises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(TUTORIAL, "python")), {"__name__": "example"})
    sie, vicreg = (json.loads(Path("runs", name, "results.json").read_text())["metrics"] for name in ["sie", "vicreg"])
    assert sie["rotation_r2_mean"] > vicreg["rotation_r2_mean"] + 0.15


def test_the_worked_study_runs_in_small(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    every, smaller = list(commands(ROOT / "docs/studies.md")), {"--limit": 48, "--size": 16, "--epochs": 1}
    for words in every[[words[-1] for words in every].index("data/clear") :]:
        cli(*(smaller.get(before, word) for before, word in zip(["", *words], words, strict=False)))
    assert all(name in Path("study.md").read_text(encoding="utf-8") for name in ["trained clear", "trained occluded"])
    assert Path("study-against-occlusion.png").stat().st_size > 10_000


def test_the_reference_is_current():
    stored = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert stored == GENERATOR["reference"](), "Run `python docs/make_reference.py`."


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - ERRORS))
def test_public_docstrings_have_examples_that_run(name, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    # Only what the reference tells its readers to import, and none of the module's own names.
    examples = doctest.DocTestFinder().find(PUBLIC[name], name, globs={"np": np, "torch": torch, **PUBLIC})
    assert any(each.examples for each in examples)
    assert not sum(doctest.DocTestRunner(verbose=False).run(each).failed for each in examples)


def test_troubleshooting_quotes_real_messages():
    trees = [
        ast.parse(path.read_bytes())
        for folder in ["benchmark", "models", "render", "tools"]
        for path in (ROOT / folder).rglob("*.py")
    ]
    strings = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    quotes = [quote for cell in re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE) for quote in cell.split("`")[1::2]]
    assert quotes
    assert [words for quote in quotes for words in quote.split("…") if words.strip() not in strings] == []


@each_page([page for page in PAGES if blocks(page, "sh")])
def test_commands_and_their_flags_exist(page):
    root = typer.main.get_command(build_app())
    for words in commands(page):
        line, command = shlex.join(words), root
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        flags = {flag for option in command.params for flag in [*option.opts, *option.secondary_opts]}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags | {"--help"}, line


@each_page([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_has_an_example_in_its_help(cli):
    known = typer.main.get_command(build_app()).commands
    for words in [*([name] for name in known), *(["bench", name] for name in known["bench"].commands)]:
        assert f"iebench {' '.join(words)}" in " ".join(cli(*words, "--help").out.split()).partition("Example")[2]
