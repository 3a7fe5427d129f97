"""Linking a plan for a GPU: each launch becomes an action that fills in sizes and addresses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relaylite.planning.fields import Packer, Ref
from relaylite.planning.steps import Launch
from relaylite.planning.views import CONSTANT_SLOT, View
from relaylite.runtime.cuda import cublas
from relaylite.runtime.cuda.executor import CudaExecutor
from relaylite.runtime.cuda.graphs import Replay, is_worth_replaying
from relaylite.runtime.linking import Action, Frame, Linker
from relaylite.targets.cuda.fields import BLOCK
from relaylite.targets.cuda.launches import Grid, Matmul


class _Argument(Packer):
    """A kernel's argument. A call adds the address of a slot to each of the words in `places`."""

    def __init__(self, executor: CudaExecutor, grid: Grid) -> None:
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

    def link(self) -> Action:
        steps = super().link()
        if self.timed or not is_worth_replaying(self.plan):
            return steps
        return Replay(self.executor.space, self.plan, steps)

    def launch(self, step: Launch) -> Action:
        if isinstance(step.fields, Matmul):
            return self._matmul(step.fields)
        return self._grid(self.executor.module.get_function(step.kernel), step.fields)

    def _address(self, view: View) -> Callable[[Frame], int]:
        slot, offset = view.buffer.slot, self.table.reader([view.byte_offset])
        if slot != CONSTANT_SLOT:
            return lambda frame: frame.bases[slot].data.ptr + offset(frame.sizes)[0]
        start = self.executor.resident(view.buffer).data.ptr
        return lambda frame: start + offset(frame.sizes)[0]

    def _matmul(self, product: Matmul) -> Action:
        (left, right, out, *sizes), space = product, self.executor.space
        form = cublas.Form(left.data.dtype, out.dtype, (left.is_transposed, right.is_transposed))
        read = self.table.reader([*sizes, left.step, left.batch_step, right.step, right.batch_step])
        a, b, c = map(self._address, (left.data, right.data, out))
        current_stream, device = space.xp.cuda.get_current_stream, space.device.index or 0

        def multiply(frame: Frame) -> None:
            (handle := cublas.Handle.of(device)).use(current_stream().ptr)
            handle.multiply(form, read(frame.sizes), a(frame), b(frame), c(frame))

        return multiply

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
