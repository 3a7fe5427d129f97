"""Running plans on a GPU, at levels 1 and 2. Python starts each launch, through CuPy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from relaylite.ir.operator import Array
from relaylite.planning.fields import Packer, Ref
from relaylite.planning.steps import Launch
from relaylite.planning.views import CONSTANT_SLOT
from relaylite.runtime.executor import Executor, Unavailable
from relaylite.runtime.linking import Action, Frame, Linker
from relaylite.targets.cuda.fields import BLOCK
from relaylite.targets.cuda.launches import Grid, Matmul

# Without contraction, a map rounds as its operators do one by one.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false", "--disable-warnings")


class CudaExecutor(Executor):
    """An arena comes from CuPy's pool for each call, and goes back to it.

    A call returns while its kernels still run, so its arena is free only for later work on the
    same stream. The pool knows that.
    """

    module: Any = None

    def build(self) -> None:
        if not (source := self.target.source()):
            return
        cuda = self.space.xp.cuda
        with self.space.activate():
            try:
                self.module = _loaded(cuda, source, self.space.device.index)
            except (cuda.compiler.CompileException, RuntimeError) as error:
                problem = str(error).strip().partition("\n")[0]
                raise Unavailable(f"CUDA kernels cannot be built ({problem})") from error

    def array(
        self, base: Array, dtype: Any, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Array:
        xp = self.space.xp
        if 0 in shape:
            return xp.empty(shape, dtype)
        array = xp.ndarray(shape, dtype, base.data + offset, strides)
        if base.dtype == dtype and base.size == array.size and array.flags.c_contiguous:
            return base.reshape(shape)  # which, unlike a bare address, knows its owner
        return array

    def readable(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy()

    def take_arena(self, nbytes: int) -> Array:
        """Sizes are rounded up by at most an eighth, so that the pool's blocks fit again."""
        unit = 1 << max(nbytes.bit_length() - 4, 0)
        return self.space.xp.empty(-(-nbytes // unit) * unit, "uint8")

    def return_arena(self, arena: Array) -> None:
        """The arena goes back to the pool with the call's frame."""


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


class _Argument(Packer):
    """A kernel's argument. A call adds the address of a slot to each of the words in `places`."""

    def __init__(self, executor: Executor, grid: Grid) -> None:
        super().__init__()
        self._executor, self.places = executor, list[tuple[int, int]]()
        self.place(grid.fields)
        self.number(grid.positions)
        for operand in grid.operands:
            self.place(operand)

    def ref(self, view: Ref) -> None:
        if view is None:
            self.words.append(0)
        elif view.buffer.slot == CONSTANT_SLOT:
            start = self._executor.resident(view.buffer).data.ptr
            self.number(start + view.offset * view.dtype.size)
        else:
            self.places.append((len(self.words), view.buffer.slot))
            self.exact(view.byte_offset)


class CudaLinker(Linker):
    executor: CudaExecutor

    def launch(self, step: Launch) -> Action:
        if isinstance(step.fields, Matmul):
            matmul, (left, right, out) = (
                self.executor.space.xp.matmul,
                map(self.opener, step.fields),
            )

            def multiply(frame: Frame) -> None:
                matmul(left(frame), right(frame), out=out(frame))

            return multiply
        return self._grid(self.executor.module.get_function(step.kernel), step.fields)

    def _grid(self, function: Any, grid: Grid) -> Action:
        argument, blocks = _Argument(self.executor, grid), self.table.reader([grid.blocks])
        template, places = np.array(argument.words, "int64"), argument.places
        patches = [(word, self.table.position(size)) for word, size in argument.sizes]
        whole = np.dtype(f"V{template.nbytes}")

        def launch(frame: Frame) -> None:
            words, bases, sizes = template.copy(), frame.bases, frame.sizes
            for word, position in patches:
                words[word] = sizes[position]
            for word, slot in places:
                words[word] += bases[slot].data.ptr
            # CuPy passes a NumPy array of one element by value.
            function(blocks(sizes), (BLOCK,), (words.view(whole),))

        return launch
