"""Imports flow one way, and heavy libraries load only when they are used."""

import ast
import subprocess
import sys
from pathlib import Path

import weald

PACKAGE = Path(weald.__file__).parent
LAYERS = [
    ["runtime"],
    ["data"],
    ["model"],
    ["predict"],
    ["grow"],
    ["distributed"],
    ["estimators"],
    ["explain", "export"],
    ["cli"],
]
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            yield from (module.split(".")[1] for module in modules if module.startswith("weald."))


def test_no_package_imports_from_one_beside_or_above_it():
    wrong_way = {
        (str(path.relative_to(PACKAGE)), imported)
        for package in HEIGHTS
        for path in (PACKAGE / package).rglob("*.py")
        for imported in imported_packages(path)
        if imported != package and HEIGHTS[imported] >= HEIGHTS[package]
    }
    assert wrong_way == set()


def test_importing_weald_loads_no_optional_library():
    script = "import sys; from weald import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"dask", "duckdb", "matplotlib", "onnx", "polars", "safetensors", "skops"} & set(
        loaded.split()
    )
