"""A job: one run with one seed, trained and scored in a folder of its own. Its state is what that folder holds."""

import hashlib
import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import IebenchError, StoppedError, one_line, user_frames
from iebench.benchmark.io.files import file_digest, write_atomically
from iebench.benchmark.named_benchmarks import SEED, benchmark_named
from iebench.benchmark.progress import Stages
from iebench.benchmark.protocols.results.per_object import OUTCOMES
from iebench.benchmark.protocols.results.schema import RESULTS, Results
from iebench.benchmark.protocols.settings import PROTOCOL_VERSION
from iebench.benchmark.shards import Location
from iebench.models.checkpoints.dataset_lookup import fingerprint_at
from iebench.models.checkpoints.format import CHECKPOINT
from iebench.models.user_code import split_code_name
from iebench.tools.arguments import whole_call
from iebench.tools.evaluation import evaluate_checkpoint
from iebench.tools.study.definition import DATA_KEYS, Arguments, Choice, Run, canonical
from iebench.tools.training import train

logger = logging.getLogger(__name__)

_DONE, _ERROR = "done.sha256", "error.txt"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9=,._-]{0,79}")


@dataclass(frozen=True)
class Job:
    """`run` has no sweep left, and has its datasets' places.

    With `tuning`, it holds the tuning objects out, and is scored on them.
    """

    run: Run
    seed: int
    folder: Path
    tuning: bool

    @classmethod
    def of(cls, run: Run, choice: Choice, seed: int, out: Path, tuning: bool = False) -> "Job":
        name = "-".join([run.name, *([spelled(choice)] if choice else [])])
        folder = out.absolute() / ("tuning" if tuning else "runs") / f"{_folder_name(name)}-seed{seed}"
        return cls(run.with_choice(choice), seed, folder, tuning)

    @property
    def title(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def results(self) -> Results:
        return Results.read(self.folder / RESULTS)

    def is_done(self) -> bool:
        files = [self.folder / name for name in (_DONE, RESULTS, OUTCOMES)]
        return all(file.is_file() for file in files) and files[0].read_text() == self._digest()

    def error(self) -> str:
        """Why it is not done."""
        file = self.folder / _ERROR
        return file.read_text("utf-8") if file.is_file() else "Its process ended early. Check the memory."

    def attempt(self, device: str | None = None, progress: bool | Stages = False) -> None:
        """Train and score, or record why not. Only a request to stop is raised."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / _ERROR).unlink(missing_ok=True)
        try:
            self._train_and_score({"progress": progress, **({"device": device} if device else {})})
            write_atomically(self.folder / _DONE, self._digest())
        except StoppedError:
            raise
        except Exception as error:  # the user's own code may raise anything
            message = str(error) if isinstance(error, IebenchError | OSError) else one_line(error)
            write_atomically(self.folder / _ERROR, "".join([message, "\n", *user_frames(error)]).strip())

    def training(self, **more: Any) -> Arguments:
        """The arguments of `train`."""
        return {"method": self.run.method, **self.run.train, **self._own_arguments, **more}

    @property
    def _own_arguments(self) -> Arguments:
        return {"data": self.run.data, "seed": self.seed, "tuning": self.tuning, "out": self.folder}

    def _train_and_score(self, running: Arguments) -> None:
        scoring: Arguments = {"checkpoint": self.run.encoder, "name": self.run.name, **self._own_arguments}
        if self.run.untrained:
            settings = train(**self.training(**running, dry_run=True))["config"]
            settings["data"] = {"has_latents": Location(self.run.data).manifest().description.has_latents}
            write_atomically(self.folder / "network.json", json.dumps(settings, indent=1) + "\n")
            scoring["checkpoint"] = f"random:{self.folder / 'network.json'}"
        elif self.run.method:
            summary = _logged(train, self.training(**running))
            scoring |= {"checkpoint": summary["checkpoint"], **summary["code"]}
        is_random = str(scoring["checkpoint"]).startswith("random:")
        if benchmark_named(self.run.eval.get("data", self.run.data)) and not is_random:
            scoring["seed"] = SEED
        _logged(evaluate_checkpoint, scoring | self.run.eval | running)

    def _digest(self) -> str:
        """A hash of the job's inputs and results. If any of them changes, the job runs again."""
        run = self.run
        named = [run.method, run.encoder, run.train.get("settings", {}).get("backbone")]
        named += [run.train.get(key) for key in ("init", "arch", "config")]
        files = [Path((split_code_name(name) or [name])[0]) for name in named if name]
        files += [self.folder / CHECKPOINT, self.folder / RESULTS, Path(run.encoder or self.folder, CHECKPOINT)]
        datasets = [_identity_of(each) for each in run.datasets]
        scoring = {key: value for key, value in run.eval.items() if key not in DATA_KEYS}  # so that a study can move
        asked = [PROTOCOL_VERSION, run.name, run.method, run.encoder, run.untrained, run.train, scoring, datasets]
        contents = [file_digest(file) for file in dict.fromkeys(files) if file.is_file()]
        return hashlib.sha256(
            json.dumps([canonical(asked), contents], sort_keys=True, default=str).encode()
        ).hexdigest()


def _identity_of(data: str) -> str:
    benchmark = benchmark_named(data)
    return str(benchmark.id) if benchmark else fingerprint_at(Path(data)) or data


def _logged(function: Callable[..., Any], arguments: Arguments) -> Any:
    """The log shows the call, so that the user can repeat or vary it."""
    logger.info("%s", whole_call(function, arguments, {}))
    return function(**arguments)


def spelled(choice: Choice) -> str:
    return ",".join(f"{name}={value}" for name, value in choice.items())


def _folder_name(name: str) -> str:
    """Safe on any file system. A name that has to be changed for that gets a hash, so that two never meet."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    words = re.sub(r"[^a-z0-9=,_]+", "-", name.lower()).strip("-")[:60]
    return f"{words}-{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("-")
