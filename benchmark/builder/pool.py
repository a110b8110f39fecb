"""Worker processes under watch: one that dies or hangs is replaced, and the rest never notice."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from iebench.benchmark.builder.plan import Task
from iebench.benchmark.builder.steps import Job, Step
from iebench.benchmark.builder.workspace import Remarks

log = logging.getLogger(__name__)

# A fresh interpreter, never a fork: safe with CUDA, GL and threads, and it does not import the caller's script.
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from iebench.benchmark.builder.worker import serve; serve()"
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "LP_NUM_THREADS"], "1"
)
# glibc would hand each view's buffers back to the kernel, and fault them in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_START_UP_SECONDS = _ASSEMBLY_SECONDS = 1800.0


class Lost(NamedTuple):
    """A step that its worker did not survive."""

    reason: str
    hung: bool
    begun: bool
    """False if the worker was still starting, so that the step is not to blame."""


class _Worker:
    def __init__(self, pickled_job: bytes, slot: int, events: "queue.SimpleQueue[tuple[_Worker, str, Any]]") -> None:
        self.slot = slot
        self.step: Step | None = None
        self.begun = False
        self.patience = self.deadline = 0.0
        # In a session of its own, Ctrl-C reaches the parent alone, and the worker's children die with it.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *(entry or os.getcwd() for entry in sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_KEEP_FREED_MEMORY, **os.environ, **_ONE_THREAD},
            start_new_session=True,
        )
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox.put((pickled_job, slot))
        threading.Thread(target=self._speak, daemon=True).start()
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def give(self, step: Step) -> None:
        self.step, self.begun = step, False
        self.wait_for(_START_UP_SECONDS)
        self._outbox.put((pickle.dumps(step), isinstance(step, Task)))

    def wait_for(self, seconds: float) -> None:
        self.patience, self.deadline = seconds, time.monotonic() + seconds

    def _speak(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            message = True
            while message is not None:
                pickle.dump(message := self._outbox.get(), pipe)
                pipe.flush()
            self._process.wait()

    def _listen(self, events: "queue.SimpleQueue[tuple[_Worker, str, Any]]") -> None:
        assert self._process.stdout
        with contextlib.suppress(Exception), self._process.stdout as pipe:
            while True:
                kind, content = pickle.load(pipe)
                events.put((self, kind, content))
        code = self._process.wait()
        events.put((self, "crashed", f"killed by signal {-code}" if code < 0 else f"exit code {code}"))

    def dismiss(self) -> None:
        self._outbox.put(None)

    def kill(self, grace: float = 0.0) -> None:
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)


class WorkerPool:
    """Starts workers as steps need them, up to `size`."""

    def __init__(self, job: Job, size: int) -> None:
        self._job, self._pickled_job, self._size = job, pickle.dumps(job), size
        self._workers: dict[int, _Worker] = {}
        self._events: queue.SimpleQueue[tuple[_Worker, str, Any]] = queue.SimpleQueue()
        self._said: set[str] = set()

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if worker.step is not None]

    def is_busy(self) -> bool:
        return bool(self._busy())

    def has_room(self) -> bool:
        return len(self._busy()) < self._size

    def submit(self, step: Step) -> None:
        worker = next((worker for worker in self._workers.values() if worker.step is None), None)
        if worker is None:
            slot = min(set(range(self._size)) - set(self._workers))
            worker = self._workers[slot] = _Worker(self._pickled_job, slot, self._events)
        worker.give(step)

    def wait(self) -> Iterator[tuple[Step, Remarks | Lost]]:
        """Wait up to a second, and yield the step that ended, if any."""
        for worker in self._busy():
            if time.monotonic() > worker.deadline and self._events.empty():
                yield from self._lose(worker, f"it hung: no result in {worker.patience:g} s", hung=True)
                return
        try:
            worker, kind, content = self._events.get(timeout=1)
        except queue.Empty:
            return
        if self._workers.get(worker.slot) is not worker:
            return
        if kind == "log" and content[1] not in self._said:
            self._said.add(content[1])
            log.log(content[0], "%s", content[1])
        elif kind == "fatal":
            raise content
        elif kind == "crashed":
            yield from self._lose(worker, f"it crashed its worker ({content})", hung=False)
        elif kind == "begun":
            worker.begun = True
            worker.wait_for(self._patience(worker.step))
        elif kind == "done" and worker.step is not None:
            step, worker.step = worker.step, None
            yield step, content

    def _patience(self, step: Step | None) -> float:
        if isinstance(step, Task):
            return self._job.timeout or self._job.producer.patience(step.items)
        return _ASSEMBLY_SECONDS

    def _lose(self, worker: _Worker, reason: str, hung: bool) -> Iterator[tuple[Step, Lost]]:
        del self._workers[worker.slot]
        worker.kill()
        if worker.step is not None:
            yield worker.step, Lost(reason, hung, worker.begun)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.dismiss()
        for worker in self._workers.values():
            worker.kill(grace=5 if worker.step is None else 0)


class InlinePool:
    """Runs steps in this process, unguarded: for profilers and debuggers."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._step: Step | None = None
        self._started = False

    def is_busy(self) -> bool:
        return self._step is not None

    def has_room(self) -> bool:
        return self._step is None

    def submit(self, step: Step) -> None:
        self._step = step

    def wait(self) -> Iterator[tuple[Step, Remarks | Lost]]:
        step, self._step = self._step, None
        if isinstance(step, Task) and not self._started:
            self._job.producer.start(0)
            self._started = True
        if step is not None:
            yield step, self._job.run(step)

    def close(self) -> None:
        if self._started:
            self._job.producer.close()
