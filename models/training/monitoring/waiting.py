"""Telling the user when training waits for its data."""

import logging
import math
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from iebench.models.training.distributed.hardware import Hardware
from iebench.models.training.setup.run import Run

logger = logging.getLogger(__name__)

_SECONDS_WATCHED, _SHARE_TOLERATED = 5.0, 0.25


def noting_waits(steps: Iterator[dict[str, Any]], run: Run, hardware: Hardware) -> Iterator[dict[str, Any]]:
    """Passes `steps` on. It warns once if they have taken more than a quarter of the time to arrive."""
    workers = hardware.workers_for(run)
    if run.config.fresh and run.config.epochs > 1:
        logger.info("The first epoch waits for data, since it renders the views of later epochs too.")
        yield from islice(steps, run.steps_per_epoch)
    elif hardware.accelerator == "cpu" and not (workers or run.config.fresh):
        yield from steps  # a worker would only take a core from the network
    else:
        yield from islice(steps, 1)  # which starts the workers
    began = asked = time.perf_counter()
    waited = 0.0
    for loaded in steps:
        now = time.perf_counter()
        waited += now - asked
        yield loaded
        if now - began > _SECONDS_WATCHED and (share := waited / (now - began)) > _SHARE_TOLERATED:
            needed = math.ceil(max(workers, share) / max(1 - share, 0.01))
            logger.warning(
                f"Training waits for data {share:.0%} of the time, with {workers} DataLoader worker(s). "
                f"Give about `workers={needed}`, with a core for each."
            )
            yield from steps
        asked = time.perf_counter()
