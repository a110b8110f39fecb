from iebench.benchmark.shards import Manifest


def readme(manifest: Manifest) -> str:
    return ""


def croissant(manifest: Manifest) -> str:
    return "{}"
