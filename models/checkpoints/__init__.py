"""Checkpoints: safe reading, and the format that training writes."""

from iebench.models.checkpoints.reading import read_checkpoint

__all__ = ["read_checkpoint"]
