"""Where a run trains, as a Lightning Trainer. None of this is stored with its settings."""

import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import InputError, choose
from iebench.models.training.job import Job
from iebench.models.training.steps import fits_in_memory

_PRECISIONS: dict[str, Any] = {"float32": "32-true", "float16": "16-mixed", "bfloat16": "bf16-mixed"}
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Hardware:
    """`devices` counts the processes on each of `nodes`; `workers`, the loading processes of each."""

    device: str = "auto"
    devices: int = 1
    nodes: int = 1
    workers: int | None = None
    compile: bool = False

    @property
    def accelerator(self) -> str:
        found = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": self.devices}
        if choose("device", self.device, ["auto", *found]) == "auto":
            name = next(name for name, count in found.items() if count)
        else:
            name = self.device
        if found[name] < self.devices:
            raise InputError(
                f"This machine has {found[name]} {name} devices, not {self.devices}. "
                "Give fewer --devices, or --device cpu."
            )
        return name

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    def precision(self, job: Job) -> str:
        """float16 pays only on CUDA; elsewhere a recipe that asks for it gets float32."""
        asked = job.config.precision
        return "float32" if asked == "float16" and self.accelerator != "cuda" else asked

    def workers_for(self, job: Job) -> int:
        if self.workers is not None:
            return self.workers
        # On a CPU a worker would only take a core from the network.
        if self.accelerator == "cpu" or fits_in_memory(job):
            return 0
        return min(_MOST_WORKERS, max(1, usable_cores() // self.devices - 1))


class _OneMachineDDP(DDPStrategy):
    """Its ranks meet through a file and talk over loopback, so that no port is open to the network."""

    def __init__(self, folder: Path, **settings: Any) -> None:
        super().__init__(**settings)
        # The ranks that Lightning starts inherit these.
        self.meeting = folder.resolve() / os.environ.setdefault("IEBENCH_MEETING", f".ranks-{uuid.uuid4().hex}")
        if sys.platform in ("linux", "darwin"):
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        store = torch.distributed.FileStore(str(self.meeting), self.world_size)
        backend = self._get_process_group_backend()
        torch.distributed.init_process_group(backend, store=store, rank=self.global_rank, world_size=self.world_size)
        super().setup_distributed()


def build_trainer(job: Job, hardware: Hardware, folder: Path) -> Trainer:
    ranks, batch = hardware.ranks, job.config.batch_size
    if batch % ranks or batch < 2 * ranks:
        raise InputError(f"Give a --batch-size that {ranks} ranks can share equally, with 2 or more each; not {batch}.")
    environment: Any = LightningEnvironment()
    launched = None
    if TorchElasticEnvironment.detect():
        environment, launched = TorchElasticEnvironment(), int(os.environ["WORLD_SIZE"])
    elif SLURMEnvironment.detect() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        environment, launched = SLURMEnvironment(auto_requeue=False), int(os.environ["SLURM_STEP_NUM_TASKS"])
    if launched not in (None, ranks):
        raise InputError(
            f"{launched} processes were launched, but --devices times --nodes is {ranks}. Make them agree."
        )
    if launched is None and hardware.nodes > 1:
        raise InputError("Several --nodes need a launcher: start one process a device with srun or torchrun.")

    strategy: Any = "auto"
    if ranks > 1:
        # Batch-norm statistics are synchronised on CUDA, and each rank's own on a CPU.
        settings: dict[str, Any] = {"broadcast_buffers": False, "gradient_as_bucket_view": True}
        strategy = DDPStrategy(**settings) if launched else _OneMachineDDP(folder, **settings)
    cuda = hardware.accelerator == "cuda"
    return Trainer(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        strategy=strategy,
        plugins=[environment],
        precision=_PRECISIONS[hardware.precision(job)],
        sync_batchnorm=cuda and ranks > 1,
        benchmark=cuda or None,
        max_epochs=1,
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
