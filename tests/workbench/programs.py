"""Small programs that the workbench's tests share, and what NumPy makes of them."""

import numpy as np

from tests.support import normal

ROW = "Tensor[(2, 4), float32]"
X, W = normal(2, 4), normal(4, 4)
INPUTS = {"x": X, "w": W}

LAYERED = f"""def @main(%x: {ROW}, %w: Tensor[(4, 4), float32]) {{
  %10 = nn.dense(%x, %w) /* span=net/fc:0:0 */;
  %11 = add(%10, 1f) /* ty={ROW} span=net/fc:0:0 */;
  let %act = tanh(%11) /* span=net/act:0:0 */;
  %12 = split(%act, indices_or_sections=2, axis=1);
  %13 = %12.1;
  %14 = multiply(%13, 3f);
  exp(%14) - %12.0
}}"""
_ACT = np.tanh(X @ W.T + 1)
LAYERED_VALUES = {
    **INPUTS,
    "10": X @ W.T,
    "11": X @ W.T + 1,
    "act": _ACT,
    "12.0": _ACT[:, :2],
    "12.1": _ACT[:, 2:],
    "13": _ACT[:, 2:],
    "14": _ACT[:, 2:] * 3,
    "8:3-11": np.exp(_ACT[:, 2:] * 3),
    "out.0": np.exp(_ACT[:, 2:] * 3) - _ACT[:, :2],
}

PARTITIONED = f"""def @main(%x: {ROW}, %w: Tensor[(4, 4), float32]) {{
  %0 = @npu_0(%x, %w);
  %1 = abs(%0);
  %1 + %x
}}

def @npu_0(%a: {ROW}, %b: Tensor[(4, 4), float32], Compiler="npu", Primitive=1) -> {ROW} {{
  %3 = fn (%p: {ROW}, %q: Tensor[(4, 4), float32], Composite="npu.dense") -> {ROW} {{
    %2 = nn.dense(%p, %q);
    negative(%2)
  }};
  %4 = %3(%a, %b);
  sin(%4)
}}"""

LOOP = """def @main(%x: float32, %n: int32) {
  let %f = fn (%y: float32, %left: int32) -> float32 {
    %0 = %y * 2f;
    if (%left == 0) { %y } else { %f(%0 + 1f, %left - 1) }
  };
  %f(%x, %n)
}"""


def residual(blocks=3):
    """A network with norms and shortcuts, in which block `i` starts at `%{6 * i}`."""
    vectors = "%g{0}, %b{0}, %m{0}, %v{0}"
    typed = vectors.replace("{0}", "{0}: Tensor[(8), float32]")
    params = [f"%k{i}: Tensor[(8, 8, 3, 3), float32], {typed.format(i)}" for i in range(blocks)]
    lines, x = [], "%x"
    for i in range(blocks):
        n = 6 * i
        lines += [
            f"%{n} = nn.conv2d({x}, %k{i}, padding=[1, 1, 1, 1]);",
            f"%{n + 1} = nn.batch_norm(%{n}, {vectors.format(i)});",
            f"%{n + 2} = %{n + 1}.0;",
            f"%{n + 3} = nn.relu(%{n + 2});",
            f"%{n + 4} = add(%{n + 3}, {x});",
            f"%{n + 5} = tanh(%{n + 4});",
        ]
        x = f"%{n + 5}"
    head = f"def @main(%x: Tensor[(1, 8, 6, 5), float32], {', '.join(params)}) {{"
    return "\n".join([head, *lines, f"nn.global_avg_pool2d({x})", "}"])


def chain(calls):
    """Each call is a format for its one operand."""
    names = ["%x", *(f"%{number}" for number in range(len(calls)))]
    lines = [f"{name} = {call.format(x)};" for name, x, call in zip(names[1:], names, calls)]
    return "\n".join([f"def @main(%x: {ROW}) {{", *lines, names[-1], "}"])


def changed(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)
