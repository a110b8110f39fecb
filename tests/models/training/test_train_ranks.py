"""Two real processes against one."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch import distributed, nn

from iebench.models import losses
from iebench.models.methods import METHODS, Batch, Setup
from iebench.models.networks.backbones import build_backbone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")

FROZEN = """
import torch
from iebench.models.methods import METHODS

class Frozen(METHODS["sie"]):
    def forward(self, batch):
        self.eval()
        return super().forward(batch)
"""


def gradients(name, rows=slice(None), wrap=lambda method: method):
    torch.manual_seed(0)
    kind = METHODS[name]
    options = kind.Options(**kind.Options().scaled_widths(1 / 128), **({"capsules": 3} if "caps" in name else {}))
    method = kind(build_backbone("sie", channels=4, blocks=1), Setup(image_size=8, classes=3), options)
    for weights in method.parameters():
        weights.data += 0.1 * torch.rand_like(weights)  # so that none is zero
    views = method.views
    tensors = torch.randn(8, views, 3, 8, 8), torch.randn(8, views - 1, 4), torch.randn(8, views - 1, 3, 3)
    images, actions, matrices = (tensor[rows].double() for tensor in tensors)
    wrapped = wrap(method.double().eval())  # which freezes batch norm
    wrapped(Batch(images, actions, (torch.arange(8) % 3)[rows], matrices)).loss.backward()
    return {key: weights.grad for key, weights in method.named_parameters() if weights.requires_grad}


def one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    rows = slice(4 * rank, 4 * rank + 4)
    found = {name: gradients(name, rows, nn.parallel.DistributedDataParallel) for name in METHODS}
    torch.save(found, folder / f"{rank}.pt")
    torch.manual_seed(rank)  # as in training, where each rank has a seed of its own
    torch.save([losses.random_directions(torch.zeros(2, 5), 3) for _ in range(2)], folder / f"directions-{rank}.pt")
    distributed.destroy_process_group()


def test_every_methods_gradients_equal_those_of_one_process(tmp_path):
    ranks = torch.multiprocessing.start_processes(one_rank, (tmp_path,), nprocs=2, join=False, start_method="spawn")
    deadline = time.monotonic() + 300
    while not ranks.join(timeout=1):
        if time.monotonic() > deadline:
            for process in ranks.processes:
                process.kill()
    expected = {name: gradients(name) for name in METHODS}
    assert all(found["backbone.conv1.weight"].abs().max() > 1e-7 for found in expected.values())
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-7, atol=1e-11)
    first, second = (torch.stack(torch.load(tmp_path / f"directions-{rank}.pt")) for rank in range(2))
    assert torch.equal(first, second) and not torch.equal(*first)


def test_the_command_on_two_ranks_takes_the_steps_of_one(train, train_command, tmp_path):
    """Adam's first moment is a running mean of the gradients. 18 objects in uneven shards leave no rank waiting."""
    (tmp_path / "frozen.py").write_text(FROZEN)
    method = f"{tmp_path / 'frozen.py'}:Frozen"
    command = train_command(method, "poses", tmp_path / "two", "--devices", "2", "--json", lr=1e-9, epochs=2)
    done = subprocess.run([sys.executable, "-m", "iebench.tools", *command], capture_output=True, timeout=300)
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 1, done.stderr.decode()
    train(method, out=tmp_path / "one", lr=1e-9, epochs=2)
    moments = [torch.load(tmp_path / name / "checkpoint.pt")["training"]["moments"] for name in ("one", "two")]
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)


def test_two_ranks_stop_together_and_resume_exactly(train_command, tmp_path):
    def command(name):
        arguments = train_command("vicreg", "poses", tmp_path / name, "--devices", "2", epochs=30)
        return [sys.executable, "-m", "iebench.tools", *arguments]

    with subprocess.Popen(command("run"), stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "run" / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGTERM)
        assert "Stopped by a signal" in process.communicate(timeout=120)[1]
    for name in ("run", "whole"):
        subprocess.run(command(name), check=True, timeout=300)
    weights = [torch.load(tmp_path / name / "checkpoint.pt")["model"] for name in ("run", "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
