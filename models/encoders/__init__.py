"""From anyone's checkpoint to an encoder that the protocols can score."""

from iebench.models.encoders.loading import load_encoder

__all__ = ["load_encoder"]
