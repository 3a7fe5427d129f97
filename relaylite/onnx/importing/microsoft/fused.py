"""The GELUs, and products with what the optimizer has fused into them."""

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, Node
from relaylite.importing.shaping import moved
from relaylite.ir.builder import Value
from relaylite.onnx.importing.elementwise import clip, gelu, hard_sigmoid
from relaylite.onnx.importing.products import gemm, matmul
from relaylite.onnx.importing.recurrent import activation_named
from relaylite.onnx.importing.rules import imports
from relaylite.onnx.importing.windows import AutoPad, conv


@imports("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", wide=True)
def _gelu(b: Builder, x: Value, bias: Value | None = None, *, node: Node) -> Value:
    is_fast = node.kind.endswith("FastGelu")
    return gelu(b, x + bias if bias else x, approximate="tanh" if is_fast else "none")


@imports("com.microsoft.QuickGelu", wide=True)
def _quick_gelu(b: Builder, x: Value, *, alpha: float = 1.7020000219345093) -> Value:
    return x * b.op("sigmoid", x if alpha == 1 else x * alpha)


@imports("com.microsoft.FusedMatMul")
def _fused_matmul(
    b: Builder,
    lhs: Value,
    rhs: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    """An operand with `transBatch` has the rows of its matrices as its first axis."""

    def arranged(x: Value, rows_first: bool, is_transposed: bool) -> Value:
        x = moved(b, x, 0, -2) if rows_first else x
        return moved(b, x, -1, -2) if is_transposed and x.rank > 1 else x

    result = matmul(b, arranged(lhs, transBatchA, transA), arranged(rhs, transBatchB, transB))
    return result if alpha == 1 else result * alpha


def _activated(b: Builder, x: Value, name: str, numbers: list[float]) -> Value:
    match name, numbers:
        case "", _:
            return x
        case "Clip", [low, high]:
            return clip(b, x, b.literal(low, x.dtype), b.literal(high, x.dtype))
        case "HardSwish", _:
            return x * hard_sigmoid(b, x, alpha=1 / 6)
        case "Selu", [alpha, gamma]:
            return _activated(b, x, "Elu", [alpha]) * gamma
    try:
        return activation_named(b, name, numbers[:1], numbers[1:])(x)
    except Refusal:
        raise Refusal(
            f"activation: {name} with {len(numbers)} parameters is not supported"
        ) from None


@imports("com.microsoft.FusedGemm")
def _fused_gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    result = gemm(b, lhs, rhs, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    numbers = activation_alpha, activation_beta, activation_gamma
    if activation_alpha is None and numbers != (None, None, None):
        raise Refusal("the attribute activation_alpha is missing")
    return _activated(b, result, activation, [x for x in numbers if x is not None])


@imports("com.microsoft.FusedConv")
def _fused_conv(
    b: Builder,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    result = conv(b, data, weight, bias, auto_pad=auto_pad, group=group, **window)
    return _activated(b, result + addend if addend else result, activation, list(activation_params))
