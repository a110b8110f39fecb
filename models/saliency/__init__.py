"""Saliency maps of images: DeepGaze IIE, or a classical model that needs no weights."""

from iebench.models.saliency.model import SaliencyModel
from iebench.models.saliency.settings import SaliencySettings

__all__ = ["SaliencyModel", "SaliencySettings"]
