"""What a dataset says about itself to people (`README.md`) and to catalogues (`croissant.json`)."""

from iebench.benchmark.builder.card.croissant import croissant
from iebench.benchmark.builder.card.readme import readme

__all__ = ["croissant", "readme"]
