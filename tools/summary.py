"""What the commands say about a dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from iebench.tools.terminal import report

if TYPE_CHECKING:
    from iebench.benchmark.shards import Manifest

_REMARKS_SHOWN = 5


def summarise(folder: Path, manifest: "Manifest") -> dict[str, Any]:
    described = ["format_version", "kind", "splits", "members", "factors", "channel_order", "recipe", "classes"]
    return {
        "dataset": str(folder),
        **manifest.counts,
        **{name: getattr(manifest, name) for name in described},
        "failed": manifest.failures,
        "notices": manifest.notices,
    }


def summary_lines(folder: Path, manifest: "Manifest") -> list[str]:
    from iebench.benchmark.builder.steps import describe_entry

    def counted(counts: dict[str, int]) -> str:
        return f"{counts['samples']:,} samples of {counts['objects']:,} objects in {counts['shards']:,} shard(s)"

    lines = [f"{folder}: {counted(manifest.counts)}, {manifest.counts['bytes'] / 1e6:,.1f} MB"]
    lines += [f"  {name}: {counted(counts)}" for name, counts in manifest.splits.items()]
    if manifest.channel_order == "bgr":
        lines.append("Red and blue are stored exchanged, as in the published files; iebench's loader undoes that.")
    if manifest.recipe.get("split") == "hash":
        lines.append("The split is 80/20 by a hash of the model id. The papers use --split published.")
    for entries, heading in [
        (manifest.failures, f"failed and were left out (see {folder / 'failures.jsonl'})"),
        (manifest.notices, f"notices (see {folder / 'manifest.json'})"),
    ]:
        if entries:
            lines.append(f"{len(entries):,} {heading}:")
            lines += [f"  {describe_entry(entry)}" for entry in entries[:_REMARKS_SHOWN]]
    return lines


def report_dataset(folder: Path, manifest: "Manifest", as_json: bool) -> None:
    """The closing words of a command that builds a dataset."""
    report(summarise(folder, manifest), as_json, *summary_lines(folder, manifest), f"Preview: {folder / 'preview.jpg'}")
