"""Interruptions, faults, and the folder of a run."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from iebench.benchmark.io.locks import exclusive
from iebench.models.methods import METHODS


def assert_same_run(first, second):
    stored = [torch.load(folder / "checkpoint.pt", weights_only=True) for folder in (first, second)]
    torch.testing.assert_close(stored[0]["model"], stored[1]["model"], atol=0, rtol=0)
    logs = []
    for folder in (first, second):
        with open(folder / "metrics.csv", newline="") as file:
            logs.append([{**row, "images_per_second": None} for row in csv.DictReader(file)])
    assert len(logs[0]) == len(logs[1]) == stored[0]["config"]["epochs"]
    for ours, theirs in zip(*logs, strict=True):
        for name in ours.keys() - {"images_per_second"}:
            assert float(ours[name] or 0) == pytest.approx(float(theirs[name] or 0), rel=1e-5)


def after_steps(monkeypatch, method, count, action):
    """Call `action(method)` when the method has taken `count` steps."""
    original, steps = METHODS[method].after_step, []

    def after_step(self, progress):
        original(self, progress)
        steps.append(progress)
        if len(steps) == count:
            action(self)

    monkeypatch.setattr(METHODS[method], "after_step", after_step)


@pytest.mark.parametrize(
    "method, mode, number",
    [
        ("equicaps", "poses", signal.SIGTERM),
        ("byol", "augmentations", signal.SIGINT),
        ("seq-jepa", "saccades", signal.SIGTERM),
    ],
)
def test_a_signal_within_an_epoch_saves_and_resumes_exactly(train, tmp_path, monkeypatch, method, mode, number):
    train(method, mode, out=tmp_path / "whole", epochs=4)
    handler = signal.getsignal(number)
    after_steps(monkeypatch, method, 5, lambda _: signal.raise_signal(number))
    assert "Run it again" in train(method, mode, epochs=4, expect=1).err
    assert signal.getsignal(number) == handler
    assert train(method, mode, epochs=4).json["resumed_from_step"] == 5
    assert_same_run(tmp_path / "whole", tmp_path / "run")


@pytest.mark.parametrize(
    "number, flags",
    [(signal.SIGKILL, []), pytest.param(signal.SIGTERM, ["--workers", "1"], marks=pytest.mark.slow)],
)
def test_a_killed_process_resumes_exactly(train, train_command, tmp_path, number, flags):
    command = [sys.executable, "-m", "iebench.tools", *train_command("seq-jepa", "poses", tmp_path / "run", epochs=25)]
    with subprocess.Popen([*command, *flags], start_new_session=True, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "run" / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(0.05)
        os.killpg(process.pid, number)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    threads = torch.get_num_threads()
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))  # sums are repeatable for one number of threads
    try:
        assert 0 < train("seq-jepa", epochs=25).json["resumed_from_step"] < 50
        train("seq-jepa", out=tmp_path / "whole", epochs=25)
    finally:
        torch.set_num_threads(threads)
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_workers_change_nothing_and_seeds_do(train, tmp_path):
    train("sie", epochs=2)
    train("sie", "poses", "--workers", "2", out=tmp_path / "workers", epochs=2)
    assert_same_run(tmp_path / "run", tmp_path / "workers")
    train("sie", out=tmp_path / "seed", epochs=2, seed=1)
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "run", tmp_path / "seed")


@pytest.mark.parametrize("steps", [3, 6])
def test_numbers_that_are_not_finite_keep_the_last_good_checkpoint(train, tmp_path, monkeypatch, steps):
    after_steps(monkeypatch, "vicreg", steps, lambda method: method.projector[0].weight.data.fill_(torch.nan))
    error = train("vicreg", epochs=3, expect=1).err
    assert "not finite" in error and "last good checkpoint is kept" in error
    stored = torch.load(tmp_path / "run" / "checkpoint.pt", weights_only=True)
    assert 2 <= stored["step"] < steps
    assert all(weights.isfinite().all() for weights in stored["model"].values())


def test_a_finished_run_is_left_alone_but_can_be_extended(train, tmp_path):
    first = train("simclr", epochs=2).json
    path = tmp_path / "run" / "checkpoint.pt"
    before = path.read_bytes()
    assert train("simclr", epochs=2).json["metrics"] == first["metrics"]
    assert "temperature was 0.1, not 0.2" in train("simclr", epochs=2, temperature=0.2, expect=2).err
    assert "epochs was 2, not 1" in train("simclr", epochs=1, expect=2).err
    assert "holds a run of simclr" in train("vicreg", epochs=2, expect=2).err
    assert "another dataset" in train("simclr", "unmoved", epochs=2, expect=2).err
    with exclusive(tmp_path / "run" / ".train.lock"):
        assert "Another iebench train" in train("simclr", epochs=3, expect=1).err
    assert path.read_bytes() == before

    assert train("simclr", epochs=3).json["resumed_from_step"] == 4
    train("simclr", out=tmp_path / "whole", epochs=3)
    assert_same_run(tmp_path / "whole", tmp_path / "run")

    path.write_bytes(before[:5000])
    assert "cut short" in train("simclr", epochs=3, expect=2).err
    assert path.read_bytes() == before[:5000]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_damaged_shard_is_named(train, datasets, tmp_path, workers):
    shard = shutil.copytree(datasets["poses"], tmp_path / "data") / "train" / "000001.tar"
    shard.write_bytes(shard.read_bytes().replace(b"IDAT", b"IDAX"))
    error = train("simclr", tmp_path / "data", "--workers", workers, expect=1).err
    assert "000001.tar is damaged" in error and "Traceback" not in error


def test_a_run_from_before_the_newer_settings_goes_on_with_its_recipe(train, tmp_path):
    train("byol", "augmentations", paper_additions="false")
    path = tmp_path / "run" / "checkpoint.pt"
    stored = torch.load(path)
    for key in ("paper_additions", "image_set", "scaling"):
        del stored["config"][key]
    torch.save(stored, path)
    for epochs in (2, 3):
        summary = train("byol", "augmentations", epochs=epochs).json
        assert summary["resumed_from_step"] > 0 and summary["config"]["optimiser"] == "adamw"
