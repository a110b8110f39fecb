"""Marks that skip a test where an engine is not installed."""

import os
import shutil
from importlib.util import find_spec

import pytest

# Only absence skips: an engine that is installed and cannot start fails its tests.
needs_blender = pytest.mark.skipif(
    not shutil.which(os.environ.get("IEBENCH_BLENDER") or "blender"), reason="needs Blender 3.x"
)
needs_pyrender = pytest.mark.skipif(find_spec("pyrender") is None, reason="needs the pyrender extra")

ENGINES = ["fast", pytest.param("pyrender", marks=needs_pyrender), pytest.param("cycles", marks=needs_blender)]
