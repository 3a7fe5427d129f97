"""Operators that return their operand and tell a pass something, and calls that we cannot run."""

from typing import Any

from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import ArrayModule, Movement, Op, OperandError
from relaylite.ir.types import Type
from relaylite.ops import tvm_runtime
from relaylite.ops.foreign import Foreign
from relaylite.ops.registry import operator

NO_SUCH_OPERATOR = "relaylite has no such operator"


class Annotation(Op):
    """The identity on a value of any type."""

    movement = Movement.RESHAPE
    widen = False

    def infer(self, data: Type) -> Type:
        return data

    def compute(self, xp: ArrayModule, data: Any) -> Any:
        return data


@operator("annotation.stop_fusion")
class StopFusion(Annotation):
    """The operand. No fused group crosses it."""


@operator("annotation.checkpoint")
class Checkpoint(Annotation):
    """The operand. TVM's `gradient` computes it again in the backward pass, and keeps no copy."""


@operator("annotation.cast_hint")
class CastHint(Annotation):
    """The operand. TVM's quantizer later casts it to `dtype`."""

    dtype: DType | None = None


@operator("annotation.compiler_begin")
class CompilerBegin(Annotation):
    """The operand. It marks an input of a region meant for another compiler."""

    compiler: str = "unknown"


@operator("annotation.compiler_end")
class CompilerEnd(Annotation):
    """The operand. It marks an output of a region meant for another compiler."""

    compiler: str = "unknown"


@operator("on_device")
class OnDevice(Annotation):
    """The operand, computed on `virtual_device`; its users may be elsewhere.

    With `constrain_result` the value handed on is there too. Without `constrain_body` the operand
    may be computed elsewhere.
    """

    virtual_device: Device = Device()
    constrain_result: bool = False
    constrain_body: bool = True


@operator("device_copy")
class DeviceCopy(Annotation):
    """The operand, copied from one device to another."""

    src_virtual_device: Device = Device()
    dst_virtual_device: Device = Device()

    movement = Movement.NONE


class Opaque(Foreign, variant=True):
    """A call of which only the result's type is known. It checks and prints, but cannot run.

    `reason` completes the sentence "it cannot be run: ...".
    """

    reason: str

    @property
    def is_lowered(self) -> bool:
        """Whether it is one of the calls that TVM's lowering writes, which have type rules."""
        return self.called in tvm_runtime.RULES

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return self.called in tvm_runtime.EFFECTS

    def result_type(self, *types: Type) -> Type:
        if self.is_lowered:
            return tvm_runtime.lowered_type(self.called, dict(self.written), self.result, types)
        return self.result

    def compute(self, xp: ArrayModule, *operands: Any) -> Any:
        raise OperandError("", f"it cannot be run: {self.reason}")
