"""`manifest.json`: what a dataset is. It is written last, so a dataset that has one is whole."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from iebench.benchmark.columns import Columns, LatentSchema
from iebench.benchmark.description import ChannelOrder, Description, Kind, Origin
from iebench.benchmark.errors import DamagedDatasetError, InputError, choose
from iebench.benchmark.io.file_kinds import DATASET, refuse_other_kind
from iebench.benchmark.io.versioned import StoredFile
from iebench.benchmark.latents import LATENT_NAMES
from iebench.benchmark.named_benchmarks import BenchmarkId

MANIFEST, HASHES = "manifest.json", "hashes.npy"
WORK_FOLDER = ".unfinished"
REPAIR = "Build the dataset again in the same way to repair it, or copy the file afresh."

_Count = Annotated[int, Field(ge=1, lt=2**63)]
_Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class ShardInfo:
    """One tar file of a dataset, as the manifest records it."""

    path: Annotated[str, Field(pattern=r"^[\w-]+/\d+\.tar$")]
    """It is joined to the dataset's folder, and must stay inside it."""
    size: _Count
    sha256: _Sha256
    objects: _Count
    samples: _Count

    @property
    def split(self) -> str:
        return self.path.partition("/")[0]


@dataclass(frozen=True)
class Checksum:
    """A file's size and SHA-256."""

    size: _Count
    sha256: _Sha256


@dataclass(frozen=True)
class Remark:
    """A note on one object: why it failed, or what was repaired in it."""

    synset: str
    model: str
    shard: str
    reason: str

    def __str__(self) -> str:
        return f"{self.synset}/{self.model}: {self.reason}".lstrip("/")


class Manifest(StoredFile):
    """The content of `manifest.json`: a dataset's specification, origin and files."""

    TITLE, REMEDY, DAMAGE = "an iebench manifest", REPAIR, DamagedDatasetError

    kind: Kind
    recipe: dict[str, Any]
    """The dataset's specification: all that decides its bytes."""
    origin: Origin
    plan_id: Annotated[str, Field(pattern=r"^\w+$")]
    """A digest of the specification and the planned objects. A build goes on only in a folder that has its own."""
    channel_order: ChannelOrder
    classes: list[str]
    members: list[str]
    latents: list[str] = list(LATENT_NAMES)
    """The columns of the index's latents: the ten published ones and any further factors, or else a table's."""
    factors: list[str]
    """The latents that vary."""
    shards: Annotated[list[ShardInfo], Field(min_length=1)]
    """In the order of the index: each split's shards are adjacent."""
    index: Checksum
    hashes: Checksum | None = None
    failures: list[Remark] = []
    notices: list[Remark] = []
    benchmark: BenchmarkId | None = None
    """The named benchmark that it was verified to be. A dataset that is made from it does not inherit this."""

    @classmethod
    def migrate(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields if "origin" in fields else {**fields, "origin": asdict(origin_of_older_file(fields["recipe"]))}

    @model_validator(mode="wrap")
    @classmethod
    def _agrees_with_its_counts(cls, fields: Any, validate: Any) -> "Manifest":
        manifest: Manifest = validate(fields)
        if isinstance(fields, dict) and fields.get("counts", manifest.counts) != manifest.counts:
            raise ValueError("counts")
        if manifest.columns is None and len(manifest.latents) < len(LATENT_NAMES):
            raise ValueError("latents: some of the ten published latents are missing")
        if manifest.columns is not None and manifest.latents != [column.name for column in manifest.columns]:
            raise ValueError("latents: they are not the columns of the origin")
        if not set(manifest.factors) <= set(manifest.latents):
            raise ValueError("factors: one is not among the latents")
        return manifest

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
    def description(self) -> Description:
        if self.columns is not None:
            schema = LatentSchema(self.columns, from_table=True)
        elif self.kind == "scenes" or self.factors:
            schema = LatentSchema.rendered(self.latents, self.factors)
        else:
            schema = LatentSchema()  # plain images store ten zeros
        return Description(
            kind=self.kind,
            origin=self.origin,
            specification=self.recipe,
            schema=schema,
            varied=self.factors,
            classes=self.classes,
            members=self.members,
            channel_order=self.channel_order,
            has_several_views=any(shard.samples > shard.objects for shard in self.shards),
        )

    @property
    def columns(self) -> Columns:
        return self.origin.columns

    @property
    def fingerprint(self) -> str:
        """Equal for two datasets exactly when their shards, and the meaning of their channels and columns, are."""
        content: list[Any] = [self.channel_order, [(shard.path, shard.sha256) for shard in self.shards]]
        content += map(asdict, self.columns or ())
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def to_json(self) -> str:
        head = {"format_version": self.format_version, "kind": self.kind, "counts": self.counts, "splits": self.splits}
        fields = self.model_dump(exclude=None if self.benchmark else {"benchmark"})
        return json.dumps({**head, **fields}, indent=1, allow_nan=False) + "\n"

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if (folder / MANIFEST).is_file():
            return cls.from_json((folder / MANIFEST).read_bytes(), folder / MANIFEST)
        if (folder / WORK_FOLDER).is_dir():
            raise InputError(f"{folder} is an unfinished dataset. Build it again in the same way to finish it.")
        remedy = "Give a folder made by `render_dataset()`, `add_saliency()` or `import_dataset()`."
        refuse_other_kind(folder, DATASET, remedy)
        found = f"has no {MANIFEST}" if folder.is_dir() else "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {found}. {remedy}")


def is_dataset(folder: Path) -> bool:
    """Whether iebench built this folder, or began to. Other people's folders may have a manifest.json of their own."""
    manifest = folder / MANIFEST
    return (folder / WORK_FOLDER).is_dir() or (manifest.is_file() and b'"format_version"' in manifest.read_bytes())


def origin_of_older_file(recipe: dict[str, Any]) -> Origin:
    """Manifests and exports that store no origin have it spread over their `recipe`."""
    source = recipe.get("source")
    if source == "shards":
        origin = replace(origin_of_older_file(recipe["source_recipe"]), parent=recipe["source_fingerprint"])
    else:
        name = source.get("name", source.get("source")) if isinstance(source, dict) else source
        origin = Origin(name or "unknown", recipe.get("engine"), recipe.get("preset"), recipe.get("sweep"))
    return replace(origin, split=recipe.get("split"), saliency_model=recipe.get("model"))


def files_of_render(spec: Mapping[str, Any]) -> list[str]:
    """The arguments of `render_dataset` that named files. A stored specification does not say where those lie."""
    used = {
        "shapenet": spec["source"].get("name") == "shapenet",
        "meshes": spec["source"].get("name") == "meshes",
        "backgrounds": "backgrounds" in spec,
        "latents": "latents_sha256" in spec,
        "split": str(spec.get("split")).startswith("file:"),
    }
    return [name for name in used if used[name]]
