"""Imports point down the list of layers, and heavy libraries are loaded only when needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import relaylite

PACKAGE = Path(relaylite.__file__).parent
# From the top. Those on one line do not import each other either.
LAYERS = [
    "__main__",
    "cli",
    "__init__",
    "api",
    "workbench",
    "editor view",
    "inputs",
    "onnx",
    "runtime",
    "codegen",
    "passes",
    "syntax checker interpreter",
    "ops values formats",
    "ir",
    "errors limits",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def layers_imported(source, package):
    """The layers that a module of `package` imports, at its top or within a function."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            names += [[*base, *module, alias.name] for alias in node.names]
    inner = [parts[1:2] for parts in names if parts[0] == "relaylite"]
    return {parts[0] if parts and parts[0] in DEPTH else "__init__" for parts in inner}


def test_imports_point_down():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        assert parts[0] in DEPTH, f"{parts[0]} has no place among the layers"
        imported = layers_imported(path.read_text("utf-8"), ["relaylite", *parts[:-1]])
        upward += [
            f"{'/'.join(parts)} imports {layer}"
            for layer in imported - {parts[0]}
            if DEPTH[layer] <= DEPTH[parts[0]]
        ]
    assert upward == []


@pytest.mark.parametrize(
    ("source", "layers"),
    [
        ("import relaylite.passes.inline, numpy", {"passes"}),
        ("def late():\n from relaylite.runtime.runner import Runner", {"runtime"}),
        ("from relaylite import api, parse", {"api", "__init__"}),
        ("import relaylite", {"__init__"}),
        ("from ..cli import main; from . import types", {"cli", "ir"}),
    ],
)
def test_every_spelling_of_an_import_is_seen(source, layers):
    assert layers_imported(source, ["relaylite", "ir"]) == layers


def test_a_simple_run_loads_no_heavy_library():
    script = """if True:
        import sys, relaylite
        relaylite.compile(relaylite.parse("def @main(%x: float32) { %x * %x }"), opt_level=1)(2)
        print(*sys.modules)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    loaded = set(done.stdout.split())
    assert "relaylite.runtime.runner" in loaded
    assert not loaded & {"cupy", "onnx", "pygls", "pygments", "rich", "scipy", "typer"}
