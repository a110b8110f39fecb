"""`iebench.json`: what the published layout cannot say. `export` writes it, and `import` honours it."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from iebench.benchmark.errors import InputError
from iebench.benchmark.shards.manifest import KINDS

SIDECAR = "iebench.json"
UNFINISHED = "iebench.unfinished"
"""Lies in a folder for as long as `export` is writing it."""
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ListedObject:
    synset: str
    model: str
    label: int
    split: str
    views: int


@dataclass(frozen=True)
class Sidecar:
    """The defaults describe the published trees, which have no such file."""

    format_version: int = FORMAT_VERSION
    channel_order: str = "bgr"
    split: str = ""
    """How the objects were split, as recipes name it."""
    classes: list[str] = field(default_factory=list)
    kind: str = "scenes"
    has_latents: bool = True
    members: list[str] = field(default_factory=list)
    recipe: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    views_per_shard: int = 0
    objects: dict[str, ListedObject] = field(default_factory=dict)
    """By folder, in the order of the shards."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def from_json(cls, content: bytes, name: str) -> "Sidecar":
        try:
            stored = json.loads(content, parse_constant=int)  # which refuses NaN, as a manifest would
            if (version := stored.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
                raise InputError(
                    f"{name} has format version {version!r}; this iebench reads version {FORMAT_VERSION}. Upgrade it."
                )
            objects = {folder: ListedObject(**entry) for folder, entry in stored.get("objects", {}).items()}
            sidecar = cls(**{**stored, "objects": objects})
            sidecar._check()
            if "channel_order" not in stored:
                raise ValueError("channel_order")
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{name} has a missing or wrong field ({error}). Mend it, or export again.") from None
        return sidecar

    def _check(self) -> None:
        example = ListedObject("", "", 0, "", 0)
        records: list[tuple[Any, Any]] = [(self, Sidecar()), *((entry, example) for entry in self.objects.values())]
        for record, defaults in records:
            for entry in fields(defaults):
                if type(getattr(record, entry.name)) is not type(getattr(defaults, entry.name)):
                    raise ValueError(entry.name)
        valid = {
            "channel_order must be rgb or bgr": self.channel_order in ("rgb", "bgr"),
            "kind": self.kind in KINDS,
            "classes and members must be names": all(isinstance(name, str) for name in self.classes + self.members),
            "a label has no class": all(-1 <= entry.label < len(self.classes) for entry in self.objects.values()),
            "views": all(entry.views > 0 for entry in self.objects.values()) and self.views_per_shard >= 0,
        }
        for cause, is_valid in valid.items():
            if not is_valid:
                raise ValueError(cause)
