"""Batches as Ray tasks, one core each."""

import logging
import os
import socket
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from iebench.benchmark.builder.cluster import run_on_node
from iebench.benchmark.builder.local import Batch
from iebench.benchmark.builder.steps import Job
from iebench.benchmark.cores import usable_cores
from iebench.benchmark.errors import IebenchError, InputError, MissingDependencyError

_RETRIES_AFTER_A_LOST_NODE = 10


class RayCluster:
    def __init__(self, address: str | None, workers: int | None, gpus: int) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if address is None:
            # Makes a private cluster listen on loopback; Ray reads it on import.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        try:
            import ray
        except ImportError:
            raise MissingDependencyError(
                '--executor ray needs Ray. In the project\'s folder: pip install ".[ray]"'
            ) from None
        self._ray, self._gpus = ray, gpus
        self._running: list[Any] = []
        settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address is None:
            # Samples travel through the dataset's folder, so the object store can be small.
            settings.update(num_cpus=workers or usable_cores(), include_dashboard=False, object_store_memory=100 << 20)
        else:
            _check_reachable(address)
        try:
            ray.init(address or "local", **settings)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise IebenchError(f"Ray did not start at {address or 'this machine'}: {error}") from None

    def slots(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("GPU" if self._gpus else "CPU", 1)))

    def submit(self, job: Job, batches: Sequence[Batch]) -> None:
        options: dict[str, Any] = {"num_cpus": 1, "num_gpus": self._gpus, "max_retries": _RETRIES_AFTER_A_LOST_NODE}
        remote, shared_job = self._ray.remote(**options)(run_on_node), self._ray.put(job)
        self._running = [remote.remote(shared_job, [batch], 1) for batch in batches]

    def is_running(self) -> bool:
        ended, self._running = self._ray.wait(self._running, num_returns=len(self._running), timeout=0.1)
        try:
            errors = self._ray.get(ended)
        except self._ray.exceptions.RayError as error:
            raise IebenchError(
                f"A Ray task failed: {str(error).strip().splitlines()[-1]} Every node needs this version of iebench, "
                "and the source and --out at the same paths. Finished work is kept."
            ) from None
        for found in filter(None, errors):
            raise found
        return bool(self._running)

    def close(self) -> None:
        self._ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Give the head node's HOST:PORT.") from None
