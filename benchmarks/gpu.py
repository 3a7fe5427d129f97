"""relaylite on a GPU, beside PyTorch eager, torch.compile and JAX.

    python benchmarks/gpu.py [WORKLOAD ...]

All compute in float32, without TF32, on inputs that are already on the device. A figure is the time
for a call, in the best of several bursts that each end with a wait. Every result is first held to
that of the reference interpreter on the CPU. It exits with 1 if one of ours is wrong or fails.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gpu_peers import in_jax, in_torch
from networks import KERNELS, NETWORKS, Workload

import relaylite

WORKLOADS = KERNELS | {
    name: NETWORKS[name]
    for name in ("encoder", "resnet18", "resnet18-batch8", "mobilenet-v2", "resnet50")
}
BURSTS, BURST_SECONDS = 5, 0.05


class Contender(NamedTuple):
    call: Callable[[], Any]
    wait: Callable[[Any], object]  # for a result
    fetch: Callable[[Any], Any]


def ours(workload: Workload, device: str, level: int) -> Contender:
    exe = relaylite.compile(workload.module(), opt_level=level, device=device)
    if device == "cpu":
        return Contender(partial(exe, workload.inputs), id, np.asarray)
    import cupy

    inputs = {name: cupy.asarray(array) for name, array in workload.inputs.items()}
    stream = cupy.cuda.get_current_stream()
    return Contender(partial(exe, inputs), lambda _: stream.synchronize(), lambda y: y.get())


def pytorch(workload: Workload, device: str, compiled: bool) -> Contender:
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    function, arrays = in_torch(workload.text), workload.inputs | workload.weights
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    wait = id if device == "cpu" else lambda _: torch.cuda.synchronize()
    return Contender(partial(function, **tensors), wait, lambda y: y.cpu().numpy())


def jitted(workload: Workload, device: str) -> Contender:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the others need memory too
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    arrays = jax.device_put(workload.inputs | workload.weights, jax.devices(device)[0])
    call = partial(jax.jit(in_jax(workload.text)), **arrays)
    return Contender(call, jax.block_until_ready, np.asarray)


OURS = {"-O2": partial(ours, level=2), "-O1": partial(ours, level=1)}
PEERS = {
    "PyTorch": partial(pytorch, compiled=False),
    "torch.compile": partial(pytorch, compiled=True),
    "JAX": jitted,
}


def burst(contender: Contender, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = contender.call()
    contender.wait(result)
    return (time.perf_counter() - start) / calls


def measure(contender: Contender, expected: Any) -> float:
    found = contender.fetch(contender.call())
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
    calls = max(1, int(BURST_SECONDS / burst(contender, 3)))
    return min(burst(contender, calls) for _ in range(BURSTS))


def race(name: str, device: str, deadline: float) -> dict[str, float]:
    workload, times = WORKLOADS[name](), {}
    expected = relaylite.compile(workload.module(), opt_level=0)(workload.inputs)
    for who, prepare in (OURS | PEERS).items():
        if who in ("torch.compile", "JAX") and time.monotonic() > deadline:
            print(f"{name}, {who}: left out, since time is up", file=sys.stderr)
            continue
        try:
            times[who] = measure(prepare(workload, device), expected)
        except Exception as error:  # one that is missing or broken must not cost the other figures
            problem = " ".join(str(error).split())[:300]
            print(f"{name}, {who}: {type(error).__name__}: {problem}", file=sys.stderr)
    return times


def describe_gpu() -> str:
    """Error if there is none."""
    relaylite.compile(relaylite.parse("def @main() { 0 }"), opt_level=0, device="cuda")
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{name}, CuPy {cupy.__version__}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--minutes", type=float, default=7, help="after which no peer compiles")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    try:
        print(f"{describe_gpu() if options.device == 'cuda' else 'CPU'}; milliseconds a call")
    except relaylite.Error as error:
        print(error, file=sys.stderr)
        return 1
    deadline, all_ran = time.monotonic() + 60 * options.minutes, True
    print(" " * 16, *(f"{who:>13}" for who in OURS | PEERS), "  best peer / -O2")
    for name in options.names or WORKLOADS:
        times = race(name, options.device, deadline)
        cells = [f"{times[who] * 1e3:.3f}" if who in times else "-" for who in OURS | PEERS]
        best = min((times[who] for who in PEERS if who in times), default=None)
        ratio = f"{best / times['-O2']:.2f}" if best and "-O2" in times else "-"
        print(f"{name:16}", *(f"{cell:>13}" for cell in cells), f"{ratio:>17}", flush=True)
        all_ran &= OURS.keys() <= times.keys()
    return int(not all_ran)


if __name__ == "__main__":
    sys.exit(main())
