"""What users add: operators, passes, and files of those."""

import inspect
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from relaylite.errors import Diagnostic, Error, describe_raised, require_kind
from relaylite.ops.registered import UserFunction
from relaylite.ops.registry import ADDED
from relaylite.passes.base import PASSES, Pass
from relaylite.passes.pipeline import find_pass, passes
from relaylite.syntax.calls import is_built_in
from relaylite.syntax.lexer import keywords
from relaylite.syntax.reader import decode, parse_text, read_bytes

_OPERATOR_NAME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_PASS_NAME = re.compile(r"[^\W\d][\w.-]*")
_TABLES: tuple[dict[str, Any], ...] = (ADDED, PASSES)

_lock = threading.RLock()  # a plugin may load another
_loading: set[str] = set()
# What each file has put in each of the tables, by the file's real path.
_loaded: dict[str, list[dict[str, Any]]] = {}


def require_operator_name(name: str) -> None:
    require_kind(name, str, "name", 'a string such as "npu.roll"')
    if not _OPERATOR_NAME.fullmatch(name) or name in keywords():
        raise Error(f"expected an operator's name such as npu.roll, found {name!r}")
    _require_free(name)


def _require_free(name: str) -> None:
    if is_built_in(name) or name in ADDED:
        raise Error(f"there is an operator {name} already")
    _refuse_reserved(name)


def _refuse_reserved(name: str) -> None:
    if name.startswith("lower."):
        raise Error(f"{name} is taken: names that start with lower. are relaylite's own")


def add_operator(name: str, compute: Callable[..., Any], infer: Callable[..., Any] | None) -> None:
    _require_function(compute, name)
    if infer is not None:
        _require_function(infer, "infer")
    with _lock:
        _require_free(name)
        ADDED[name] = UserFunction(compute, infer)


def require_pass_name(name: str) -> None:
    require_kind(name, str, "name", 'a string such as "to-exp"')
    if not _PASS_NAME.fullmatch(name):
        raise Error(f"expected a pass's name such as to-exp, found {name!r}")
    if find_pass(name):
        raise Error(f"there is a pass {name} already")
    _refuse_reserved(name)


def add_pass(definition: Pass) -> None:
    _require_function(definition.declaration, definition.name)
    with _lock:
        require_pass_name(definition.name)
        PASSES[definition.name] = definition


def _require_function(function: Any, subject: str) -> None:
    try:
        inspect.signature(function)
    except (TypeError, ValueError):
        found = f"found {type(function).__name__}"
        raise Error(f"{subject}: expected a function with a signature, {found}") from None


def is_python(path: str) -> bool:
    return Path(path).suffix.lower() == ".py"


def load_file(path: str) -> None:
    """All or nothing. What the file had added before gives way, so it can be edited and loaded."""
    if not (is_python(path) or Path(path).suffix.lower() == ".rly"):
        raise Error(f"expected a plugin whose name ends in .py or .rly, found {path}")
    data, key = read_bytes(path), os.path.realpath(path)
    if is_python(path):
        passes()  # else the built-in ones might seem to be the plugin's
    with _lock:
        if key in _loading:
            return
        before = [(table, dict(table)) for table in (*_TABLES, _loaded)]
        try:
            _loading.add(key)
            _loaded[key] = _in_place_of(_loaded.get(key, []), data, path)
        except BaseException:
            for table, entries in before:
                table.clear()
                table.update(entries)
            raise
        finally:
            _loading.remove(key)


def _in_place_of(earlier: list[dict[str, Any]], data: bytes, path: str) -> list[dict[str, Any]]:
    for table, entries in zip(_TABLES, earlier):
        for name in [name for name, entry in entries.items() if table.get(name) is entry]:
            del table[name]
    others = [set(table) for table in _TABLES]
    (_run_python if is_python(path) else _read_definitions)(data, path)
    return [{n: x for n, x in table.items() if n not in old} for table, old in zip(_TABLES, others)]


def _run_python(data: bytes, path: str) -> None:
    """The module is in `sys.modules`, where dataclasses and annotations look for it."""
    module = ModuleType(f"relaylite_plugin_{len(sys.modules)}")
    module.__file__, sys.modules[module.__name__] = os.path.abspath(path), module
    try:
        exec(compile(data, path, "exec", dont_inherit=True), vars(module))
    except Error as error:
        note = Diagnostic(f"that is in the plugin {path}", severity="note")
        raise Error([*error.diagnostics, note]) from None
    except (Exception, SystemExit) as error:
        raise Error(f"the plugin {path} {describe_raised(error)}") from error


def _read_definitions(data: bytes, path: str) -> None:
    program = parse_text(decode(data), path, is_plugin=True)
    if (library := program.library) is None:
        raise Error(f"the plugin {path} has no definition such as def @npu.shifted(%x, %by)")
    for name in program.patterns:
        try:
            _require_free(name)
        except Error as error:
            raise Error(error.diagnostics[0].message, library.functions[name].span) from None
        ADDED[name] = library
