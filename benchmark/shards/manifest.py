"""`manifest.json`: what a dataset is. It is written last, so a dataset that has one is whole."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import DamagedDatasetError, InputError, choose
from iebench.benchmark.latents import LATENT_NAMES, TRANSLATION

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WORK_FOLDER = ".unfinished"
KINDS = ("scenes", "images", "saliency")
REPAIR = "Run the command that built the dataset again to repair it, or copy the file afresh."


@dataclass(frozen=True)
class ShardInfo:
    path: str
    """`<split>/<number>.tar`, relative to the dataset."""
    size: int
    sha256: str
    objects: int
    samples: int

    @property
    def split(self) -> str:
        return self.path.partition("/")[0]


@dataclass(frozen=True)
class Manifest:
    kind: str
    """`scenes` (views with latents), `images`, or `saliency` (either, with a fourth channel)."""
    recipe: dict[str, Any]
    plan_id: str
    """A digest of the recipe and the planned objects. A build goes on only in a folder that has its own."""
    channel_order: str
    """`rgb`, or `bgr` where red and blue are exchanged as in the published files."""
    classes: list[str]
    members: list[str]
    factors: list[str]
    """The latents that vary."""
    shards: list[ShardInfo]
    """In the order of the index: each split's shards are adjacent."""
    index: dict[str, Any]
    """The `size` and `sha256` of index.h5."""
    failures: list[dict[str, str]] = field(default_factory=list)
    notices: list[dict[str, str]] = field(default_factory=list)
    format_version: int = FORMAT_VERSION

    @property
    def splits(self) -> dict[str, dict[str, int]]:
        """Each split's numbers of `objects`, `samples` and `shards`."""
        counts: dict[str, dict[str, int]] = {}
        for shard in self.shards:
            count = counts.setdefault(shard.split, {"objects": 0, "samples": 0, "shards": 0})
            count["objects"] += shard.objects
            count["samples"] += shard.samples
            count["shards"] += 1
        return counts

    @property
    def counts(self) -> dict[str, int]:
        totals = {name: sum(split[name] for split in self.splits.values()) for name in ["objects", "samples", "shards"]}
        return {**totals, "bytes": sum(shard.size for shard in self.shards), "failures": len(self.failures)}

    def shards_of(self, split: str) -> list[ShardInfo]:
        choose("split", split, self.splits)
        return [shard for shard in self.shards if shard.split == split]

    @property
    def image_member(self) -> str:
        # A saliency dataset may keep a source's `jpg` beside its own `png`.
        return "png" if "png" in self.members else "jpg"

    @property
    def has_latents(self) -> bool:
        return self.kind == "scenes" or bool(self.factors)

    @property
    def has_translation(self) -> bool:
        return any(name in self.factors for name in LATENT_NAMES[TRANSLATION])

    @property
    def fingerprint(self) -> str:
        """Equal for two datasets exactly when their shards, and the meaning of their channels, are."""
        content = [self.channel_order, [(shard.path, shard.sha256) for shard in self.shards]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def to_json(self) -> str:
        head = {"format_version": self.format_version, "kind": self.kind, "counts": self.counts, "splits": self.splits}
        return json.dumps({**head, **asdict(self)}, indent=1, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, content: bytes | str, location: str) -> "Manifest":
        """Parse a manifest; errors call it `location`."""
        try:
            stored = json.loads(content)
        except ValueError as error:
            raise DamagedDatasetError(f"{location} is not valid JSON ({error}). {REPAIR}") from None
        if not isinstance(stored, dict) or "format_version" not in stored:
            raise InputError(f"{location} is not an iebench manifest. Give a folder that iebench built.")
        if stored["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{location} has format version {stored['format_version']!r}; "
                f"this iebench reads version {FORMAT_VERSION}. Upgrade iebench."
            )
        try:
            values = {entry.name: stored[entry.name] for entry in fields(cls)}
            manifest = cls(**{**values, "shards": [ShardInfo(**shard) for shard in stored["shards"]]})
            manifest._check(stored["counts"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DamagedDatasetError(f"{location} has a missing or wrong field ({error}). {REPAIR}") from None
        return manifest

    def _check(self, stored_counts: dict[str, int]) -> None:
        for shard in self.shards:
            # Paths are joined to the dataset's folder, and must stay inside it.
            if not re.fullmatch(r"[\w-]+/\d+\.tar", shard.path):
                raise ValueError(f"shard path {shard.path!r}")
        valid = {
            "kind": self.kind in KINDS,
            "channel_order": self.channel_order in ["rgb", "bgr"],
            "counts": bool(self.shards) and self.counts == stored_counts,
            "index": {"size", "sha256"} <= self.index.keys(),
            "recipe": isinstance(self.recipe, dict),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise ValueError(name)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if (folder / MANIFEST).is_file():
            return cls.from_json((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        if (folder / WORK_FOLDER).is_dir():
            raise InputError(f"{folder} is an unfinished dataset. Run the command that builds it again to finish it.")
        found = f"has no {MANIFEST}" if folder.is_dir() else "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {found}. Give a dataset folder made by iebench render, saliency or import.")
