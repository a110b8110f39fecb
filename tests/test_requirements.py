"""What pyproject.toml declares. `.ci/check-wheel` runs the commands on the lowest h5py and typer that it allows."""

import ast
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

tomllib = pytest.importorskip("tomllib")
ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(("name", "version"), [("h5py", "3.10.0"), ("h5py", "3.11.0"), ("typer", "0.15.0")])
def test_versions_that_crash_are_excluded(name, version):
    assert version not in REQUIRED[name].specifier


def test_every_requirement_has_a_lower_bound():
    assert [name for name, each in REQUIRED.items() if ">=" not in str(each.specifier)] == []


def test_every_installed_package_that_is_imported_is_declared():
    extras = [text for name, texts in PROJECT["optional-dependencies"].items() if name != "test" for text in texts]
    declared = {canonicalize_name(Requirement(text).name) for text in [*PROJECT["dependencies"], *extras]}
    imported = set()
    for folder in ["benchmark", "models", "render", "tools"]:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                    imported |= {re.sub(r"\..*", "", name) for name in names if name}
    homes = packages_distributions()
    others = (imported & homes.keys()) - sys.stdlib_module_names - {"iebench"}
    assert "h5py" in others
    assert [name for name in others if not declared & set(map(canonicalize_name, homes[name]))] == []
