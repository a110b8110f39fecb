"""The functions under the commands, as a script or a notebook calls them."""

import ast
import inspect
import json
import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
import torch

from iebench import tools
from iebench.benchmark import InputError, MissingDependencyError, load
from iebench.benchmark.protocols.tasks import known_tasks
from iebench.benchmark.shards import Manifest
from iebench.models import load_checkpoint, load_encoder
from iebench.models.methods import METHODS
from iebench.tools.cli.app import build_app
from iebench.tools.cli.commands import commands
from iebench.tools.cli.flags import with_flags
from iebench.tools.flag_names import flag_of

pytestmark = pytest.mark.usefixtures("builds_in_this_process")

ROOT = Path(__file__).parents[2]
SOURCE = [path for folder in ["benchmark", "models", "render", "tools"] for path in (ROOT / folder).rglob("*.py")]
SMALL = {"epochs": 1, "batch_size": 8, "settings": {"backbone_channels": 8, "backbone_blocks": 1, "head_scale": 1 / 32}}

# It has no main guard, and forbids forking by default, as macOS and Python 3.14 do.
SCRIPT = f"""
import json, multiprocessing, sys
from iebench.models import Method, Output, losses
from iebench.render import Renderer
from iebench.render.sources import DemoSource
from iebench.tools import add_saliency, evaluate_checkpoint, make_report, render_dataset, train

open("started", "a").write("x")
multiprocessing.set_start_method("spawn")
Renderer(DemoSource(1).load(DemoSource(1).objects()[0]), 16).render({{}})

class Mine(Method):
    def forward(self, batch):
        first, second = self.represent(batch)
        return Output(losses.mse(first, second), first)

drawn = render_dataset(**json.loads(sys.argv[1]), views=3, size=32, ranges={{"rot_z": (0, 1)}}, workers=1, out="drawn")
mapped = add_saliency("shards", "drawn", model="spectral", workers=1, out="mapped", progress=True)
train("equicaps", data="drawn", out="runs/a", workers=1, **{SMALL})
train(Mine, data="mapped", out="runs/b", devices=2, device="cpu", workers=0, **{SMALL})
results = evaluate_checkpoint("runs/a/checkpoint.pt", protocol="quick", tasks="top1,rotation", out="runs/a")
print(json.dumps([drawn, mapped, results.metrics, make_report("runs", out="report.html")]))
"""


@pytest.mark.parametrize("source", ["demo", pytest.param("shapenet", marks=pytest.mark.slow)])
def test_a_plain_script_runs_the_whole_chain_and_gets_what_the_commands_give(
    source, request, cli, tmp_path, monkeypatch
):
    models = str(request.getfixturevalue("shared") / "data/shapenet") if source == "shapenet" else True
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py", json.dumps({source: models, "limit": 30})], capture_output=True, text=True
    )
    assert done.returncode == 0 and Path("started").read_text() == "x", done.stderr
    drawn, mapped, metrics, report = json.loads(done.stdout)  # so nothing else was printed
    assert "Mapping" in done.stderr and "Rendering" not in done.stderr
    assert "rotation_r2" in metrics and "equicaps" in Path(report["files"][0]).read_text()
    assert load_checkpoint("runs/b").provenance.method == "__main__.py:Mine"

    (tmp_path / "commands").mkdir()
    monkeypatch.chdir("commands")
    flags = ["--demo"] if source == "demo" else ["--shapenet", models]
    flags += ["--limit", 30, "--views", 3, "--size", 32, "--range", "rot_z=0:1", "--workers", 1]
    assert cli("render", *flags, "--out", "drawn", "--json").json == drawn
    flags = ["--model", "spectral", "--workers", 1]
    assert cli("saliency", "shards", "drawn", *flags, "--out", "mapped", "--json").json == mapped
    for name in ["drawn", "mapped"]:
        assert Manifest.read(Path(name)) == Manifest.read(tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "python", "command"),
    [
        ({}, "`demo=True`", "--demo"),
        ({"demo": True, "views": 0}, "`views=` cannot be 0", "--views cannot be '0'"),
        ({"demo": True, "ray_address": "head:1"}, "`executor='ray'`", "--executor ray"),
    ],
)
def test_a_remedy_is_spelled_for_its_caller(cli, arguments, python, command):
    with pytest.raises(InputError, match=re.escape(python)):
        tools.render_dataset(**arguments)
    flags = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in arguments.items()]
    error = cli("render", *flags, expect=2).err
    assert command in error and "`" not in error


def test_calls_are_respelled_as_commands_and_other_text_is_left():
    call = "`train('sie', data='my data', settings={'saliency': False}, compile=True)`"
    assert with_flags(call) == "`iebench train sie --data 'my data' --set saliency=false --compile`"
    assert with_flags("`render_dataset(ranges={'rot_z': (-1, 1.5)})`") == "`iebench render --range rot_z=-1:1.5`"
    for text in ["`transform` fails", "a file `x=1`.obj", "`out=)(`", "`tar --sort=name`"]:
        assert with_flags(text) == text


def test_only_the_command_line_spells_a_flag():
    flags = {flag_of(name) for function in commands().values() for name in inspect.signature(function).parameters}
    for path in SOURCE:
        if not {"cli", "card"} & set(path.relative_to(ROOT).parts):  # a dataset's card shows its command
            assert not flags & set(re.findall(r"--[a-z][a-z-]+", path.read_text(encoding="utf-8"))), path


def test_the_help_names_every_method_and_task():
    assert all(name in tools.train.__doc__ for name in METHODS)
    assert all(name in tools.evaluate_checkpoint.__doc__ for name in known_tasks())


def test_the_command_line_starts_without_the_heavy_packages():
    code = "import sys, iebench.tools.cli as c; c.main(['eval', '--help']); print(*sys.modules)"
    heavy = {"torch", "numba", "h5py", "scipy", "iebench.benchmark.builder"}
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "iebench.tools.bench" in loaded and not heavy & loaded


def test_the_list_of_commands_needs_none_of_them(capsys):
    code = "import sys, iebench.tools.cli as c; c.main(['--help']); assert not {'numpy', 'pydantic'} & {*sys.modules}"
    quick = subprocess.check_output([sys.executable, "-c", code], text=True)
    build_app()(["--help"], prog_name="iebench", standalone_mode=False)
    assert quick == capsys.readouterr().out


def test_every_spelling_of_a_location_opens_everywhere(synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(synthetic_dataset.parent))
    (tmp_path / "pool.py").write_text("from torch import nn\ndef build(): return nn.AdaptiveAvgPool2d(1)")
    for place in ["~/dataset", f"file://{synthetic_dataset}", synthetic_dataset / "manifest.json"]:
        assert len(load(place)) == 108 and tools.inspect_dataset(place)["samples"] == 144
        assert tools.train("sie", data=place, out=tmp_path / "run", **SMALL)["method"] == "sie"
        asked = {"data": place, "transfer": place, "protocol": "quick", "tasks": "knn", "out": tmp_path}
        results = tools.evaluate_checkpoint(f"{tmp_path}/pool.py:build", **asked)
        assert results["data"]["images"] == results["details"]["transfer/dataset"]["train"] == 108
        mapped = tools.add_saliency("shards", place, model="spectral", limit=1, workers=1, out=tmp_path / "maps")
        assert mapped["samples"] == 6


def test_a_flipped_byte_in_a_checkpoint_is_refused_on_every_path(synthetic_dataset, tmp_path):
    path = Path(tools.train("sie", data=synthetic_dataset, out=tmp_path, **SMALL)["checkpoint"])
    content = bytearray(path.read_bytes())
    content[content.index(torch.load(path)["model"]["backbone.conv1.weight"].numpy().tobytes()[:64])] ^= 1
    path.write_bytes(content)
    for read in [
        load_checkpoint,
        load_encoder,
        lambda _: tools.train("sie", data=synthetic_dataset, out=tmp_path, **SMALL),
    ]:
        with pytest.raises(InputError, match="damaged"):
            read(path)


def test_an_absent_extra_gives_one_clear_line(synthetic_dataset, tmp_path, monkeypatch, caplog):
    for module in ["pycocotools", "tensorboard"]:
        monkeypatch.setitem(sys.modules, module, None)
    with caplog.at_level("INFO", "iebench"):
        tools.train("sie", data=synthetic_dataset, out=tmp_path, **SMALL)
    assert "tensorboard" not in caplog.text.lower() and (tmp_path / "metrics.csv").exists()
    with pytest.raises(MissingDependencyError) as raised:
        tools.evaluate_checkpoint(tmp_path, tasks="detection", detection=tmp_path, out=tmp_path)
    assert raised.value.extra == "detection"


def test_every_imported_package_is_declared():
    def normal(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    imported = set()
    for node in (node for path in SOURCE for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    declared = {normal(line) for line in requires("iebench") if '"test"' not in line} | {"iebench"}
    providers = packages_distributions()
    for module in imported & providers.keys() - sys.stdlib_module_names:
        assert declared & set(map(normal, providers[module])), module


def test_a_url_in_place_of_a_local_path_is_refused_without_its_secret(cli, tmp_path):
    error = cli("import", "3diebench", "http://me:secret@localhost/x?sig=secret", "--out", tmp_path, expect=2).err
    assert "http://localhost/x is a URL" in error and "secret" not in error
