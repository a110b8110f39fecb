"""Checkpoints: safe reading, the format that training writes, and the encoder in one."""

from iebench.models.checkpoints.encoder import MethodEncoder, encoder_of, load_checkpoint
from iebench.models.checkpoints.format import is_checkpoint
from iebench.models.checkpoints.reading import read_checkpoint

__all__ = ["MethodEncoder", "encoder_of", "is_checkpoint", "load_checkpoint", "read_checkpoint"]
