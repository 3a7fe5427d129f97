"""Convolutions and matrix products of quantized tensors."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, printed
from relaylite.ir.types import Dim, TensorType, Type
from relaylite.ops import rules, sizes
from relaylite.ops.arrays import along
from relaylite.ops.convolution import Conv2d, Conv2dTranspose, Convolution
from relaylite.ops.integer_products import centred_product, centred_short, narrowest
from relaylite.ops.matmul import BatchMatmul, Dense, Product
from relaylite.ops.quantization import Quantized, require_parameters, require_quantized
from relaylite.ops.quantized_steps import constant_along, laid_along
from relaylite.ops.registry import operator


class QuantizedProduct(Quantized):
    """A `plain` operator with the same attributes, on the operands less their zeros.

    It is no subclass of that operator, so that nothing takes the one for the other.
    """

    out_dtype: DType | None = None

    fusion = Fusion.OUT
    heavy = True
    type_only_operands = (4, 5)
    plain: ClassVar[type[Product]]

    def product(self) -> Product:
        attributes = {name: getattr(self, name) for name in self.fields()}
        return self.plain(**attributes).replace(out_dtype=self.out_dtype or DType.INT32)

    def out_channels(self, result: TensorType) -> Dim:
        return result.shape[-1]

    def each_of(self, data: TensorType, result: TensorType, parameter: TensorType) -> TensorType:
        """The type of a weights' scale or zero, once those that outputs share are repeated."""
        return parameter

    def spread(self, xp: ArrayModule, zeros: Array, weight: Array) -> Array:
        """A zero for each output channel, shaped to broadcast against the weights."""
        raise NotImplementedError

    def infer(
        self,
        data: TensorType,
        weight: TensorType,
        data_zero: TensorType,
        weight_zero: TensorType,
        data_scale: TensorType,
        weight_scale: TensorType,
    ) -> TensorType:
        require_quantized("data", data)
        require_quantized("weight", weight)
        result = self.product().infer(data, weight)
        assert isinstance(result, TensorType)
        rules.require_dtype("out_dtype", result, DType.INT16, DType.INT32, DType.INT64)
        require_parameters("data_", data_scale, data_zero)
        scales, zeros = (self.each_of(data, result, p) for p in (weight_scale, weight_zero))
        require_parameters("weight_", scales, zeros, self.out_channels(result))
        return result

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> int:
        return self.product().multiply_adds(result, *operands[:2])

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        return self.product().infer_operands(super().infer_operands(operands))

    def compute(
        self, xp: ArrayModule, data: Array, weight: Array, data_zero: Array, zeros: Array, *_: Array
    ) -> Array:
        dtype = "int64" if self.out_dtype is DType.INT64 else "int32"
        data, weight = data.astype(dtype) - data_zero.reshape(()), weight.astype(dtype)
        if weight.size:
            weight -= zeros.reshape(()) if zeros.size == 1 else self.spread(xp, zeros, weight)
        return self.product().compute(xp, data, weight)

    def decompose(self, b: Builder, data: Value, weight: Value, *parameters: Value) -> Value | None:
        """The plain operator, on operands of 8 or 16 bits."""
        op, (zero, zeros) = self.product(), parameters[:2]
        result = op.result_type(data.type, weight.type)
        assert isinstance(result, TensorType)
        shapes = {self.each_of(data.type, result, p.type).shape for p in parameters} - {(), (1,)}
        if shapes - {(self.out_channels(result),)}:
            return None
        if not all(p.type.is_static for p in parameters) or result.dtype is DType.INT64:
            return None
        if not (weights := self._centred_weights(b, weight, zeros)):
            return None
        sums = centred_product(b, op, data, laid_along(b, zero, 0, 0), weights)
        return sums and sums.cast(result.dtype)

    def _centred_weights(self, b: Builder, weight: Value, zeros: Value) -> Value | None:
        if zeros.array is None:
            is_single = zeros.shape in ((), (1,))
            return centred_short(b, weight, laid_along(b, zeros, 0, 0)) if is_single else None
        if (spread := constant_along(zeros.array, 0, 1)).ndim:
            if not weight.type.is_static or 0 in weight.shape:
                return None
            spread = self.spread(np, spread, np.broadcast_to(0, weight.type.sizes))
        if weight.array is None:
            return centred_short(b, weight, b.literal(spread))
        centred = weight.array.astype("int64") - spread if spread.any() else weight.array
        return None if (narrow := narrowest(centred)) is None else b.literal(narrow)


@operator("qnn.dense")
class QnnDense(QuantizedProduct):
    """`nn.dense` of the operands less their zeros, in int32. The scales have no effect on it."""

    units: int | None = printed(None)

    plain = Dense

    def spread(self, xp: ArrayModule, zeros: Array, weight: Array) -> Array:
        return zeros[:, None]


@operator("qnn.batch_matmul")
class QnnBatchMatmul(QuantizedProduct):
    """`nn.batch_matmul` of the operands less their zeros, in int32."""

    transpose_a: bool = False
    transpose_b: bool = False

    plain = BatchMatmul

    def spread(self, xp: ArrayModule, zeros: Array, weight: Array) -> Array:
        return along(zeros, 1 if self.transpose_b else 2, 3)


class QuantizedConvolution(QuantizedProduct):
    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...] | None = None
    data_layout: str = "NCHW"
    kernel_layout: str
    out_layout: str = ""

    def product(self) -> Convolution:
        convolution = super().product()
        assert isinstance(convolution, Convolution)
        return convolution

    def zero_matrix(self, xp: ArrayModule, zeros: Array, outputs: int, inputs: int) -> Array:
        """The zeros laid out to broadcast against the O and I axes of the weights."""
        raise NotImplementedError

    def out_channels(self, result: TensorType) -> Dim:
        return self.product().layouts()[2].canonical_shape("", result)[1]

    def spread(self, xp: ArrayModule, zeros: Array, weight: Array) -> Array:
        layout = self.product().layouts()[1]
        shape = layout.to_canonical(weight).shape
        matrix = self.zero_matrix(xp, zeros, shape[0], shape[1])
        return layout.from_canonical(xp.broadcast_to(matrix[:, :, None, None], shape))


@operator("qnn.conv2d")
class QnnConv2d(QuantizedConvolution):
    """`nn.conv2d` of the operands less their zeros, in int32, padded after the subtraction.

    The weights may have a zero and a scale for each output channel, or if the convolution is
    depthwise, for each input channel. The scales have no effect.
    """

    plain, kernel_layout = Conv2d, "OIHW"

    def zero_matrix(self, xp: ArrayModule, zeros: Array, outputs: int, inputs: int) -> Array:
        zeros = xp.repeat(zeros, max(outputs // zeros.size, 1))
        return zeros.reshape(outputs, -1)  # a channel multiplier has several to a row

    def each_of(self, data: TensorType, result: TensorType, parameter: TensorType) -> TensorType:
        inputs = self.product().layouts()[0].canonical_shape("data", data)[1]
        is_shared = parameter.shape == (self.groups,) and not sizes.exceeds(inputs, self.groups)
        return parameter.with_shape([self.out_channels(result)]) if is_shared else parameter


@operator("qnn.conv2d_transpose")
class QnnConv2dTranspose(QuantizedConvolution):
    """`nn.conv2d_transpose` of the operands less their zeros, in int32."""

    output_padding: tuple[int, ...] = (0, 0)

    plain, kernel_layout = Conv2dTranspose, "IOHW"
    fusion = Fusion.OPAQUE

    def zero_matrix(self, xp: ArrayModule, zeros: Array, outputs: int, inputs: int) -> Array:
        return xp.repeat(zeros.reshape(self.groups, outputs).T, inputs // self.groups, axis=1)
