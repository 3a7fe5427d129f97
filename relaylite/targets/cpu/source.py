"""The C of one program: generated map bodies and folds, and the hand-written files it needs."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from relaylite.ir.dtypes import DType
from relaylite.ir.scalar import CScalar, c_literal, c_type
from relaylite.ops.reductions import Position, Reduction
from relaylite.planning.fields import header
from relaylite.planning.maps import Map, converted, total_dtype
from relaylite.targets.cpu import fields

# Each is compiled once for a machine, and only when a program first needs it.
LIBRARIES = {
    "core": (
        *("threads.c", "plan.c", "map.c", "stream.c", "reduce.c", "scan.c", "copy.c"),
        *("progression.c", "recast.c"),
    ),
    "products": ("product.c", "few_rows.c", "thin.c", "winograd.c", "attention.c"),
    "signals": ("winograd_1d.c",),
    "windows": ("window.c",),
    "integer products": ("integer_product.c", "integer_winograd.c"),
    "integer windows": ("integer_window.c",),
    "nibbles": ("nibbles.c",),
    "planes": ("planes.c",),
    "gathers": ("gather.c", "scatter.c", "in_order.c", "sampling.c", "resize.c"),
    "rows": ("rows.c", "top_k.c"),
}

_INCLUDE = re.compile(r'^#include "([\w./]+)"\n|^#pragma once\n', re.MULTILINE)


@cache
def kernel_text(name: str) -> str:
    """One of the files in kernels/, by the name that others include it with."""
    if name == "fields.h":
        return header(fields)
    return (Path(__file__).parent / "kernels" / name).read_text(encoding="utf-8")


def amalgamate(files: Iterable[str]) -> str:
    """Hand-written files as one text, with each of our headers in place of its first include."""
    seen = set()

    def expand(name: str | None) -> str:
        if name is None or name in seen:
            return ""
        seen.add(name)
        return f"\n/* ---- {name} ---- */\n" + _INCLUDE.sub(
            lambda m: expand(m[1]), kernel_text(name)
        )

    return "".join(map(expand, files))


def _combining(op: Reduction, dtype: DType) -> tuple[list[str], str]:
    """The function that joins two totals, and the arguments that both templates start with."""
    total = total_dtype(op, dtype)
    combined, type = op.combine().scalar(CScalar((total, total), total), "a", "b"), c_type(total)
    assert combined is not None
    lines = [
        f"/* {op.name} of {dtype} */",
        f"RL_INLINE {type} @_combine({type} a, {type} b) {{",
        f"    return {converted(combined, total)};",
        "}",
    ]
    return lines, f"@, {c_type(dtype)}, {type}, {c_literal(op.identity(dtype), total)}, @_combine"


class CSource:
    """Collects a program's generated functions. Equal ones are kept once."""

    def __init__(self) -> None:
        self.libraries = {"core"}
        self._names: dict[str, str] = {}  # by the function's text, with @ for its name

    def _define(self, kind: str, text: str) -> str:
        return self._names.setdefault(text, f"{kind}_{len(self._names)}")

    def body(self, map: Map) -> str | None:
        """The name of a map's `Body`, or None if it only reads its leaf."""
        statements, root = map.statements()
        if not statements and map.leaves:
            return None
        inputs = [c_type(leaf.var.tensor.dtype) for leaf in map.leaves]
        unread = "" if inputs else "UNUSED "
        lines = [
            f"RL_EXPORT void @(idx count, {unread}const void *const *in, void *out) {{",
            *(f"    const {type} *in{i} = in[{i}];" for i, type in enumerate(inputs)),
            f"    {c_type(map.root.tensor.dtype)} *result = out;",
            "#pragma omp simd",
            "    for (idx i = 0; i < count; i++) {",
            *(f"        const {type} x{i} = in{i}[i];" for i, type in enumerate(inputs)),
            *(f"        {statement}" for statement in statements),
            f"        result[i] = {root};",
            "    }",
            "}",
        ]
        return self._define("map", "\n".join(lines))

    def fold(self, op: Reduction, dtype: DType) -> str:
        """The name of a reduction's `Fold`."""
        (combine, arguments), total = _combining(op, dtype), c_type(total_dtype(op, dtype))
        count = "(uint64_t)count" if dtype.is_unsigned else "count"
        lines = [
            *combine,
            f"RL_INLINE {c_type(dtype)} @_conclude({total} total, UNUSED idx count) {{",
            f"    return ({c_type(dtype)})({f'total / {count}' if op.averages else 'total'});",
            "}",
            f"DEFINE_FOLD({arguments}, @_conclude);",
        ]
        return self._define("fold", "\n".join(lines))

    def position(self, op: Position, dtype: DType) -> str:
        """The name of the `Fold` that finds where an extreme is."""
        extreme, identity = self.fold(op.extreme(), dtype), op.extreme().identity(dtype)
        arguments = [c_type(dtype), extreme, c_literal(identity, dtype), f"{extreme}_combine"]
        return self._define(
            "fold", f"DEFINE_POSITION(@, {', '.join(arguments)}, {op.select_last_index:d});"
        )

    def running(self, op: Reduction, dtype: DType, is_exclusive: bool) -> str:
        """The name of the `Running` that gives each of a reduction's partial results."""
        combine, arguments = _combining(op, dtype)
        return self._define(
            "scan", "\n".join([*combine, f"DEFINE_RUNNING({arguments}, {is_exclusive:d})"])
        )

    def summing(self, definition: str) -> str:
        """The name of the `Summing` that one of the templates of direct.h defines."""
        return self._define("summing", definition)

    def functions(self) -> dict[str, str]:
        """The text of each generated function, by its name. None needs a later one."""
        return {name: text.replace("@", name) for text, name in self._names.items()}

    def generated(self) -> str:
        """A file with the generated functions, or nothing if there are none."""
        return self._with_files([]) if self._names else ""

    def whole(self) -> str:
        """One file with everything that the program runs."""
        names = [name for name in LIBRARIES if name in self.libraries]
        return self._with_files([file for name in names for file in LIBRARIES[name]])

    def _with_files(self, files: list[str]) -> str:
        functions = self.functions().values()
        prelude = amalgamate(["scalar.h", "reduction.h", *files])
        return (
            "\n\n".join([prelude, "/* ---- generated for this program ---- */", *functions]) + "\n"
        )
