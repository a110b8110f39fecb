"""What a task hands back."""

from dataclasses import dataclass, field
from typing import Any

from iebench.benchmark.protocols.scores import Score


@dataclass
class Outcome:
    """`details` must be plain JSON values. `files` are written beside the results."""

    scores: dict[str, Score] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
