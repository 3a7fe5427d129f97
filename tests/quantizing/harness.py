"""Quantizing a few lines of Relay, and looking at what comes out."""

import numpy as np

import relaylite
from relaylite.ir.nodes import Apply, Constant
from relaylite.ir.traversal import all_bindings
from tests.support import function_of


def module_of(body, x, **weights):
    text = function_of(body, x=x, **weights)
    return relaylite.transform(relaylite.parse(text), "", params=weights)


def quantized(body, x, keep=(), **weights):
    return relaylite.quantize(module_of(body, x, **weights), [{"x": x}], keep=keep)


def result(module, *inputs, level=0):
    return relaylite.compile(module, opt_level=level)(*inputs)


def error(found, expected):
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    return np.linalg.norm(found - expected.astype("float64")) / np.linalg.norm(expected)


def calls(module):
    """The name of each operator, with its operands: arrays for constants, and otherwise None."""
    bindings = list(all_bindings(module._program))
    constants = {b.var: b.expr.value for b in bindings if isinstance(b.expr, Constant)}
    applied = [b.expr for b in bindings if isinstance(b.expr, Apply)]
    return [(call.op.name, [constants.get(arg) for arg in call.args]) for call in applied]


def operators(module):
    """Without the additions of biases, which a layer has unless all of them are 0."""
    return " ".join(name for name, _ in calls(module) if name != "nn.bias_add")


def operands(module, operator):
    return next(args for name, args in calls(module) if name == operator)
