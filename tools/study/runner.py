"""Running a study: its data, its jobs, the choice of settings and the report. Every step resumes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.io.locks import output_folder
from iebench.benchmark.progress import Stages
from iebench.tools.leaderboard.data import provide
from iebench.tools.rendering import render_dataset
from iebench.tools.reporting import write_report
from iebench.tools.reports.document import Chapter
from iebench.tools.reports.experiments import named_comparisons
from iebench.tools.reports.sweeps import Sweep, sweep_chapter
from iebench.tools.study.checks import key_of_dataset
from iebench.tools.study.definition import DATA_KEYS, Run, Study, canonical, under_key
from iebench.tools.study.jobs import Job
from iebench.tools.study.selection import Candidate, select

Execute = Callable[[Sequence[Job]], None]
"""It attempts the jobs that it is given."""
STUDY, SELECTION, SCORES, REPORT = "study.yaml", "selection.json", "scores.csv", "report.html"
_HEADING = "# Written by iebench study. It runs again as it is.\n"


@dataclass
class StudyRunner:
    """A study in progress. `failed` has the error of each job that could not be done."""

    study: Study
    out: Path
    execute: Execute
    stages: Stages
    failed: dict[str, str] = field(default_factory=dict)

    def run_and_report(self) -> dict[str, Any]:
        done, sweeps = self.run_all()
        return {
            "out": str(self.out),
            "results": [str(job.results.path) for job in done],
            "report": self._report(done, sweeps),
            "chosen": {sweep.name: sweep.chosen for sweep in sweeps},
            "failed_runs": self.failed,
        }

    def run_all(self) -> tuple[list[Job], list[Sweep]]:
        """The final jobs that are done, in the order of the file, and the sweeps that led to them."""
        study = self.study
        self._record_the_file()
        self._build_data()
        sweeps = {run.name: candidates_of(study, run, self.out) for run in study.runs if run.sweep}
        final = {run.name: jobs_of(study, run, {}, self.out) for run in study.runs if not run.sweep}
        tuning = [job for candidates in sweeps.values() for each in candidates for job in each.jobs]
        self._finish([*tuning, *(job for jobs in final.values() for job in jobs)])

        swept = [run for run in study.runs if run.sweep]
        with under_key(study.title, "select"):
            selection = {run.name: select(run, sweeps[run.name], str(study.select)) for run in swept}
        write_atomically(self.out / SELECTION, json.dumps(selection, indent=1) + "\n")
        chosen = {run.name: choice for run in swept if (choice := selection[run.name]["chosen"])}
        # Trained again on all of `train`, so that they compete fairly with runs that have no sweep.
        final |= {run.name: jobs_of(study, run, chosen[run.name], self.out) for run in swept if run.name in chosen}
        self._finish([job for name in chosen for job in final[name]])

        done = [job for run in study.runs for job in final.get(run.name, ()) if job.title not in self.failed]
        shown = [
            Sweep(name, str(study.select), choice, [(each.choice, each.results()) for each in sweeps[name]])
            for name, choice in chosen.items()
        ]
        return done, shown

    def _record_the_file(self) -> None:
        path, fields = self.out / STUDY, canonical(self.study.fields | {"seeds": self.study.seeds})
        if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
            raise InputError(f"{path} is your own file, and the study would replace it. Give another `out=`.")
        write_atomically(path, _HEADING + yaml.safe_dump(fields, sort_keys=False, allow_unicode=True))

    def _build_data(self) -> None:
        for name, specification in self.study.needed.items():
            with under_key(self.study.title, key_of_dataset(name)):
                render_dataset(**specification, out=self.out / name, progress=self.stages)
        for data in dict.fromkeys(each for run in self.study.runs for each in run.datasets):
            provide(data, self.stages)

    def _finish(self, jobs: Sequence[Job]) -> None:
        if waiting := [job for job in jobs if not job.is_done()]:
            self.execute(waiting)
            self.failed |= {job.title: job.error() for job in waiting if not job.is_done()}

    def _report(self, done: Sequence[Job], sweeps: Sequence[Sweep]) -> str | None:
        if not done:
            return None
        comparisons = named_comparisons([job.results for job in done])
        more = [sweep_chapter(sweeps)] if sweeps else []
        if self.failed:
            more.append(Chapter("Runs that failed, and are left out", "failed", [], [], list(self.failed)))
        published = all(comparison.is_as_published for comparison in comparisons)
        write_report(comparisons, "csv", self.out / SCORES, published=False)
        write_report(comparisons, "html", self.out / REPORT, published=published, more=more)
        return str(self.out / REPORT)


@contextmanager
def study_runner(study: Study, out: Path, execute: Execute, stages: Stages) -> Iterator[StudyRunner]:
    with output_folder(out, "study"):
        yield StudyRunner(study, out, execute, stages)


def jobs_of(study: Study, run: Run, choice: dict[str, Any], out: Path, tuning: bool = False) -> list[Job]:
    scored_on = {key: study.place_of(run.eval[key], out) for key in DATA_KEYS if key in run.eval}
    placed = replace(run, data=study.place_of(run.data, out), eval=run.eval | scored_on)
    return [Job.of(placed, choice, seed, out, tuning) for seed in study.seeds_of(run)]


def candidates_of(study: Study, run: Run, out: Path) -> list[Candidate]:
    return [Candidate(choice, jobs_of(study, run, choice, out, tuning=True)) for choice in run.candidates]
