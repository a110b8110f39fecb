"""`report`: many results as one document."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.named_benchmarks import Benchmark, benchmark_named
from iebench.benchmark.protocols.results.schema import Results
from iebench.tools.arguments import LocalPath, public
from iebench.tools.reports import tables
from iebench.tools.reports.document import Chapter, Plot, slug
from iebench.tools.reports.experiments import Comparison, chosen_metrics, comparisons_of, find_results
from iebench.tools.reports.formats import WRITERS, format_of, is_plot, is_report
from iebench.tools.reports.formats.csv import to_csv

logger = logging.getLogger(__name__)


@public
def make_report(
    *results: LocalPath | Sequence[LocalPath],
    format: str | None = None,
    out: LocalPath | None = None,
    metrics: str | Sequence[str] | None = None,
    against: str | Sequence[str] | None = None,
    published: bool = True,
) -> dict[str, Any]:
    """Join the results of several evaluations into tables and plots. Seeds are averaged.

    Args:
        results: Files called results.json, or folders to search for them. With a named benchmark among them, such as
            iebench:shapes, the report is its leaderboard: the reference results, beside any of yours.
        format: md, latex, html or csv. By default, it follows the ending of `out=`, or is md without one.
        out: The file to write. Markdown and LaTeX get their figures beside it. An existing file is
            replaced only if it is a report. By default, no file is written.
        metrics: Show one table with these columns, named as in results.json, and figures of these alone.
            By default, every metric is shown.
        against: The factors to plot scores against, or all. By default, these are a factor table's columns, a swept
            factor, and the factors that 3DIEBench-T does not have, such as scale.
        published: Add the papers' rows to the tables.

    Returns:
        The `format`, and the `files` that were written or, without `out=`, the text as `report`.

    Example:
        >>> _ = evaluate_checkpoint("runs/sie", protocol="quick", tasks=["top1"], out="runs/sie")
        >>> make_report("runs/sie", out="report.html")["files"]
        ['report.html']
    """
    paths = [path for each in results for path in ([each] if isinstance(each, Path) else each)]
    if not paths:
        raise InputError("There is nothing to report on. Give results.json files, or folders that hold some.")
    if out and (out.is_dir() or out.suffix.lower() == ".json"):
        raise InputError(f"{out} cannot be the report. Give `out=` a file such as report.html.")
    _check_is_a_report(out)
    kind = format_of(format, out)
    benchmarks = list(filter(None, map(benchmark_named, paths)))
    found = find_results(path for path in paths if not benchmark_named(path))
    if not benchmarks:
        return write_report(comparisons_of(found), kind, out, metrics, against, published)
    if len(benchmarks) > 1 or against is not None:
        raise InputError("A leaderboard is of one benchmark, and has no figures for `against=`. Report those apart.")
    return _write_leaderboard(benchmarks[0], found, kind, out, metrics)


def _write_leaderboard(
    benchmark: Benchmark, own: Sequence[Results], kind: str, out: Path | None, metrics: str | Sequence[str] | None
) -> dict[str, Any]:
    from iebench.tools.leaderboard.board import Leaderboard

    board = Leaderboard.of(benchmark, own)
    for run, reason in board.unranked:
        logger.warning("%s is not ranked: %s.", run.path, reason)
    comparisons = list(board.tables.values())
    present = [metric for comparison in comparisons for metric in comparison.metrics]
    chosen = None if metrics is None else chosen_metrics(metrics, present)
    if kind == "csv":
        return _write(to_csv(comparisons, chosen or list(benchmark.headline), published=False), [], kind, out)
    return _write_chapters(board.chapters(_stem_of(out), chosen, _figure_kind(kind, out)), kind, out)


def write_report(
    comparisons: Sequence[Comparison],
    kind: str,
    out: Path | None,
    metrics: str | Sequence[str] | None = None,
    against: str | Sequence[str] | None = None,
    published: bool = True,
    more: Sequence[Chapter] = (),
) -> dict[str, Any]:
    """`make_report`, for results that are grouped already. The chapters `more` come last."""
    _check_is_a_report(out)
    present = [metric for comparison in comparisons for metric in comparison.metrics]
    chosen = None if metrics is None else chosen_metrics(metrics, present)
    if against is not None and (kind == "csv" or not _figure_kind(kind, out)):
        raise InputError(
            "`against=` chooses figures, and this report has none. Give `out=` a file such as report.html."
        )
    factors = None if against is None else _factor_names(against, comparisons)
    if kind == "csv":
        return _write(to_csv(comparisons, chosen, published), [], kind, out)
    return _write_chapters([*_chapters(comparisons, kind, out, chosen, factors, published), *more], kind, out)


def _write_chapters(chapters: Sequence[Chapter], kind: str, out: Path | None) -> dict[str, Any]:
    if out and kind != "html":
        _name_apart(chapters, out)
    figures = [figure for chapter in chapters for figure in chapter.figures if kind != "html"]
    return _write(WRITERS[kind](chapters), figures, kind, out)


def _write(text: str, figures: Sequence[Plot], kind: str, out: Path | None) -> dict[str, Any]:
    if out is None:
        return {"format": kind, "report": text}
    beside = {out.with_name(figure.file): figure.content for figure in figures}
    _check_replaceable(beside, out)
    for path, content in [*beside.items(), (out, text.encode())]:
        write_atomically(path, content)
    return {"format": kind, "files": [str(path) for path in [out, *beside]]}


def _stem_of(out: Path | None) -> str:
    return slug(out.stem if out else "iebench")


def _figure_kind(kind: str, out: Path | None) -> str | None:
    """None where figures would have no place."""
    return ("pdf" if kind == "latex" else "png") if out or kind == "html" else None


def _check_is_a_report(out: Path | None) -> None:
    if out and out.exists() and not is_report(out):
        raise InputError(f"{out} exists, and is not a report. Give `out=` another file, or delete that one.")


def _factor_names(given: str | Sequence[str], comparisons: Sequence[Comparison]) -> list[str]:
    from iebench.benchmark.protocols.results.by_factor import chosen_factors, read_curves

    varied = (factor for comparison in comparisons for run in comparison.runs for _, factor in read_curves(run))
    return chosen_factors(given, list(dict.fromkeys(varied)))


def _chapters(
    comparisons: Sequence[Comparison],
    kind: str,
    out: Path | None,
    metrics: Sequence[str] | None,
    factors: Sequence[str] | None,
    published: bool,
) -> Iterator[Chapter]:
    for number, comparison in enumerate(comparisons, start=1):
        stem = _stem_of(out)
        if len(comparisons) > 1:
            stem += f"-{number}"
        if metrics:
            shown = tables.chosen_tables(comparison, metrics, published)
        else:
            shown = tables.all_tables(comparison, published)
        chapter = Chapter(comparison.title, stem, shown, [], tables.remarks(comparison))
        if figure_kind := _figure_kind(kind, out):
            from iebench.tools.reports.plots import plots

            figures, remarks = plots(comparison, stem, figure_kind, factors, metrics)
            chapter = chapter._replace(figures=figures, remarks=chapter.remarks + remarks)
        yield chapter


def _name_apart(chapters: Sequence[Chapter], out: Path) -> None:
    """Number each figure whose file an earlier one has, or another report in the folder. Letter case is ignored."""
    beside = (path for path in out.parent.glob("*") if path.suffix.lower() in (".md", ".markdown", ".tex"))
    theirs = {name for path in beside if is_report(path) for name in _figures_in(path)}
    taken = theirs - _figures_in(out)
    for chapter in chapters:
        for place, figure in enumerate(chapter.figures):
            numbered = (figure.file.replace(".", f"-{number}.") for number in itertools.count(2))
            file = next(name for name in itertools.chain([figure.file], numbered) if name.lower() not in taken)
            taken.add(file.lower())
            chapter.figures[place] = figure._replace(file=file)


def _figures_in(report: Path) -> set[str]:
    text = report.read_text("utf-8", errors="replace") if report.exists() else ""
    return set(re.findall(r"(?<=[({])[a-z0-9-]+\.(?:png|pdf)", text.lower()))


def _check_replaceable(pictures: Iterable[Path], out: Path) -> None:
    # The first release's plots have no metadata to recognise them by, but their report names them.
    for path in pictures:
        if path.exists() and not is_plot(path) and path.name.lower() not in _figures_in(out):
            raise InputError(f"{path} exists, and is not a report's plot. Give `out=` another name, or delete it.")
