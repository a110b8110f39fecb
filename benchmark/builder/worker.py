"""A worker process: reads a job and then steps from stdin, and answers each on stdout."""

import ctypes
import errno
import logging
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from iebench.benchmark.errors import DamagedDatasetError, InputError, MissingDependencyError

_PR_SET_PDEATHSIG = 1
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


def _is_fatal(error: Exception) -> bool:
    """Whether trying again, or skipping the object, would be wrong."""
    if isinstance(error, OSError):
        return error.errno in _DISK_ERRORS
    return isinstance(error, InputError | MissingDependencyError | DamagedDatasetError)


def _listen(requests: BinaryIO, inbox: "queue.SimpleQueue[Any]") -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        # The pipe closes when the parent dies, on every system.
        os._exit(1)


def serve() -> None:
    if sys.platform == "linux":
        # Unlike the listening thread, this also stops a worker that is stuck in compiled code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Libraries and child processes must not read or print into the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lock = threading.Lock()

    def answer(kind: str, content: Any = None) -> None:
        with lock:
            answers.write(pickle.dumps((kind, content)))
            answers.flush()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            answer("log", (record.levelno, record.getMessage()))

    logger = logging.getLogger("iebench")
    logger.setLevel(logging.INFO)
    logger.addHandler(Forward())
    logger.propagate = False
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        pickled_job, slot = inbox.get()
        job, started = pickle.loads(pickled_job), False
        while (request := inbox.get()) is not None:
            pickled_step, needs_producer = request
            if needs_producer and not started:
                job.producer.start(slot)
                started = True
            answer("begun")
            answer("done", job.run(pickle.loads(pickled_step)))
        if started:
            job.producer.close()
    except Exception as error:
        if _is_fatal(error):
            answer("fatal", error)
        else:
            answer("crashed", f"{type(error).__name__}: {error}")
    sys.stderr.flush()
    os._exit(0)
