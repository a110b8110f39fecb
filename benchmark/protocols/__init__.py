"""The evaluation protocols: an encoder and a dataset go in, scores with their intervals come out."""

from iebench.benchmark.protocols.encoder import Preprocessing, Provenance, SaccadePolicy

__all__ = ["Preprocessing", "Provenance", "SaccadePolicy"]
