"""What the launchers of one executable share."""

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.planning.views import View
from relaylite.targets.cuda.source import CudaSource


class Library:
    """Launchers add to `source` when they are made, and pack weights when they are called."""

    def __init__(self) -> None:
        self.source = CudaSource()
        self._packed: dict[tuple[View, DType], View] = {}

    def packed(self, view: View, dtype: DType) -> View:
        """A view of a constant as a contiguous constant of that dtype, made once."""
        if (view, dtype) not in self._packed:
            packed = np.ascontiguousarray(view.constant(), dtype.numpy)
            self._packed.setdefault((view, dtype), View.of_constant(packed))
        return self._packed[view, dtype]
