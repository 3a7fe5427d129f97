"""Write docs/operators.md from the definitions of the operators.

usage: python scripts/operator_reference.py
"""

import inspect
from pathlib import Path

from relaylite.editor.signatures import description, signature
from relaylite.ir.operator import Op
from relaylite.ops.registry import operators

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

`python scripts/operator_reference.py` writes this page from the definitions in `relaylite/ops/`.
Change those, not the page.

- A call has its operands, then its attributes, shown here with their defaults. `...` marks an
  attribute that is required, `[%x]` an optional operand, and `(tensors...)` one tuple of tensors.
- Operands that are combined have the same dtype. Nothing is promoted, not even a literal: `2` is
  int32 and `2f` is float32. A negative axis counts from the end.
- Sizes may be `?` or named. Whatever cannot be checked beforehand is checked when the operator
  runs, and a failure is an error at its line.
- **Fusion** is how an operator shares a kernel with others: from `elementwise`, `broadcast` and
  `injective` through `reduce` to `out`, which takes elementwise operators on its output, and
  `opaque`, which stands alone.
- **Precision** is what `to-mixed-precision` does to its float operands: narrow them `always`,
  `never`, or only if they all are narrow already (`follow`).
"""


def families() -> dict[str, list[type[Op]]]:
    """The public operators by the title of their file, both in alphabetical order."""
    found: dict[str, list[type[Op]]] = {}
    for name, op in sorted(operators().items()):
        if not name.startswith("lower."):
            title = op.__module__.rpartition(".")[2].replace("_", " ").capitalize()
            found.setdefault(title, []).append(op)
    return dict(sorted(found.items()))


def contents_row(title: str, ops: list[type[Op]]) -> str:
    names = " ".join(f"`{op.name}`" for op in ops)
    return f"| [{title}](#{title.lower().replace(' ', '-')}) | {names} |"


def operator_row(op: type[Op]) -> str:
    meaning = description(op).replace("\n\n", " ").replace("|", "\\|")
    return f"| `{signature(op)}` | {meaning} | {op.fusion.name.lower()} | {op.precision.value} |"


def section(title: str, ops: list[type[Op]]) -> list[str]:
    summary = (inspect.getdoc(inspect.getmodule(ops[0])) or "").partition("\n")[0]
    heading = ["", f"## {title}", "", summary, ""]
    columns = ["| Operator | Meaning | Fusion | Precision |", "|---|---|---|---|"]
    return heading + columns + [operator_row(op) for op in ops]


def reference() -> str:
    lines = [INTRODUCTION, "| Family | Operators |", "|---|---|"]
    lines += [contents_row(title, ops) for title, ops in families().items()]
    for title, ops in families().items():
        lines += section(title, ops)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
