"""Assignments as one Slurm job array, through submitit."""

import logging
import shutil
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from iebench.benchmark.builder.clusters.dealing import error_of
from iebench.benchmark.builder.maker import ShardMaker
from iebench.benchmark.builder.sbatch import gpus_asked, minutes_of, sets_memory
from iebench.benchmark.builder.scheduling import Assignment, work_through
from iebench.benchmark.errors import InputError, MissingDependencyError, require_extra

log = logging.getLogger(__name__)

_DEFAULT_CORES, _DEFAULT_JOBS, _DEFAULT_TIME = 4, 32, "4:00:00"
_REQUEUES_AFTER_A_TIMEOUT = 20
_SECONDS_BETWEEN_QUEUE_CHECKS = 15


class _Share:
    """One job's assignments. Their state is on disk, so a requeued job simply runs them again."""

    def __call__(self, maker: ShardMaker, assignments: Sequence[Assignment], workers: int) -> Exception | None:
        return error_of(work_through, maker, assignments, workers)

    def checkpoint(self, *arguments: Any) -> Any:
        """Its presence makes submitit requeue a job that is pre-empted or runs out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


class SlurmCluster:
    def __init__(self, settings: Mapping[str, str], workers: int | None, gpus: int) -> None:
        self._settings = dict(settings)
        if gpus_asked(settings) is None:
            self._settings["gpus"] = str(gpus)
        self._workers = workers or (gpus_asked(self._settings) or 1 if gpus else _DEFAULT_CORES)
        self._running: list[Any] = []
        self._lost: list[Any] = []
        self._last_queue_check = time.monotonic()
        require_extra("slurm", "submitit", "Building on Slurm")
        import submitit

        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise MissingDependencyError("Slurm needs sbatch and srun on PATH. Run it on a login node.")
        self._submitit = submitit

    def slots(self) -> int:
        return int(self._settings.get("jobs", _DEFAULT_JOBS))

    def submit(self, maker: ShardMaker, assignments: Sequence[Assignment]) -> None:
        count = min(self.slots(), len(assignments))
        # submitit passes jobs as pickles, so they get a new folder that only this user can write to.
        self._logs = maker.workspace.folder / f"slurm-{uuid.uuid4().hex[:8]}"
        self._logs.mkdir(mode=0o700)
        executor = self._submitit.SlurmExecutor(self._logs, max_num_timeout=_REQUEUES_AFTER_A_TIMEOUT)
        minutes = minutes_of(self._settings.get("time", _DEFAULT_TIME))
        executor.update_parameters(
            job_name="iebench",
            time=minutes,
            signal_delay_s=min(90, 15 * minutes),
            cpus_per_task=self._workers,
            array_parallelism=count,
            additional_parameters=self._options(),
            srun_args=[f"--cpus-per-task={self._workers}"],  # the srun of some releases does not inherit it
        )
        shares = [assignments[number::count] for number in range(count)]
        try:
            self._running = executor.map_array(_Share(), [maker] * count, shares, [self._workers] * count)
        except self._submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused the jobs: {' '.join(str(error).split())} Check `slurm=` and `workers=`."
            ) from None
        log.info(
            "Submitted %d Slurm jobs, from %s on. Their logs are in %s.", count, self._running[0].job_id, self._logs
        )

    def _options(self) -> dict[str, str | bool]:
        """In submitit's spelling, so that they replace its own."""
        options = {"requeue": "true", **self._settings}
        if not sets_memory(options):
            options["memory"] = f"{2 * self._workers}G"
        if memory := options.pop("memory", None):
            options["mem"] = memory.upper().removesuffix("B")
        if (gpus := options.pop("gpus", "0")) != "0":
            options["gpus-per-node"] = gpus
        if options["requeue"] == "false":
            options["no-requeue"] = "true"
        return {
            key.replace("-", "_"): value == "true" or value
            for key, value in options.items()
            if key not in ("jobs", "time") and value != "false"
        }

    def is_running_after(self, seconds: float) -> bool:
        time.sleep(seconds)
        queued = None
        if time.monotonic() - self._last_queue_check > _SECONDS_BETWEEN_QUEUE_CHECKS:
            self._last_queue_check, queued = time.monotonic(), self._queued()
        for job in list(self._running):
            if job.paths.result_pickle.exists():
                self._running.remove(job)
                if job.exception():
                    self._lost.append(job)
                elif error := job.result():
                    raise error
            elif queued is not None and job.job_id not in queued:
                self._running.remove(job)
                self._lost.append(job)
        if self._lost and not self._running:
            log.warning("%d Slurm jobs were cancelled or failed; see %s.", len(self._lost), self._lost[0].paths.stderr)
        return bool(self._running)

    def _queued(self) -> set[str] | None:
        """Asked of squeue, because submitit's own check needs accounting, which not every cluster has."""
        try:
            listing = subprocess.run(
                ["squeue", "--me", "--array", "-h", "-o", "%i"], capture_output=True, timeout=60, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return set(listing.stdout.decode().split())

    def close(self) -> None:
        if self._running:
            subprocess.run(["scancel", *(job.job_id for job in self._running)], capture_output=True, check=False)
