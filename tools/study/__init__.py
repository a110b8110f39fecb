"""`study`: from one file to the data, the runs, the choice of their settings and the report."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import Jobs, LocalPath, Workers, check_outputs, public

if TYPE_CHECKING:
    from iebench.tools.study.definition import Study

SHIPPED = Path(__file__).with_name("shipped")


@public
def run_study(
    study: str | Path | Mapping[str, Any],
    *,
    out: LocalPath | None = None,
    data: str | Path | None = None,
    dry_run: bool = False,
    jobs: Jobs | None = None,
    executor: Literal["local", "slurm"] = "local",
    workers: Workers | None = None,
    slurm: Mapping[str, str | int | bool] | None = None,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Build a study's data, train and score its runs, choose their settings, and report. Run it again to resume.

    Args:
        study: A YAML or JSON file, or the name of a shipped study, such as miniature. From Python, also a mapping.
        out: The folder for everything. By default, one with the study's name in runs/.
        data: A dataset's folder or URL, or iebench:NAME, in place of the study's own.
        dry_run: Check the study, write nothing, and list the runs with their cost.
        executor: Where the runs are trained and scored. On Slurm, each is a task of an array, with one GPU.
        workers: The cores of each task on Slurm. By default, 8.

    Returns:
        The paths of the `report` and of the final `results`, the `chosen` settings of each sweep, and the error of
        each of the `failed_runs`. A dry run gives the rows that are `planned`.

    Example:
        >>> runs = [{"name": "untrained", "encoder": "random:resnet18"}]
        >>> study = {"data": "data/demo", "eval": {"protocol": "quick", "tasks": "top1"}, "runs": runs}
        >>> run_study(study, out="runs/study", jobs=0)["report"]
        'runs/study/report.html'
    """
    from iebench.benchmark.builder import Execution
    from iebench.tools.study import dry_run as dry
    from iebench.tools.study.checks import check_study
    from iebench.tools.study.executors import run_here, run_on_slurm
    from iebench.tools.study.runner import study_runner

    if executor == "slurm" and jobs is not None:
        raise InputError("`jobs=` is for this machine. On Slurm, give `slurm={'jobs': 16}`.")
    if workers and executor != "slurm":
        raise InputError("`workers=` is for Slurm. On this machine, give `jobs=`.")
    execution, stages = Execution(workers or 8, executor, slurm=slurm or {}), stages_for(progress)
    parsed, is_shipped = _open(study, data)
    if data is not None and all("data" in run for run in parsed.fields["runs"]):
        raise InputError("Each run of this study names its own data, so `data=` would replace none. Leave it out.")
    out = out or Path("runs", "study" if isinstance(study, Mapping) else Path(study).stem)
    check_outputs(out, None)
    check_study(parsed, data_may_be_absent=dry_run and is_shipped and data is None)
    if dry_run:
        return dry.dry_run(parsed, out)
    on_slurm = partial(run_on_slurm, execution=execution, out=out, stages=stages)
    execute = on_slurm if executor == "slurm" else partial(run_here, at_once=jobs, stages=stages)
    with study_runner(parsed, out, execute, stages) as runner:
        return runner.run_and_report()


def _open(study: str | Path | Mapping[str, Any], data: str | Path | None) -> tuple["Study", bool]:
    """The study, and whether it is a shipped one."""
    from iebench.benchmark.io.config_file import read_config
    from iebench.tools.miniature.runs import SCALES
    from iebench.tools.study.definition import parse_study

    other = {} if data is None else {"data": data}
    if isinstance(study, Mapping):
        return parse_study({**study, **other}, "The study"), False
    shipped, path = {file.stem: file for file in sorted(SHIPPED.glob("*.yaml"))}, Path(study).expanduser()
    if path.is_file():
        return parse_study(read_config(path) | other, str(study), path.parent), False
    if study == "miniature":
        return parse_study(SCALES["tiny"].study() | other, "The miniature"), True
    if str(study) not in shipped:
        names = ", ".join(["miniature", *shipped])
        raise InputError(f"There is no file {study}. Give a study's YAML file, or one of: {names}.")
    return parse_study(read_config(shipped[str(study)]) | other, f"The study {study}", SHIPPED), True
