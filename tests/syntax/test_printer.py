"""Printing loses nothing, and what is printed reads back as the same text."""

import random
from dataclasses import replace

import numpy as np
import pytest

from relaylite.checker.check import check_program
from relaylite.ir import nodes as ir
from relaylite.ir.dtypes import DType
from relaylite.ir.traversal import all_bindings
from relaylite.ops.registry import operators
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_text
from tests.support import assert_same, run


def printed(program, **options):
    """The text of a program once it is checked, which has to be a fixed point."""
    text = print_program(check_program(program), **options)
    assert print_program(check_program(parse_text(text)), **options) == text
    return text


def tuple_of(arrays):
    bindings = [ir.Binding(ir.Var(), ir.Constant(array)) for array in arrays]
    bindings.append(ir.Binding(ir.Var(), ir.Tuple(tuple(binding.var for binding in bindings))))
    return ir.Program({"main": ir.Function(ir.Block((), tuple(bindings), bindings[-1].var))})


def constants(text):
    exprs = [binding.expr for binding in all_bindings(parse_text(text))]
    return [getattr(e, "value", None) for e in exprs if isinstance(e, ir.Constant | ir.Omitted)]


def renamed(text, name):
    """The program with every local variable called `name`, as passes may leave it."""
    program = parse_text(text)
    for binding in all_bindings(program):
        for var in (binding.var, *(p for block in binding.expr.blocks for p in block.params)):
            var.name = var.name and name
    return program


def test_layout():
    text = """type Light { Red, Dim(float32) }
    def @main(%x.1: Tensor[(n), float32], %l: Light) {
      let %k = match (%l) { Dim(%a) => %a, _ => 1.0 };
      fn (%p, Primitive=1) { clip(%p * %k, a_min=0, a_max=6) }(%x.1)
    }"""
    assert print_program(parse_text(text)) == (
        '#[version = "0.0.5"]\n'
        "type Light {\n  Red,\n  Dim(float32),\n}\n\n"
        "def @main(%x.1: Tensor[(n), float32], %l: Light[]) {\n"
        "  let %k = (match (%l) {\n"
        "    Dim(%a) => {\n      %a\n    },\n"
        "    _ => {\n      1f\n    },\n"
        "  });\n"
        "  %1 = fn (%p, Primitive=1) {\n"
        "    %0 = multiply(%p, %k);\n"
        "    clip(%0, a_min=0f, a_max=6f)\n"
        "  };\n"
        "  %1(%x.1)\n"
        "}\n"
    )


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize("dtype", DType)
def test_every_bit_of_a_constant_survives(dtype, metadata):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 40 * dtype.size)
    values = bits.astype("uint8").view(dtype.numpy)
    special = [0.0, -0.0, np.nan, np.inf, -np.inf, 7.038531e-26] if dtype.is_float else dtype.bounds
    arrays = [np.array(value, dtype.numpy) for value in (*values, *special)]
    arrays += [values[:6].reshape(2, 3).T, values[:0]]
    found = constants(printed(tuple_of(arrays), metadata=metadata))
    assert [(a.dtype, a.shape, a.tobytes()) for a in found] == [
        (a.dtype, a.shape, a.tobytes()) for a in arrays
    ]


def test_without_metadata_only_large_constants_are_left_out():
    large, small = np.ones((5, 5), "float32"), np.arange(3)
    text = printed(tuple_of([large, small, large]), metadata=False)
    assert text.count("meta[relay.Constant][0] /* ty=Tensor[(5, 5), float32] */") == 2
    assert [value is None for value in constants(text)] == [True, False, True]


def test_types_are_comments():
    text = printed(parse_text("fn (%x: int8) { (%x, 1f).0 }"), types=True)
    assert "%0 = (%x, 1f /* ty=float32 */) /* ty=(int8, float32) */;" in text


@pytest.mark.parametrize(
    "name", ["0", "0.1", "a b", 'q"\n', "x:y", "if", "é", "a-malformed-ir", ""]
)
def test_the_names_of_parameters_never_change(name):
    program = parse_text("def @main(%x: (int8, int8)) { -%x.0 + %x.1 }")
    program.functions["main"].params[0].name = name
    assert parse_text(printed(program)).functions["main"].params[0].name == name


@pytest.mark.parametrize("name", ["x", "x.1", "let", "3", "v"])
def test_names_that_clash_are_told_apart(name):
    text = """def @main(%x: (int32, int32), %x.1: int32) {
      let %a = (%x).1; let %b = %a * 10;
      let %f = fn (%p, %q) { %a + %b + %p * %q + %x.1 };
      %f(100, %x.0)
    }"""
    assert run(printed(renamed(text, name)), (np.int32(3), np.int32(2)), np.int32(4000)) == 4322


def test_a_constructor_does_not_hide_an_operator():
    text = "type Step { add, stay } def @main() { match (add) { add => 1 + 2, stay => 0 } }"
    assert run(printed(parse_text(text))) == 3


def test_attributes_are_printed_as_they_will_be_read():
    program = parse_text("fn (%x: float32) { abs(%x) }")
    binding = program.functions["main"].body.bindings[0]
    binding.expr = replace(binding.expr, op=operators()["clip"](a_min=0, a_max=0.1 + 0.2))
    assert "a_min=0f, a_max=0.30000000000000004f" in printed(program)


def test_a_value_is_not_sunk_into_the_loop_that_uses_it():
    program = parse_text("fn (%x: float32) { let %e = exp(%x); fn () { %e } }")
    program.functions["main"].body.bindings[0].var.name = None
    assert "let %v: float32 = exp(%x);" in printed(program)


def random_body(rng, numbers, depth):
    """Lets that read and write the cell %r, through branches, closures and recursion."""
    numbers, lines = list(numbers), []
    for position in range(rng.randrange(1, 6)):
        a, b, name = rng.choice(numbers), rng.choice(numbers), f"%n{depth}_{position}"
        choices = [f"{a} * 3 + {b}", "ref_read(%r)", a, f"{{ ref_write(%r, {a} + 1); {b} }}"]
        if depth < 2:
            first, second = (random_body(rng, numbers, depth + 1) for _ in range(2))
            choices += [
                f"if ({a} < {b}) {{ {first} }} else {{ {second} }}",
                f"{{ let %f = fn () {{ {first} }}; %f() - %f() * 2 }}",
                f"(let %g = fn (%i) {{ if (%i) {{ {first} }} else {{ %g(True) }} }}; %g(False))",
            ]
        lines.append(f"let {name} = {rng.choice(choices)};")
        numbers.append(name)
    return " ".join([*lines, rng.choice(numbers)])


@pytest.mark.parametrize("seed", range(40))
def test_effects_keep_their_order_when_variables_lose_their_names(seed):
    rng = random.Random(seed)
    body = random_body(rng, ["%x", "7"], 0)
    text = f"fn (%x: int32) {{ let %r = ref(1); let %y = {{ {body} }}; (ref_read(%r), %y) }}"
    program = parse_text(text)
    for binding in all_bindings(program):
        binding.var.name = rng.choice([None, None, None, "x"])
    assert_same(run(printed(program), np.int32(5)), run(text, np.int32(5)))
