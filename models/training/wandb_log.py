"""A run's rows for Weights & Biases. It is sent the settings and the rows, and nothing of the machine or the code."""

import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import IebenchError

_PRIVATE: dict[str, Any] = {
    **dict.fromkeys(["disable_code", "disable_git", "disable_job_creation", "label_disable"], True),
    # Its monitor of the system also asks cloud providers' metadata services about the machine.
    **dict.fromkeys(["x_disable_stats", "x_disable_meta", "x_disable_machine_info"], True),
    **{"save_code": False, "x_save_requirements": False, "console": "off", "host": "unnamed"},
}


class WandbLog:
    """`earlier` is the `id` under which a resumed run was logged. Without one, its `history` is logged first."""

    def __init__(
        self, folder: Path, config: Mapping[str, Any], history: Sequence[Mapping[str, float]], earlier: str | None
    ) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # read on import, and by the process that it starts
        import wandb

        self.id = earlier or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:16]
        try:
            self._run = wandb.init(
                id=self.id,
                resume="allow" if earlier else None,
                project=os.environ.get("WANDB_PROJECT", "iebench"),
                name=os.environ.get("WANDB_NAME", folder.resolve().name),
                dir=folder,
                config=dict(config),
                allow_val_change=True,  # a run may be extended
                settings=wandb.Settings(**_PRIVATE, reinit="create_new"),
            )
        except wandb.Error as error:
            raise IebenchError(
                f"Weights & Biases could not start: {str(error).strip().splitlines()[0]} "
                "Run `wandb login`, or set WANDB_MODE=offline to keep its logs in the run's folder."
            ) from error
        # Not wandb's own step, which would refuse the epochs that a killed run takes again.
        self._run.define_metric("*", step_metric="epoch")
        for row in () if earlier else history:
            self.add(row)

    def add(self, row: Mapping[str, float]) -> None:
        self._run.log(dict(row))

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))
