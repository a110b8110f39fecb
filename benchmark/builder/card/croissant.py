"""Croissant 1.0 metadata (mlcommons.org/croissant)."""

import json
from typing import Any

from iebench.benchmark.builder.card.provenance import provenance
from iebench.benchmark.shards import Manifest

_CROISSANT_TERMS = (
    "citeAs column data dataType equivalentProperty examples extract field fileProperty fileObject fileSet format "
    "includes isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace "
    "samplingRate separator source subField transform"
)
_CONTEXT: dict[str, Any] = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS.split()},
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
}
# A member's media type, and the type of its content.
_TYPES = {
    "jpg": ("image/jpeg", "sc:ImageObject"),
    "png": ("image/png", "sc:ImageObject"),
    "mask.png": ("image/png", "sc:ImageObject"),
    "cls": ("text/plain", "sc:Integer"),
    "json": ("text/plain", "sc:Text"),
}


def croissant(manifest: Manifest) -> str:
    about = provenance(manifest)
    shards = [
        {
            "@type": "cr:FileObject",
            "@id": shard.path,
            "name": shard.path,
            "contentUrl": shard.path,
            "contentSize": f"{shard.size} B",
            "encodingFormat": "application/x-tar",
            "sha256": shard.sha256,
        }
        for shard in manifest.shards
    ]
    kinds = [(split, member) for split in manifest.splits for member in manifest.members if member in _TYPES]
    metadata = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": about.title.replace(" ", "-"),
        "description": f"{about.summary} Records of one split share the field `key`. README.md has the recipe.",
        "version": f"{manifest.format_version}.0.0",
        "license": about.terms,
        "citeAs": " ".join(about.citations),
        "distribution": shards + [_file_set(manifest, *kind) for kind in kinds],
        "recordSet": [_record_set(*kind) for kind in kinds],
    }
    return json.dumps(metadata, indent=1) + "\n"


def _file_set(manifest: Manifest, split: str, member: str) -> dict[str, Any]:
    # Our keys end in a digit, which tells `png` from `mask.png`.
    pattern = "*[0-9].png" if member == "png" and "mask.png" in manifest.members else f"*.{member}"
    return {
        "@type": "cr:FileSet",
        "@id": f"{split}-{member}-files",
        "name": f"{split}-{member}-files",
        "containedIn": [{"@id": shard.path} for shard in manifest.shards_of(split)],
        "encodingFormat": _TYPES[member][0],
        "includes": pattern,
    }


def _record_set(split: str, member: str) -> dict[str, Any]:
    name = f"{split}-{member}"

    def field(field_name: str, data_type: str, file_property: str, **more: Any) -> dict[str, Any]:
        source = {"fileSet": {"@id": f"{name}-files"}, "extract": {"fileProperty": file_property}, **more}
        identifier = f"{name}/{field_name}"
        return {"@type": "cr:Field", "@id": identifier, "name": identifier, "dataType": data_type, "source": source}

    key = field("key", "sc:Text", "filename", transform={"regex": "^([^.]*)\\..*$"})
    return {
        "@type": "cr:RecordSet",
        "@id": name,
        "name": name,
        "field": [key, field("content", _TYPES[member][1], "content")],
    }
