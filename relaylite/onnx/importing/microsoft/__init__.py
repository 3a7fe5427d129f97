"""ONNX Runtime's own operators. Where its documents are silent, they do as its CPU kernels do."""

from relaylite.onnx.importing.microsoft import (  # noqa: F401  (they register their rules)
    attention,
    fused,
    grouped,
    nbits,
    norms,
    quantized,
    rotary,
)
