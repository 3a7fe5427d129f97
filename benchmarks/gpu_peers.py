"""The workloads as PyTorch and JAX functions: one line of Python for each operator."""

from collections.abc import Callable, Mapping
from typing import Any

import relaylite
from relaylite.api import checked_program
from relaylite.ir.nodes import Apply, Constant, Project, Tuple, Var

# {0}, {1}, ... are the operands, {op} has the attributes, and {shape} is the result's.
_SHARED = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "reshape": "{0}.reshape({shape})",
    "nn.batch_flatten": "{0}.reshape({shape})",
    "nn.bias_add": "{0} + {1}.reshape(-1, *[1] * (len({shape}[{op.axis}:]) - 1))",
    "nn.batch_matmul": "{0} @ ({1}.mT if {op.transpose_b} else {1})",
}
_TORCH = _SHARED | {
    "clip": "{0}.clamp({op.a_min}, {op.a_max})",
    "erf": "{0}.erf()",
    "mean": "{0}.mean({op.axis}, {op.keepdims})",
    "sqrt": "{0}.sqrt()",
    "topk": "{0}.topk({op.k}).values",
    "transpose": "{0}.permute({op.axes})",
    "nn.batch_norm": "(F.batch_norm({0}, {3}, {4}, {1}, {2}, eps={op.epsilon}),)",
    "nn.conv2d": "F.conv2d({0}, {1}, None, {op.strides}, {op.padding[0]}, 1, {op.groups})",
    "nn.dense": "F.linear({0}, {1})",
    "nn.global_avg_pool2d": "F.adaptive_avg_pool2d({0}, 1)",
    "nn.layer_norm": "F.layer_norm({0}, {shape}[-1:], {1}, {2}, {op.epsilon})",
    "nn.max_pool2d": "F.max_pool2d({0}, {op.pool_size}, {op.strides}, {op.padding[0]})",
    "nn.relu": "{0}.relu()",
    "nn.softmax": "{0}.softmax({op.axis})",
}
_JAX = _SHARED | {
    "clip": "{0}.clip({op.a_min}, {op.a_max})",
    "erf": "lax.erf({0})",
    "mean": "{0}.mean({op.axis}, keepdims={op.keepdims})",
    "sqrt": "lax.sqrt({0})",
    "topk": "lax.top_k({0}, {op.k})[0]",
    "transpose": "{0}.transpose({op.axes})",
    "nn.batch_norm": (
        "(({0} - {3}[:, None, None]) * ({1} * lax.rsqrt({4} + {op.epsilon}))[:, None, None]"
        " + {2}[:, None, None],)"
    ),
    "nn.conv2d": (
        "lax.conv_general_dilated({0}, {1}, {op.strides}, [{op.padding} * 2] * 2,"
        " feature_group_count={op.groups})"
    ),
    "nn.dense": "{0} @ {1}.T",
    "nn.global_avg_pool2d": "{0}.mean((2, 3), keepdims=True)",
    "nn.layer_norm": "nn.standardize({0}, epsilon={op.epsilon}) * {1} + {2}",
    "nn.max_pool2d": (
        "lax.reduce_window({0}, -float('inf'), lax.max, (1, 1, *{op.pool_size}),"
        " (1, 1, *{op.strides}), [(0, 0)] * 2 + [{op.padding} * 2] * 2)"
    ),
    "nn.relu": "nn.relu({0})",
    "nn.softmax": "nn.softmax({0}, {op.axis})",
}


def _function(text: str, spellings: Mapping[str, str], **modules: Any) -> Callable[..., Any]:
    """It takes the parameters of @main by name. Images have their channels first."""
    body = checked_program(relaylite.parse(text)).functions["main"].body
    names: dict[Var, str] = {param: str(param.name) for param in body.params}
    lines = [f"def main({', '.join(names.values())}):"]
    for binding in body.bindings:
        operands = [names[var] for var in binding.expr.operands]
        match expr := binding.expr:
            case Constant():
                names[binding.var] = repr(expr.value.item())
                continue
            case Apply():
                shape = getattr(binding.var.type, "shape", None)
                value = spellings[expr.op.name].format(*operands, op=expr.op, shape=shape)
            case Project():
                value = f"{operands[0]}[{expr.index}]"
            case Tuple():
                value = f"({', '.join(operands)},)"
            case _:
                [value] = operands
        names[binding.var] = f"v{len(lines)}"
        lines.append(f"    {names[binding.var]} = {value}")
    exec("\n".join([*lines, f"    return {names[body.result]}"]), modules)
    return modules["main"]


def in_torch(text: str) -> Callable[..., Any]:
    import torch.nn.functional

    return _function(text, _TORCH, F=torch.nn.functional, __name__=__name__)


def in_jax(text: str) -> Callable[..., Any]:
    import jax

    return _function(text, _JAX, lax=jax.lax, nn=jax.nn)
