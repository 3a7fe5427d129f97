"""Running passes on text, and holding every result to what all passes promise."""

from collections import Counter

import numpy as np

import relaylite
from relaylite.checker.check import check_program
from relaylite.ir.nodes import Apply, Function
from relaylite.ir.refinement import says_more
from relaylite.ir.traversal import all_bindings, all_variables, free_vars, walk
from relaylite.ir.types import leaves
from relaylite.passes.base import Context
from relaylite.passes.bind import bind_params
from relaylite.passes.pipeline import parse_pipeline, passes
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_text
from tests.support import assert_same

# What `pass_calls` gives to an accelerator.
PATTERNS = """
def @npu.conv(%x, %w, %b) { nn.bias_add(nn.conv2d(%x, %w), %b) }
def @npu.dense(%x, %w, %b) { nn.dense(%x, %w) + %b }
def @npu.fma(%a, %b, %c) { %a * %b + %c }
def @npu.twice(%a) { %a + %a }
def @npu.relu(%x) { nn.relu(%x) }
def @npu.join(%a, %b) { concatenate((%a, %b)) }
def @npu.cast(%x) { cast(%x) }
"""
OFFLOADED = (
    "add+multiply+subtract+maximum+nn.relu+nn.conv2d+nn.dense+reshape+transpose+concatenate+split"
    "+take+where+sum+strided_slice+nn.batch_norm+shape_of+dyn.reshape+arange+nn.max_pool2d"
)


def pass_calls():
    """Every pass, with the options that it cannot do without."""
    options = {
        "merge-composite": "{compiler=npu}",
        "partition": f"{{compiler=npu, ops={OFFLOADED}}}",
    }
    return [name + options.get(name, "") for name in sorted(passes())]


def assert_well_formed(program):
    variables = list(all_variables(program))
    assert len(set(variables)) == len(variables), "a variable is bound twice"
    assert not any(free_vars(function.body) for function in program.functions.values())
    for mine, checked in zip(variables, all_variables(check_program(program))):
        assert not says_more(mine.type, checked.type), (mine.type, checked.type)
        assert not says_more(checked.type, mine.type), (mine.type, checked.type)
    for binding in all_bindings(program):
        if isinstance(binding.expr, Apply):
            assert binding.span is not None
        if isinstance(binding.expr, Function) and binding.expr.is_primitive:
            assert not free_vars(binding.expr.body)


def after(text, pipeline, *, params=None, context=None):
    """The program after a pipeline. No check comes between the passes."""
    program = bind_params(check_program(parse_text(text)), params or {}, "main")
    signature = program.functions["main"].type
    for step in parse_pipeline(pipeline):
        program = step(program, context or Context())
        assert_well_formed(program)
        assert program.functions["main"].type == signature
    return program


def executable(program):
    """The program, printed and read back, on the reference interpreter."""
    return relaylite.compile(relaylite.parse(print_program(program)), opt_level=0)


def agrees(text, pipeline, *args, tolerance=0.0, params=None):
    """The program after a pipeline, having checked that its result is that of the original."""
    program = after(text, pipeline, params=params)
    expected = relaylite.compile(relaylite.parse(text), params=params, opt_level=0)(*args)
    found = executable(program)(*args)
    assert_same(found, expected, tolerance)
    for mine, theirs in zip(leaves(found), leaves(expected)) if not tolerance else ():
        zeros = theirs == 0
        assert (np.signbit(mine[zeros]) == np.signbit(theirs[zeros])).all()
    return program


def applications(program):
    return [binding for binding in all_bindings(program) if isinstance(binding.expr, Apply)]


def operators(program):
    return [binding.expr.op.name for binding in applications(program)]


def count(program, kind):
    return Counter(type(binding.expr) for binding in all_bindings(program))[kind]


def kernels(program):
    expressions = [binding.expr for binding in all_bindings(program)]
    return [expr for expr in expressions if isinstance(expr, Function) and expr.is_primitive]


def groups(program):
    """The operators of each Primitive function, as one string."""
    return [
        " ".join(b.expr.op.name for b in walk(kernel.body) if isinstance(b.expr, Apply))
        for kernel in kernels(program)
    ]


def reasons(text, pipeline, **options):
    """What a pipeline explains, as (line, message)."""
    context = Context(explaining=True)
    after(text, pipeline, context=context, **options)
    return [(reason.line, reason.message) for reason in context.reasons]
