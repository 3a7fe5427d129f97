"""The files that `relaylite export` writes."""

from pathlib import Path

from onnx import ModelProto
from onnx.external_data_helper import set_external_data

from relaylite.formats.files import write_atomically

_MOST_INSIDE = 2**31 - 2**27  # bytes of weights; a protobuf message holds 2 GiB in all
_LEAST_OUTSIDE = 1024


def save_model(path: str, model: ModelProto) -> str | None:
    """Write M.onnx. Weights that it cannot hold go to M.onnx.data, whose name is returned."""
    beside = None
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_INSIDE:
        beside, pieces, offset = f"{path}.data", [], 0
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) >= _LEAST_OUTSIDE:
                set_external_data(tensor, Path(beside).name, offset, len(data))
                tensor.ClearField("raw_data")
                pieces.append(data)
                offset += len(data)
        write_atomically(beside, b"".join(pieces))
    write_atomically(path, model.SerializeToString())
    return beside
