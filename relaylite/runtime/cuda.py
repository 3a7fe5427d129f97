"""Running plans on a GPU, at levels 1 and 2. Python starts each launch, through CuPy."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from relaylite.ir.operator import Array
from relaylite.planning.fields import Packer, Ref
from relaylite.planning.steps import ArrayCode, Launch
from relaylite.planning.views import CONSTANT_SLOT, View
from relaylite.runtime.cache import KernelCache, digest, kernel_directory
from relaylite.runtime.cublas import Blas, sizes_of
from relaylite.runtime.executor import Executor, Unavailable
from relaylite.runtime.linking import Action, Frame, Linker
from relaylite.targets.cuda.fields import BLOCK, GatherFields, Index
from relaylite.targets.cuda.launches import Grid, Matmul

# Without contraction, a map rounds as its operators do one by one.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false", "--disable-warnings")


class CudaExecutor(Executor):
    """An arena comes from CuPy's pool for each call, and goes back to it.

    A call returns while its kernels still run, so its arena is free only for later work on the
    same stream. The pool knows that.
    """

    module: Any
    blas: Blas

    def build(self) -> None:
        if not (source := self.target.source()):
            return
        cuda = self.space.xp.cuda
        with self.space.activate():
            self.blas = Blas(cuda, self.space.device.index)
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

    CuPy's `RawModule` would make one, but it insists on flushing subnormal numbers. Keeping it here
    also keeps it loaded past its executable, whose last kernels may still be running.
    """
    on_disk, module = KernelCache(kernel_directory(), suffix=".cubin"), cuda.Module()
    machine = cuda.nvrtc.getVersion(), cuda.Device(device).compute_capability
    if code := on_disk.get(key := digest(source, NVRTC_OPTIONS, machine)):
        module.load(code)
        return module
    code, _ = cuda.compiler.compile_using_nvrtc(source, NVRTC_OPTIONS, cache_in_memory=True)
    module.load(code)
    on_disk.put(key, code)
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
            return self._product(step.fields)
        launch = self._grid(self.executor.module.get_function(step.kernel), step.fields)
        return self._checked(launch, step.fields.fields, step.fault) if step.fault else launch

    def _checked(self, launch: Action, gather: GatherFields, fault: ArrayCode) -> Action:
        """The host waits to hear of a fault, unless it knows that all indices are in range."""
        flag, name_fault = self.opener(gather.fault), self._array_code(fault)
        checks = list(map(self._is_known_to_fit, gather.indices))

        def run(frame: Frame) -> None:
            if all(check(frame) for check in checks):
                launch(frame)
                return
            (is_faulty := flag(frame)).fill(0)
            launch(frame)
            if is_faulty:
                name_fault(frame)
                raise AssertionError("a kernel found a fault that array code does not")

        return run

    def _is_known_to_fit(self, index: Index) -> Callable[[Frame], bool]:
        view, xp = index.values.data, self.executor.space.xp
        assert view is not None
        base, extent, dtype = self._base(view), self.table.reader([index.extent]), view.dtype.numpy

        def check(frame: Frame) -> bool:
            array, (size,) = base(frame), extent(frame.sizes)
            known = xp.known_bounds(array) if array.dtype == dtype else None
            return known is not None and -size <= known[0] and known[1] < size

        return check

    def _product(self, matmul: Matmul) -> Action:
        multiply, sizes = self.executor.blas.product(matmul), self.table.reader(sizes_of(matmul))
        left, right, out = map(self._address, (matmul.left.data, matmul.right.data, matmul.out))
        return lambda frame: multiply(sizes(frame.sizes), left(frame), right(frame), out(frame))

    def _base(self, view: View) -> Callable[[Frame], Array]:
        """What gives the whole array that a view lies in."""
        if (slot := view.buffer.slot) != CONSTANT_SLOT:
            return lambda frame: frame.bases[slot]
        constant = self.executor.resident(view.buffer)
        return lambda _: constant

    def _address(self, view: View) -> Callable[[Frame], int]:
        base, offset = self._base(view), self.table.reader([view.byte_offset])
        return lambda frame: base(frame).data.ptr + offset(frame.sizes)[0]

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
