"""Where a dataset comes from. Comparability, licence texts and citations follow from this."""

from dataclasses import dataclass, replace
from typing import Any

from iebench.benchmark.columns import Columns


@dataclass(frozen=True)
class Origin:
    source: str = "unknown"
    """`shapenet`, `meshes`, `demo`, `3diebench` (a published tree), `stl10`, `cifar100`, `tiny-imagenet`, `folder` or
    `webdataset`."""
    engine: str | None = None
    """What drew the images, if iebench did."""
    preset: str | None = None
    sweep: str | None = None
    split: str | None = None
    """`hash`, `published`, `folders`, or `file:` and a digest."""
    saliency_model: str | None = None
    parent: str | None = None
    """The fingerprint of the dataset whose images these are, with maps added."""
    columns: Columns = None
    """What its latents are, if they come from a user's table."""
    trajectory: bool = False
    """Whether each object's views are a path, which is read in order."""

    @property
    def has_deepgaze_maps(self) -> bool:
        return (self.saliency_model or "").startswith("deepgaze")


def origin_of_older_file(recipe: dict[str, Any]) -> Origin:
    """Manifests and exports that store no origin have it spread over their `recipe`."""
    source = recipe.get("source")
    if source == "shards":
        origin = replace(origin_of_older_file(recipe["source_recipe"]), parent=recipe["source_fingerprint"])
    else:
        name = source.get("name", source.get("source")) if isinstance(source, dict) else source
        origin = Origin(name or "unknown", recipe.get("engine"), recipe.get("preset"), recipe.get("sweep"))
    return replace(origin, split=recipe.get("split"), saliency_model=recipe.get("model"))
