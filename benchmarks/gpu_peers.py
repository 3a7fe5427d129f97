"""The workloads as PyTorch and JAX functions: one line of Python for each operator.

Where a peer has one call for several operators, it gets that call, as its users would write it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from networks import gelu

import relaylite
from relaylite.api import checked_program
from relaylite.ir.nodes import Apply, Constant, Project, Tuple, Var

# By the name of one call: its operands, and the operators that it stands for.
_IDIOMS = {
    "peer.gelu": ("%a", gelu("%a")),
    "peer.linear": ("%a, %b, %c", "nn.bias_add(nn.dense(%a, %b), %c, axis=-1)"),
}
_SDPA = (
    "F.scaled_dot_product_attention({0}.transpose(1, 2), {1}.transpose(1, 2), {2}.transpose(1, 2),"
    " is_causal={op.causal}, scale={op.scale}, enable_gqa={0}.shape[2] != {1}.shape[2])"
    ".transpose(1, 2)"
)
_DOT_PRODUCT_ATTENTION = (
    "nn.dot_product_attention({0}, {1}, {2}, is_causal={op.causal}, scale={op.scale},"
    " implementation=attention)"
)
# {0}, {1}, ... are the operands, {op} has the attributes, and {shape} is the result's.
_SHARED = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "reshape": "{0}.reshape({shape})",
    "nn.batch_flatten": "{0}.reshape({shape})",
    "nn.bias_add": "{0} + {1}.reshape(-1, *[1] * (len({shape}[{op.axis}:]) - 1))",
}
_TORCH = _SHARED | {
    "clip": "{0}.clamp({op.a_min}, {op.a_max})",
    "mean": "{0}.mean({op.axis}, {op.keepdims})",
    "sqrt": "{0}.sqrt()",
    "topk": "{0}.topk({op.k}).values",
    "transpose": "{0}.permute({op.axes})",
    "nn.batch_norm": "(F.batch_norm({0}, {3}, {4}, {1}, {2}, eps={op.epsilon}),)",
    "nn.conv2d": "F.conv2d({0}, {1}, None, {op.strides}, {op.padding[0]}, 1, {op.groups})",
    "nn.global_avg_pool2d": "F.adaptive_avg_pool2d({0}, 1)",
    "nn.layer_norm": "F.layer_norm({0}, {shape}[-1:], {1}, {2}, {op.epsilon})",
    "nn.max_pool2d": "F.max_pool2d({0}, {op.pool_size}, {op.strides}, {op.padding[0]})",
    "nn.relu": "{0}.relu()",
    "nn.softmax": "{0}.softmax({op.axis})",
    "nn.attention": _SDPA,
    "lower.attention": _SDPA,
    "peer.gelu": "F.gelu({0})",
    "peer.linear": "F.linear({0}, {1}, {2})",
}
_JAX = _SHARED | {
    "clip": "{0}.clip({op.a_min}, {op.a_max})",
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
    "nn.global_avg_pool2d": "{0}.mean((2, 3), keepdims=True)",
    "nn.layer_norm": "nn.standardize({0}, epsilon={op.epsilon}) * {1} + {2}",
    "nn.max_pool2d": (
        "lax.reduce_window({0}, -float('inf'), lax.max, (1, 1, *{op.pool_size}),"
        " (1, 1, *{op.strides}), [(0, 0)] * 2 + [{op.padding} * 2] * 2)"
    ),
    "nn.relu": "nn.relu({0})",
    "nn.softmax": "nn.softmax({0}, {op.axis})",
    "nn.attention": _DOT_PRODUCT_ATTENTION,
    "lower.attention": _DOT_PRODUCT_ATTENTION,
    "peer.gelu": "nn.gelu({0}, approximate=False)",
    "peer.linear": "{0} @ {1}.T + {2}",
}


def _with_idioms(text: str) -> relaylite.Module:
    definitions = [f"def @{name}({args}) {{ {body} }}" for name, (args, body) in _IDIOMS.items()]
    module = relaylite.parse("\n".join([text, *definitions]))
    for name, (args, body) in _IDIOMS.items():
        module = relaylite.rewrite(module, body, f"{name}({args})")
    return relaylite.transform(module, "lower.attention,simplify-expr,eliminate-dead-code")


def _function(text: str, spellings: Mapping[str, str], **modules: Any) -> Callable[..., Any]:
    """It takes the parameters of @main by name, in any float dtype. Images are NCHW."""
    body = checked_program(_with_idioms(text)).functions["main"].body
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


def in_jax(text: str, attention: str) -> Callable[..., Any]:
    """`attention` names one of JAX's implementations of it."""
    import jax

    return _function(text, _JAX, lax=jax.lax, nn=jax.nn, attention=attention)
