"""How tight the memory plan is, what a call allocates, and whether memory grows over many calls.

python benchmarks/memory.py
"""

import gc
import tracemalloc

import numpy as np
from networks import NETWORKS, Workload

import relaylite
from relaylite.api import checked_program
from relaylite.ir.devices import HOST
from relaylite.ir.nodes import Call, Program
from relaylite.ir.types import tensors_in
from relaylite.runtime.preparation import optimised

CHANGING = """
def @main(%x: Tensor[(?, 32), float32], %rows: Tensor[(?), int32], %w: Tensor[(32, 32), float32]) {
  let %y = nn.softmax(nn.dense(take(%x, %rows, axis=0), %w));
  (sum(%y * %y, axis=[0]), argwhere(%y > 0.5))
}"""


def largest_live_set(program: Program) -> int:
    """The most bytes that kernels' results hold at once, from the program's text alone."""
    body = program.function("main").body
    calls = [binding for binding in body.bindings if isinstance(binding.expr, Call)]
    made = {call.var for call in calls} - {body.result}
    alive, most = set(), 0
    for call in reversed(calls):
        alive |= made.intersection([call.var, *call.expr.operands])
        most = max(most, sum(t.nbytes or 0 for var in alive for t in tensors_in(var.type)))
        alive.discard(call.var)
    return most


def plan(name: str, workload: Workload) -> None:
    module = workload.module()
    executable = relaylite.compile(module)
    executable(workload.inputs)
    tracemalloc.start()
    result = executable(workload.inputs)
    extra = tracemalloc.get_traced_memory()[1] - result.nbytes
    tracemalloc.stop()
    peak = executable.stats.peak_bytes
    live = largest_live_set(optimised(checked_program(module), 2, HOST, "main"))
    print(
        f"{name:12} peak_bytes {peak / 1e6:5.2f} MB, live set {live / 1e6:5.2f} MB "
        f"({peak / live:.2f}x); a call allocates {extra} bytes besides its result"
    )


def resident_bytes() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmRSS"))


def growth(calls: int = 10_000) -> None:
    """There are far more pairs of sizes than an executable keeps plans for."""
    random = np.random.default_rng(0)
    weight = random.standard_normal((32, 32), "float32")
    executable = relaylite.compile(relaylite.parse(CHANGING), params={"w": weight})
    for call in range(1, calls + 1):
        rows, picked = random.integers(1, 500, 2)
        x = random.standard_normal((rows, 32), "float32")
        executable(x, np.arange(rows if call % 3 else picked, dtype="int32") % int(rows))
        if call % (calls // 5) == 0:
            gc.collect()
            print(f"after {call:6} calls: {resident_bytes() / 1e6:.1f} MB resident")


def main() -> None:
    growth()
    for name in ("resnet50", "encoder", "mobilenet", "squeezenet", "inception"):
        plan(name, NETWORKS[name]())


if __name__ == "__main__":
    main()
