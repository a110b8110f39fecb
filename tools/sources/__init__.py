"""Plain images as items for the builder: STL-10, and folders or archives of pictures."""

from iebench.tools.sources.folder import ImageFolderSource
from iebench.tools.sources.source import ImageSource
from iebench.tools.sources.stl10 import Stl10Source

__all__ = ["ImageFolderSource", "ImageSource", "Stl10Source"]
