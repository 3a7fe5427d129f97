"""What a built model's caller reads: its header, and the example."""

import math
from collections.abc import Iterator, Sequence

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import formula_of
from relaylite.ir.scalar import c_literal, in_comment
from relaylite.ir.sizes import substituted
from relaylite.planning.steps import Plan
from relaylite.planning.views import View
from relaylite.standalone.interface import End, Interface
from relaylite.standalone.memory import box_of
from relaylite.standalone.model import Model
from relaylite.standalone.plans import Shared
from relaylite.standalone.ranges import range_of
from relaylite.standalone.spelling import INDENT
from relaylite.standalone.templating import filled

_STORED = {DType.BOOL: ", as 0 or 1", DType.FLOAT16: ", as bits", DType.BFLOAT16: ", as bits"}


def _views(plan: Plan) -> list[View]:
    return [*plan.inputs, *plan.results]


def _ends(interface: Interface) -> list[End]:
    return [*interface.inputs, *interface.results]


def _declared(name: str, params: Sequence[str]) -> str:
    return f"int {name}(\n" + ",\n".join(INDENT + param for param in params) + ")"


def run_declaration(interface: Interface) -> str:
    params = ["void *workspace", *(f"int64_t {size.c_name}" for size in interface.sizes)]
    params += [f"const {end.element} *{end.c_name}" for end in interface.inputs]
    params += [f"{end.element} *{end.c_name}" for end in interface.results]
    return _declared(f"{interface.name}_run", params)


def shapes_declaration(interface: Interface) -> str:
    params = [f"int64_t {size.c_name}" for size in interface.sizes]
    params += [f"int64_t *{end.c_name}_shape" for end in interface.results]
    return _declared(f"{interface.name}_shapes", params)


def _macro(interface: Interface, end: End, what: str) -> str:
    return f"{interface.prefix}_{end.c_name.upper()}_{what}"


def _most_elements(model: Model, position: int) -> int:
    counts = [(_views(plan)[position].size, box_of(model, plan)) for plan in model.plans]
    return max(range_of(formula_of(count), box)[1] for count, box in counts)


def _end_macros(shared: Shared, position: int, end: End) -> Iterator[str]:
    model, interface = shared.model, shared.model.interface
    sizes = map(formula_of, _views(model.plans[0])[position].shape)
    shape = ", ".join(map(shared.speller(model.plans[0]).formula, sizes))
    if position < len(interface.inputs):
        names: dict[object, str] = {size.name: size.c_name for size in interface.sizes}
        shape = ", ".join(names.get(dim, str(dim)) for dim in end.type.shape)
    dtype, scale = end.type.dtype, end.scale
    codes = f", scale {scale.scale:.9g}, zero point {scale.zero}" if scale else ""
    described = f"shape ({shape}), {dtype}{_STORED.get(dtype, '')}{codes}"
    yield f"\n/* {end.c_name} is {in_comment(end.label)}: {described} */"
    yield f"#define {_macro(interface, end, 'COUNT')} {_most_elements(model, position)}"
    if scale:
        yield f"#define {_macro(interface, end, 'SCALE')} {c_literal(scale.scale, DType.FLOAT32)}"
        yield f"#define {_macro(interface, end, 'ZERO_POINT')} ({scale.zero})"


def header_text(shared: Shared, workspace: int, stack: int | None) -> str:
    interface, macros = shared.model.interface, []
    if stack:
        macros += ["/* The most stack that a call takes, on a 32-bit CPU and with optimisation. */"]
        macros += [f"#define {interface.prefix}_STACK_BYTES {stack}"]
    for name, c_name, most in interface.sizes:
        macros += [f"\n/* {c_name} is the size {in_comment(name)} */"]
        macros += [f"#define {interface.prefix}_{c_name.upper()}_MAX {most}"]
    for position, end in enumerate(_ends(interface)):
        macros += _end_macros(shared, position, end)
    shapes = "\n/* The shape of each result for these sizes, with an element for each axis. */\n"
    return filled(
        "model.h",
        interface,
        cpu=shared.model.machine.name,
        workspace=workspace,
        weights=shared.weights.nbytes,
        macros="\n".join(macros),
        run=run_declaration(interface),
        shapes=f"{shapes}{shapes_declaration(interface)};\n" * bool(interface.sizes),
    )


def _printed_as(dtype: DType) -> str:
    """In the narrowest way, since a small C library may print neither floats nor 64 bits."""
    if dtype.is_float:
        return '"%#x", unsigned' if dtype.is_half else '"%.9g", double'
    longs = 1 + (dtype.size == 8)
    letter, sign = ("u", "unsigned ") if dtype.is_unsigned else ("d", "")
    return f'"%{"l" * longs}{letter}", {sign}{" ".join(["long"] * longs)}'


def example_text(model: Model) -> str:
    """It runs the model at the sizes of the first plan's example."""
    interface, sizes = model.interface, dict(zip(model.symbols, model.example))
    ends, taken = _ends(interface), len(interface.inputs)
    counts = [substituted(formula_of(math.prod(v.shape)), sizes) for v in _views(model.plans[0])]
    buffers = [
        f"static {end.element} {end.c_name}[{_macro(interface, end, 'COUNT') if count else 1}];"
        for end, count in zip(ends, counts)
    ]
    fills = [
        f"if (argc > {n} && !fill({name}, {count} * sizeof *{name}, argv[{n}])) return 2;"
        for n, (name, count) in enumerate(zip([e.c_name for e in interface.inputs], counts), 1)
    ]
    shows = [
        f"SHOW({end.c_name}, {count}, {_printed_as(end.type.dtype)});"
        for end, count in zip(interface.results, counts[taken:])
    ]
    return filled(
        "main.c",
        interface,
        buffers="\n".join(buffers),
        inputs=taken,
        most_words=taken + 1,
        fills="\n".join(INDENT + line for line in fills),
        arguments=", ".join(["workspace", *map(str, model.example), *(e.c_name for e in ends)]),
        shows="\n".join(INDENT + line for line in shows),
    )
