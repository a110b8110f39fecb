"""Weights & Biases, offline, in a process that has no network at all."""

import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
SCRIPT = """
import json, os, sys
from iebench.tools.cli import main

command = sys.argv[1:]
assert main([*command, "--epochs=1"]) == 0
assert main([*command, "--epochs=2", "--logger=wandb"]) == main([*command, "--epochs=3", "--logger=wandb"]) == 0
import wandb
assert not wandb.env.error_reporting_enabled()
"""


@pytest.fixture
def isolated(tmp_path):
    if not find_spec("wandb"):
        pytest.skip("needs wandb")
    if not shutil.which("unshare") or subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("cannot cut a process off from the network")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB", "XDG", "NETRC"))}

    def run(*arguments, **environment):
        environment = {**kept, "HOME": str(tmp_path / "home"), **environment}
        command = [*NO_NETWORK, sys.executable, *arguments]
        return subprocess.run(
            command,
            env=environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


def records(path):
    """Of a log that fits its first block: a header, then records in LevelDB's frames."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at = path.read_bytes(), 7
    assert len(content) < 1 << 15
    while at < len(content):
        length = int.from_bytes(content[at + 4 : at + 6], "little")
        yield Record.FromString(content[at + 7 : at + 7 + length])
        at += 7 + length


@pytest.mark.slow
def test_each_epoch_is_logged_once_under_one_id(isolated, train_command, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    command = train_command("vicreg", "poses", tmp_path / "run", "--json", epochs=None)
    done = isolated("-c", SCRIPT, *command, WANDB_MODE="offline")
    assert done.returncode == 0, done.stderr
    logs = sorted((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    assert len(logs) == 2 and logs[0].name == logs[1].name

    logged = [record for log in logs for record in records(log)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in logged
        if record.HasField("history")
    ]
    last_rows = [json.loads(line)["metrics"] for line in done.stdout.splitlines()]
    assert [(row["epoch"], row["loss"]) for row in rows] == [(row["epoch"], row["loss"]) for row in last_rows]
    assert not {"stats", "environment", "output_raw", "files"} & {each.WhichOneof("record_type") for each in logged}
    assert all(each.run.host != socket.gethostname() for each in logged)
    assert len(list((tmp_path / "run/tensorboard").iterdir())) == 3


@pytest.mark.slow
def test_without_a_login_it_says_what_to_do(isolated, train_command, tmp_path):
    done = isolated("-m", "iebench.tools", *train_command("vicreg", "poses", tmp_path / "run", "--logger", "wandb"))
    assert done.returncode == 1 and "WANDB_MODE=offline" in done.stderr and "Traceback" not in done.stderr
