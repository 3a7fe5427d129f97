"""Operators that only the `lower.*` passes make. They compute what their base classes do."""

from typing import Literal

from relaylite.ir.operator import Fusion
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.convolution import Conv2d
from relaylite.ops.registry import operator


@operator("lower.winograd_conv2d")
class WinogradConv2d(Conv2d):
    """`nn.conv2d`, to be computed in Winograd tiles of `tile` x `tile` results."""

    tile: Literal[2, 4] = 4


@operator("lower.softmax")
class RowSoftmax(Softmax):
    """`nn.softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE


@operator("lower.log_softmax")
class RowLogSoftmax(LogSoftmax):
    """`nn.log_softmax`, fused with what comes before it rather than with what comes after."""

    fusion = Fusion.REDUCE
