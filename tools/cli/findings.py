"""What `doctor` found, for the terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from iebench.tools.cli.wording import with_flags


def describe_findings(result: Mapping[str, Any]) -> Iterator[str]:
    """Plain lines, which can be pasted into a report of a fault."""
    checks = result["checks"]
    width = max(len(check["name"]) for check in checks)
    for check in checks:
        status = "FAILED" if check["status"] == "failed" else check["status"]
        yield f"{status:8} {check['name']:{width}}  {with_flags(check['detail'])}"
        if check["remedy"]:
            yield f"{'':8} {'':{width}}  {with_flags(check['remedy'])}"
    counts = Counter(check["status"] for check in checks)
    yield f"\n{counts['ok']} ok, {counts['failed']} failed, {counts['warning']} warning(s), {counts['absent']} absent."


def failure_lines(result: Mapping[str, Any]) -> list[str]:
    """For stderr, if the result is of checks of which some failed."""
    failed = [check["name"] for check in result.get("checks", ()) if check["status"] == "failed"]
    return [f"Error: these checks failed: {', '.join(failed)}."] if failed else []
