"""The compiled kernels of one executable."""

from functools import lru_cache
from typing import Any

from relaylite.runtime.backend import Unavailable
from relaylite.targets.cuda.source import CudaSource
from relaylite.values.spaces import Space

# Without contraction, a fused loop rounds as its operators do one by one.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false", "--disable-warnings")


class Library:
    """Launches add to `source` while they are prepared, and look up functions after `build`."""

    def __init__(self, space: Space) -> None:
        self.space, self.source = space, CudaSource()
        self._module: Any = None

    def build(self) -> None:
        cuda = self.space.xp.cuda
        with self.space.activate():
            try:
                self._module = _loaded(cuda, self.source.whole(), self.space.device.index)
            except (cuda.compiler.CompileException, RuntimeError) as error:
                problem = str(error).strip().partition("\n")[0]
                raise Unavailable(f"CUDA kernels cannot be built ({problem})") from error

    def function(self, name: str) -> Any:
        return self._module.get_function(name)


@lru_cache(maxsize=256)
def _loaded(cuda: Any, source: str, device: int) -> Any:
    """A module on the current device, whose number is `device`.

    CuPy's `RawModule` would make one, but it insists on flushing subnormal numbers. The cache also
    keeps a module loaded past its executable, whose last kernels may still be running.
    """
    code, _ = cuda.compiler.compile_using_nvrtc(source, NVRTC_OPTIONS, cache_in_memory=True)
    module = cuda.Module()
    module.load(code)
    return module
