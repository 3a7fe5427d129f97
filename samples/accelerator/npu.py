"""A plugin with the pass `to-npu`, which hands an imaginary NPU all that it can do.

relaylite passes QUANTIZED.rly --plugin samples/accelerator/npu.py -p to-npu --explain
"""

from pathlib import Path

import relaylite

relaylite.load_plugin(Path(__file__).with_name("npu.rly"))


def as_reshape(match: dict[str, relaylite.Value]) -> str | None:
    """The NPU has a reshape, and no flatten."""
    shape = match["flat"].shape
    is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
    return f"reshape(%x, newshape={list(shape)})" if shape and is_fixed else None


@relaylite.register_pass("to-npu")
def to_npu(module: relaylite.Module, *, ops: str = "qnn.add+reshape+transpose") -> relaylite.Module:
    """Put the channels last, and move the NPU's patterns and `ops` into regions."""
    module = relaylite.rewrite(module, "let %flat = nn.batch_flatten(%x); %flat", as_reshape)
    steps = ["convert-layout{layout=NHWC}", "merge-composite{compiler=npu}"]
    return relaylite.transform(module, ",".join([*steps, f"partition{{compiler=npu, ops={ops}}}"]))
