"""A report as one HTML page, which asks for no other file."""

import base64
import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from iebench.tools.reports.document import ARROW, BOLD, LEGEND, BestCell, Chapter, Plot, Table

_PIXELS_IN_AN_INCH = 112
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2329; background: #fff; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #b9c0c7 }
h3 { margin: 1.8rem 0 .4rem; font-size: 1rem }
div { overflow-x: auto }
table { border-collapse: separate; border-spacing: 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; vertical-align: top }
td { white-space: nowrap }
td small { display: block }
th:first-child { text-align: left; padding-left: 0 }
th:first-child:not([colspan]) { position: sticky; left: 0; background: #fff; min-width: min(11rem, 36vw);
                                overflow-wrap: anywhere }
thead th { border-bottom: 2px solid; vertical-align: bottom; min-width: 3rem }
tbody th { font-weight: normal }
tbody tr:hover td { background: #f1f4f7 }
tbody + tbody, figcaption, li, small, p { color: #4d5761 }
th[colspan] { font-style: italic; padding-top: .8rem; border-bottom: 1px solid #b9c0c7 }
figure { margin: 2rem 0 }
figcaption { max-width: 45rem }
img { max-width: 100% }
button { font: inherit; color: inherit; text-align: inherit; background: none; border: 0; padding: 0; cursor: pointer }
thead button:hover, button.command { text-decoration: underline dotted }
button.command { display: block; font-size: smaller; color: #4d5761 }
th[aria-sort] { background: #e3ebf3 !important }
th[aria-sort=ascending] button::after { content: " ▲" }
th[aria-sort=descending] button::after { content: " ▼" }
.sortable tbody { color: inherit }
.sortable tbody tr:first-child > * { border-top: 1px solid #e3e7eb }
pre { margin: 0; padding: .5rem; text-align: left; white-space: pre-wrap; overflow-wrap: anywhere; background: #f1f4f7;
      position: sticky; left: 0; box-sizing: border-box; max-width: calc(100vw - 3rem) }
"""


def to_html(chapters: Sequence[Chapter]) -> str:
    parts = ['<!doctype html>\n<html lang="en">\n<meta charset="utf-8">']
    parts += ['<meta name="viewport" content="width=device-width, initial-scale=1">', '<link rel="icon" href="data:,">']
    parts += [_tag("title", "iebench results"), f"<style>{_STYLE}</style>", _tag("h1", "iebench results")]
    parts.append(_tag("p", f"{LEGEND} {BOLD} {ARROW}"))
    for chapter in chapters:
        parts += [_tag("h2", chapter.title), *(_table(table) for table in chapter.tables if table.metrics)]
        parts += [*map(_figure, chapter.figures), _tag("h3", "Remarks")]
        parts += ["<ul>", *(_tag("li", line) for line in chapter.remarks), "</ul>"]
        parts += [_table(table) for table in chapter.tables if not table.metrics]  # those with none of our scores
    if any(table.commands for chapter in chapters for table in chapter.tables):
        parts.append(Path(__file__).with_name("sortable.html").read_text("utf-8"))
    return "\n".join([*parts, "</html>\n"])


def _tag(name: str, raw: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{html.escape(raw)}</{name}>"


def _figure(figure: Plot) -> str:
    """On a narrow screen it scrolls, rather than shrink until its lettering cannot be read."""
    source, width = base64.b64encode(figure.content).decode(), round(figure.inches * _PIXELS_IN_AN_INCH)
    size = f'width="{width}" style="min-width: {round(width * 0.7)}px"'
    image = f'<img alt="{html.escape(figure.caption)}" {size} src="data:image/png;base64,{source}">'
    return f"<figure><div>{image}</div>{_tag('figcaption', figure.caption)}</figure>"


def _table(table: Table) -> str:
    head = "".join(_tag("th", column, ' scope="col"') for column in table.columns)
    kind = ' class="sortable"' if table.commands else ""
    parts = [_tag("h3", table.title), f"<div><table{kind}><thead><tr>{head}</tr></thead>"]
    if table.commands:
        return "\n".join(
            [*parts, *_sortable_rows(table), "</table></div>", _tag("p", "Select a heading to sort by it.")]
        )
    for section in table.sections:
        rows = [_tag("th", section.heading, f' colspan="{len(table.columns)}"')] if section.heading else []
        rows += [_tag("th", label, ' scope="row"') + "".join(map(_cell, cells)) for label, *cells in section.rows]
        parts += ["<tbody>", *(f"<tr>{row}</tr>" for row in rows), "</tbody>"]
    return "\n".join([*parts, "</table></div>"])


def _sortable_rows(table: Table) -> Iterator[str]:
    """Each is a body of its own, so that its command moves with it."""
    for label, *cells in (row for section in table.sections for row in section.rows):
        button = below = ""
        if command := table.commands.get(label):
            button = '<button class="command" aria-expanded="false">command</button>'
            below = f'<tr hidden><td colspan="{len(table.columns)}">{_tag("pre", command)}</td></tr>'
        heading = f'<th scope="row">{_tag("bdi", label)}{button}</th>'
        yield f"<tbody><tr>{heading}{''.join(map(_cell, cells))}</tr>{below}</tbody>"


def _cell(cell: str) -> str:
    value, _, spread = cell.partition(" ")
    shown = _tag("strong", value) if isinstance(cell, BestCell) else html.escape(value)
    lines = [_tag("small", line) for line in re.split(r" (?=\[)", spread) if line]
    return f"<td>{' '.join([shown, *lines])}</td>"
