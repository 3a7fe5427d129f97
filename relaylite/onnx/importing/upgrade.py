"""Bringing a node of an old opset up to date, by `onnx.version_converter`.

The converter gets one node at a time, with no tensor and no shape. So it never meets an outline's
tokens, external data or another domain, and a failure has one node to blame. `older.py` has the
forms that it would get wrong.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx import (
    AttributeProto,
    GraphProto,
    NodeProto,
    ValueInfoProto,
    checker,
    defs,
    helper,
    version_converter,
)

from relaylite.importing.builder import Refusal
from relaylite.onnx.importing.standard import OLDEST_OPSET, defaults_of, lone_node


def has_old_form(schema: defs.OpSchema) -> bool:
    """Whether its nodes could be invalid in opset 11. Most operators only gained options."""
    if schema.domain or schema.since_version >= OLDEST_OPSET:
        return False
    later = defs.get_schema(schema.name, OLDEST_OPSET)
    is_kept = all(
        (new := later.attributes.get(name))
        and new.type == old.type
        and new.required <= old.required
        for name, old in schema.attributes.items()
    )
    return not is_kept or len(schema.inputs) != len(later.inputs)


def upgraded(
    schema: defs.OpSchema,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Any],
) -> GraphProto:
    """A graph in opset 11 of constants and then one node. It takes the inputs that are given."""
    refused = f"its form in opset {schema.since_version} is not supported"
    if any(attribute.HasField("g") for attribute in attributes.values()):
        raise Refusal(refused)
    # The converter would let a default change with the opset.
    call = lone_node(node, {**defaults_of(schema), **attributes}, inputs)
    try:
        return _converted(call.SerializeToString(), schema.since_version)
    except checker.ValidationError as problem:
        raise Refusal(str(problem).partition("\n")[0]) from None
    except Exception:  # from C++, in classes that differ between releases
        raise Refusal(f"{refused}, and onnx.version_converter cannot upgrade it") from None


@lru_cache(maxsize=256)  # a call takes milliseconds, and a model's layers repeat
def _converted(serialized: bytes, opset: int) -> GraphProto:
    node, context = NodeProto.FromString(serialized), checker.C.CheckerContext()
    context.ir_version, context.opset_imports = checker.DEFAULT_CONTEXT.ir_version, {"": opset}
    checker.check_node(node, context)  # the converter trusts what it is given
    inputs, outputs = (
        [ValueInfoProto(name=n) for n in ns if n] for ns in (node.input, node.output)
    )
    graph = helper.make_graph([node], "old", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return version_converter.convert_version(model, OLDEST_OPSET).graph
