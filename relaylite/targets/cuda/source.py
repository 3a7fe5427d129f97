"""The CUDA of one program: generated maps and folds, and the kernels that are made of them.

Kernels are templates, written by hand in kernels/. A program gets an instance for each use.
"""

from functools import cache
from pathlib import Path

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Var
from relaylite.ir.scalar import CScalar, c_literal, c_type
from relaylite.ops.reductions import Reduction
from relaylite.planning.fields import header
from relaylite.planning.maps import Map, converted, total_dtype
from relaylite.planning.target import Unsupported
from relaylite.targets.cuda import fields
from relaylite.targets.cuda.launches import MAX_OPERANDS

# The files that each template needs after those that all need.
TEMPLATES = {
    "Map": (),
    "Reduce": ("team.cuh", "reduction.cuh"),
    "Softmax": ("team.cuh", "rows.cuh"),
    "LayerNorm": ("team.cuh", "rows.cuh"),
    "TopK": ("team.cuh", "rows.cuh"),
    "Unfold": ("window.cuh",),
    "Window": ("window.cuh",),
    "Gather": ("gather.cuh",),
    "Attention": ("team.cuh", "attention.cuh"),
    "MergeParts": ("team.cuh", "attention.cuh"),
}
_HALVES = {DType.FLOAT16: "Float16", DType.BFLOAT16: "BFloat16"}


@cache
def _read(name: str) -> str:
    if name == "fields.cuh":
        return header(fields)
    return (Path(__file__).parent / "kernels" / name).read_text(encoding="utf-8")


def stored_type(dtype: DType) -> str:
    """The type of an element in memory."""
    return _HALVES.get(dtype) or c_type(dtype)


def reader(dtype: DType) -> str:
    """The type of a map that only reads a tensor."""
    return f"Read<{stored_type(dtype)}, {c_type(dtype)}>"


class CudaSource:
    """Collects a program's generated types and kernels. Equal ones are kept once."""

    def __init__(self) -> None:
        self._files = dict.fromkeys(
            ["scalar.cuh", "../../kernels/quantized.h", "fields.cuh", "map.cuh"]
        )
        self._names: dict[str, str] = {}  # by the definition's text, with @ for its name

    def _define(self, kind: str, text: str) -> str:
        return self._names.setdefault(text, f"{kind}_{len(self._names)}")

    def kernel(self, template: str, *arguments: str | int | DType) -> str:
        """The name of the kernel that runs `template<arguments>`."""
        self._files |= dict.fromkeys(TEMPLATES[template])
        spelled = ", ".join(map(_template_argument, arguments))
        return self._define(template.lower(), f"RL_KERNEL(@, {template}<{spelled}>)")

    def map(self, map: Map, given: Var | None = None) -> str:
        """A map's type. The value of `given` is not loaded: the kernel passes it to `apply`."""
        statements, root = map.statements()
        if not statements and map.leaves and given is None:
            return reader(map.root.tensor.dtype)
        number = {leaf: index for index, leaf in enumerate(map.leaves)}
        loaded = {i: stored_type(v.tensor.dtype) for (v, _), i in number.items() if v is not given}
        if len(loaded) > MAX_OPERANDS:
            raise Unsupported(f"its kernel takes up to {MAX_OPERANDS} operands")
        loads = [f"element<{type}>(in{i}, position)" for i, type in loaded.items()]
        extra = f", {c_type(given.tensor.dtype)} given" if given else ""
        lines = [
            "struct @ {",
            f"    typedef {c_type(map.root.tensor.dtype)} Value;",
            f"    struct Element {{{''.join(f' {type} x{i};' for i, type in loaded.items())} }};",
            "    idx count;",
            *(f"    Tensor in{i};" for i in loaded),
            "",
            "    RL_INLINE Element load(u32 position) const {",
            f"        return {{{', '.join(loads)}}};",
            "    }",
            f"    RL_INLINE Value apply(Element loaded{extra}) const {{",
            *(
                f"        const {c_type(leaf.var.tensor.dtype)} x{i} = "
                + (f"widened(loaded.x{i});" if i in loaded else "given;")
                for leaf, i in number.items()
            ),
            *(f"        {statement}" for statement in statements),
            f"        return {root};",
            "    }",
            "};",
        ]
        return self._define("Values", "\n".join(lines))

    def fold(self, op: Reduction, dtype: DType) -> str:
        """The type that says how a reduction combines its terms."""
        total = total_dtype(op, dtype)
        combined = op.combine().scalar(CScalar((total, total), total), "a", "b")
        assert combined is not None
        terms = "(uint64_t)terms" if dtype.is_unsigned else "terms"
        lines = [
            f"struct @ {{ /* {op.name} of {dtype} */",
            f"    typedef {c_type(total)} Total;",
            "    static RL_INLINE Total identity() {",
            f"        return {c_literal(op.identity(dtype), total)};",
            "    }",
            "    static RL_INLINE Total combine(Total a, Total b) {",
            f"        return {converted(combined, total)};",
            "    }",
            f"    static RL_INLINE {c_type(dtype)} conclude(Total total, idx terms) {{",
            f"        return ({c_type(dtype)})({f'total / {terms}' if op.averages else 'total'});",
            "    }",
            "};",
        ]
        return self._define("Fold", "\n".join(lines))

    def whole(self) -> str:
        """One file with every kernel that the program runs."""
        files = [f"/* ---- {name} ---- */\n{_read(name)}" for name in self._files]
        generated = [f"{text.replace('@', name)}\n" for text, name in self._names.items()]
        return "\n".join([*files, "/* ---- generated for this program ---- */\n", *generated])


def _template_argument(argument: str | int | DType) -> str:
    if isinstance(argument, DType):
        return stored_type(argument)
    return str(argument).lower() if isinstance(argument, int) else argument
