"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from iebench.tools.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def workplace(cli, tmp_path_factory):
    """Small stand-ins for the datasets and the checkpoint that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    cli("render", "--demo", "--limit", 48, "--views", 4, "--size", 32, "--workers", 1, "--out", folder / "data/demo")
    (folder / "data/3diebench-t").symlink_to("demo")
    small = ["--epochs", 1, "--batch-size", 16, "--set", "backbone_channels=8", "--set", "head_scale=0.1"]
    cli("train", "sie", "--data", folder / "data/demo", "--out", folder / "runs/sie", *small)
    return folder


@each_page([page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), {"__name__": "example"})


@each_page([page for page in PAGES if blocks(page, "sh")])
def test_commands_and_their_flags_exist(page):
    root = typer.main.get_command(build_app())
    for block in blocks(page, "sh"):
        for line in re.findall(r"(?:^|\s)iebench ([^\n;|]+)", block.replace("\\\n", " ")):
            words, command = shlex.split(line, comments=True), root
            while words and hasattr(command, "commands") and not words[0].startswith("-"):
                command = command.commands[words.pop(0)]
            flags = {flag for option in command.params for flag in [*option.opts, *option.secondary_opts]}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags | {"--help"}, line


@each_page(PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_has_an_example_in_its_help(cli):
    commands = typer.main.get_command(build_app()).commands
    for words in [*([name] for name in commands), *(["bench", name] for name in commands["bench"].commands)]:
        assert f"iebench {' '.join(words)}" in " ".join(cli(*words, "--help").out.split()).partition("Example")[2]
