"""Imports point down the list of layers, and heavy libraries are loaded only when needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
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
    "editor view quantizing",
    "inputs standalone",
    "onnx tflite",
    "importing",
    "runtime",
    "targets",
    "planning",
    "passes",
    "syntax checker interpreter",
    "ops values formats",
    "ir",
    "errors limits",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def names_imported(source, package):
    """What a module of `package` imports from relaylite: at its top, in a function or for types."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            names += [[*base, *module, alias.name] for alias in node.names]
    return [parts[1:] for parts in names if parts[0] == "relaylite"]


def layers_imported(source, package):
    names = names_imported(source, package)
    return {parts[0] if parts and parts[0] in DEPTH else "__init__" for parts in names}


def file_of(parts):
    """The file of a dotted name: that of a module, or of something that a module defines."""
    path = PACKAGE.joinpath(*parts)
    files = [path / "__init__.py", path.with_suffix(".py")]
    return next((file for file in files if file.is_file()), None) or file_of(parts[:-1])


def test_no_modules_import_each_other():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        package = ["relaylite", *path.relative_to(PACKAGE).parent.parts]
        imports[path] = set(map(file_of, names_imported(path.read_text("utf-8"), package)))
    assert file_of(["checker", "terms"]) in imports[file_of(["checker", "solver", "Solver"])]
    TopologicalSorter(imports).prepare()  # its CycleError names the files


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


def test_the_commands_leave_programs_and_tensors_to_the_library():
    for path in PACKAGE.glob("cli/*.py"):
        imported = layers_imported(path.read_text("utf-8"), ["relaylite", "cli"])
        assert not imported & {"checker", "formats", "interpreter", "onnx", "syntax", "values"}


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
    assert not loaded & {"cupy", "onnx", "pygls", "pygments", "rich", "scipy", "tflite", "typer"}
