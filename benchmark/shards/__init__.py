"""The stored format: tar shards, a manifest and an index. Nothing here imports torch."""

from iebench.benchmark.shards.index import Index
from iebench.benchmark.shards.manifest import FORMAT_VERSION, Manifest, ShardInfo
from iebench.benchmark.shards.reader import ShardReader, decode_image
from iebench.benchmark.shards.samples import Sample, make_sample, sample_key

__all__ = [
    "FORMAT_VERSION",
    "Index",
    "Manifest",
    "Sample",
    "ShardInfo",
    "ShardReader",
    "decode_image",
    "make_sample",
    "sample_key",
]
