"""Memory spaces: the host's, a GPU's, and those of simulated devices.

A tensor is a NumPy array on the host, a CuPy array on a GPU, and a `Simulated` wrapper on a
device that the machine lacks. An operator gets its operands through `Space.open`, which refuses
those of any other space, so a missing copy fails just as it would on real hardware.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error, warn
from relaylite.ir.devices import HOST, Device
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.values.gpu_arrays import GpuArrays

Tensor: TypeAlias = Any  # an array, or a Simulated one

CUDA = Device.parse("cuda").kind
_OLDEST_CUPY = 14  # earlier ones promote scalars by value, and have no bfloat16
_INSTALL = "install relaylite's cuda12 or cuda13 extra, whichever matches the driver"


class Simulated:
    """A tensor on a simulated device. Only its type can be read from outside."""

    __slots__ = ("array", "device", "dtype", "shape")

    def __init__(self, array: NDArray[Any], device: Device) -> None:
        self.array, self.device = array, device
        self.shape, self.dtype = array.shape, array.dtype


def device_of(tensor: Tensor) -> Device:
    if isinstance(tensor, np.ndarray):
        return HOST
    return tensor.device if isinstance(tensor, Simulated) else Device(CUDA, tensor.device.id)


def bare(tensor: Tensor) -> Array:
    """The array behind a tensor, wherever it is."""
    return tensor.array if isinstance(tensor, Simulated) else tensor


def to_host(tensor: Tensor) -> NDArray[Any]:
    """A tensor's values as a NumPy array. From a GPU this waits for them."""
    array = bare(tensor)
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


def size_in_bytes(tensor: Tensor) -> int:
    return int(math.prod(tensor.shape) * tensor.dtype.itemsize)


class Space:
    """The host's memory, and the interface of the others."""

    xp: ArrayModule = np

    def __init__(self, device: Device) -> None:
        self.device = device

    def open(self, tensor: Tensor) -> Array:
        """The array of a tensor that has to be here."""
        if (found := device_of(tensor)) != self.device:
            raise OperandError("", f"it runs on {self.device}, but an operand is on {found}")
        return bare(tensor)

    def wrap(self, array: Array) -> Tensor:
        """The tensor for an array that was computed here."""
        return array

    def copy_in(self, tensor: Tensor) -> Tensor:
        """A new tensor here, with the values of one from anywhere."""
        return self.wrap(np.array(to_host(tensor), order="C"))

    def adopt(self, tensor: Tensor) -> Tensor:
        """A tensor here with the same values: the very one, if it is here already."""
        return tensor if device_of(tensor) == self.device else self.copy_in(tensor)

    def keep(self, constant: NDArray[Any]) -> Tensor:
        """`adopt`, for a tensor that later calls share, whichever stream they run on."""
        tensor = self.adopt(constant)
        self.synchronize()
        return tensor

    def activate(self) -> AbstractContextManager[Any]:
        """Within this context, `xp` computes here."""
        return nullcontext()

    def synchronize(self) -> None:
        """Wait until the work that was started here is done."""


class SimulatedSpace(Space):
    def wrap(self, array: Array) -> Tensor:
        return Simulated(array, self.device)


class CudaSpace(Space):
    """Work goes to the calling thread's current stream, and the host does not wait for it."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.xp = GpuArrays(_load_cupy(device))

    def copy_in(self, tensor: Tensor) -> Tensor:
        with self.activate():
            if isinstance(array := bare(tensor), np.ndarray):
                return self.xp.upload(array)
            return self.xp.array(array, order="C")

    def adopt(self, tensor: Tensor) -> Tensor:
        adopted = super().adopt(tensor)
        if isinstance(values := bare(tensor), np.ndarray):
            self.xp.note_bounds(adopted, values)
        return adopted

    @contextmanager
    def activate(self) -> Iterator[None]:
        cuda = self.xp.cuda
        try:
            with cuda.Device(self.device.index):
                yield
        except (NotImplementedError, RecursionError):
            raise
        except (ImportError, RuntimeError, cuda.compiler.CompileException) as error:
            # CuPy finds cuBLAS, NVRTC and CUDA's headers only when it first needs them.
            hint = f"; {_INSTALL}" if isinstance(error, ImportError) else ""
            raise Error(f"CuPy failed on {self.device}: {str(error).strip()}{hint}") from error

    def synchronize(self) -> None:
        with self.activate():
            self.xp.cuda.get_current_stream().synchronize()


def _load_cupy(device: Device) -> ArrayModule:
    try:
        import cupy
    except ImportError as error:
        problem = f"{device} needs CuPy, which cannot be imported ({error})"
        raise Error(f"{problem}; {_INSTALL}") from None
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        problem = f"{device} needs CuPy {_OLDEST_CUPY} or later, found {cupy.__version__}"
        raise Error(f"{problem}; {_INSTALL}")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        problem = f"{device} needs an NVIDIA GPU and its driver, but CUDA says: {error}"
        raise Error(problem) from None
    if (device.index or 0) >= count:
        raise Error(f"there is no {device}: this machine has {count} GPU(s), numbered from 0")
    return cupy


def real_space(device: Device) -> Space:
    """The space of a physical device; Error if the machine lacks it."""
    if device == HOST:
        return Space(device)
    if device.kind == CUDA:
        return CudaSpace(device)
    raise Error(f"cannot run on {device}; the devices are cpu and cuda:N")


def open_spaces(default: Device, named: set[Device]) -> dict[Device, Space]:
    """A space for each device. The default one has to exist; the others may be simulated."""
    spaces = {HOST: real_space(HOST), default: real_space(default)}
    missing = []
    for device in sorted(named - spaces.keys(), key=str):
        try:
            spaces[device] = real_space(device)
        except Error:
            spaces[device] = SimulatedSpace(device)
            missing.append(str(device))
    if missing:
        warn(f"{' and '.join(missing)} cannot be used on this machine: simulated on the host")
    return spaces
