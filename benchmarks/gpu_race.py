"""One contender on one workload: its first call, its result, and its steady speed.

Each contender runs in a process of its own, so that settings, caches and crashes stay apart.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import networks
import numpy as np
from gpu_peers import in_jax, in_torch
from networks import Workload

import relaylite

WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "resnet18": lambda batch: networks.resnet([2, 2, 2, 2], batch=batch),
    "resnet50": lambda batch: networks.resnet([3, 4, 6, 3], bottleneck=True, batch=batch),
    "encoder": lambda batch: networks.encoder(batch=batch),
    "attention": networks.attention,
    "mobilenet-v2": networks.mobilenet_v2,
    **{name: lambda batch, make=make: make(128 * batch) for name, make in networks.KERNELS.items()},
}
# How far a result may be from the float32 one of the reference interpreter, as a share of its peak.
# TF32 may truncate its operands, which moves ResNet-50 by 1.3%.
TOLERANCES = {"float32": 2e-4, "tf32": 3e-2, "float16": 2e-2}
BURSTS, BURST_SECONDS = 5, 0.05
_CACHES = ("XDG_CACHE_HOME", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class Setting(NamedTuple):
    precision: str
    batch: int
    device: str

    def operands(self, workload: Workload) -> Workload:
        return workload.in_float16() if self.precision == "float16" else workload


class Contender(NamedTuple):
    call: Callable[[], Any]
    wait: Callable[[Any], object]  # for a result
    fetch: Callable[[Any], Any]


class Timing(NamedTuple):
    """Seconds."""

    first: float
    steady: float


def ours(workload: Workload, setting: Setting) -> Contender:
    os.environ["CUPY_TF32"] = str(int(setting.precision == "tf32"))
    text, weights, inputs = setting.operands(workload)
    exe = relaylite.compile(relaylite.parse(text), params=weights, device=setting.device)
    if setting.device == "cpu":
        return Contender(partial(exe, inputs), id, np.asarray)
    import cupy

    inputs = {name: cupy.array(array) for name, array in inputs.items()}
    stream = cupy.cuda.get_current_stream()
    return Contender(partial(exe, inputs), lambda _: stream.synchronize(), lambda y: y.get())


def pytorch(workload: Workload, setting: Setting, mode: str | None = None) -> Contender:
    import torch

    torch.set_grad_enabled(False)
    backends, is_tf32 = torch.backends, setting.precision == "tf32"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = is_tf32
    backends.cudnn.benchmark = True
    function, (_, weights, inputs) = in_torch(workload.text), setting.operands(workload)
    tensors = {
        name: torch.from_numpy(a).to(setting.device) for name, a in (inputs | weights).items()
    }
    if "image" in inputs and setting.precision != "float32":  # as cuDNN's tensor cores want them
        last = torch.channels_last
        tensors |= {n: t.contiguous(memory_format=last) for n, t in tensors.items() if t.ndim == 4}
    if mode:
        torch.compiler.reset()
        for name in weights:  # or else each replay of a graph would copy them
            torch._dynamo.mark_static_address(tensors[name])
        function = torch.compile(function, dynamic=False, mode=mode)
    wait = id if setting.device == "cpu" else lambda _: torch.cuda.synchronize()
    return Contender(partial(function, **tensors), wait, lambda y: y.cpu().numpy())


def jitted(workload: Workload, setting: Setting) -> Contender:
    import jax

    precision = "highest" if setting.precision == "float32" else "default"  # which is TF32
    jax.config.update("jax_default_matmul_precision", precision)
    _, weights, inputs = setting.operands(workload)
    arrays = jax.device_put(inputs | weights, jax.devices(setting.device)[0])
    attention = "cudnn" if (setting.device, setting.precision) == ("cuda", "float16") else "xla"
    call = partial(jax.jit(in_jax(workload.text, attention)), **arrays)
    return Contender(call, jax.block_until_ready, np.asarray)


OURS = "relaylite"
CONTENDERS = {
    OURS: ours,
    "PyTorch eager": pytorch,
    "reduce-overhead": partial(pytorch, mode="reduce-overhead"),
    "torch.compile": partial(pytorch, mode="default"),
    "JAX": jitted,
}


def use_caches_in(folder: str) -> None:
    for name in _CACHES:
        os.environ[name] = os.path.join(folder, name)


def warm_up(who: str, setting: Setting) -> None:
    """Importing a library and opening the device are not part of any workload's first call."""
    contender = CONTENDERS[who](networks.KERNELS["softmax"](2), setting)
    contender.fetch(contender.call())


def reference(name: str, batch: int) -> Any:
    workload = WORKLOADS[name](batch)
    return relaylite.compile(workload.module(), opt_level=0)(workload.inputs)


def _burst(contender: Contender, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = contender.call()
    contender.wait(result)
    return (time.perf_counter() - start) / calls


def measure(who: str, name: str, setting: Setting, expected: Any) -> Timing:
    """ValueError if a result is wrong."""
    workload = WORKLOADS[name](setting.batch)
    start = time.perf_counter()
    contender = CONTENDERS[who](workload, setting)
    contender.wait(contender.call())
    first = time.perf_counter() - start
    for _ in range(3):  # a graph is recorded by one later call, and replayed by the next
        error = np.abs(contender.fetch(contender.call()) - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCES[setting.precision]:
            raise ValueError(f"the result is wrong by {error:.2g} of its peak")
    calls = max(1, int(BURST_SECONDS / _burst(contender, 3)))
    return Timing(first, min(_burst(contender, calls) for _ in range(BURSTS)))
