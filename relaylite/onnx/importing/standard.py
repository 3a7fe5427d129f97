"""What the `onnx` package knows of the standard: operators' versions, and their definitions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    OperatorSetIdProto,
    TypeProto,
    defs,
    helper,
)

from relaylite.importing.builder import Refusal
from relaylite.ir.builder import Value
from relaylite.onnx.dtypes import ELEMENT_TYPES

# The rules were written for the operators as they are in these opsets.
OLDEST_OPSET, NEWEST_OPSET = 11, 29


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema:
    """The definition that a node means, if it is one that the rules were written for."""
    domain, kind = _domain(node.domain), str(node.op_type)
    if not isinstance(domain, str) or not defs.has(kind, domain):
        raise Refusal("this operator is not supported")
    opset = opsets.get(domain, 0)
    if not domain and opset > defs.onnx_opset_version():
        raise Refusal(f"opset {opset} is newer than the installed onnx package")
    if not 0 < opset < 2**31 or not defs.has(kind, opset, domain):
        raise Refusal(f"opset {opset} has no such operator")
    schema = defs.get_schema(kind, opset, domain)
    if domain:
        return schema
    changed = opset < OLDEST_OPSET and defs.get_schema(kind, OLDEST_OPSET).since_version > opset
    if changed or schema.since_version > NEWEST_OPSET:
        supported = f"opsets {OLDEST_OPSET} to {NEWEST_OPSET} are; see onnx.version_converter"
        raise Refusal(f"its form in opset {opset} is not supported ({supported})")
    return schema


def is_defined_by_function(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def defaults_of(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    defaults = {name: declared.default_value for name, declared in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


def defining_function(
    schema: Any,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Any],
) -> FunctionProto:
    """The function in simpler operators that the standard gives for a node."""
    if (
        not schema.min_input <= len(inputs) <= schema.max_input
        or None in inputs[: schema.min_input]
    ):
        raise Refusal(f"expected {schema.min_input} to {schema.max_input} inputs")
    for name, declared in schema.attributes.items():
        if attributes[name].type != int(declared.type) if name in attributes else declared.required:
            raise Refusal(f"the attribute {name} is missing, or of the wrong kind")
    if schema.has_function:
        text = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        names = [f"input{i}" if value is not None else "" for i, value in enumerate(inputs)]
        call = helper.make_node(node.op_type, names, node.output, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        types = [_type_proto(value).SerializeToString() for value in inputs]
        opset = max(schema.context_dependent_function_opset_versions)
        try:
            build = schema.get_context_dependent_function_with_opset_version
            text = build(opset, call.SerializeToString(), types)
        except Exception as problem:  # from C++, in classes that differ between releases
            raise Refusal(f"ONNX does not define it for these inputs ({problem})") from None
    if not text:
        raise Refusal("ONNX does not define it for these inputs and attributes")
    function: FunctionProto = FunctionProto.FromString(text)
    return function


def _type_proto(value: Any) -> TypeProto:
    if value is None:
        return TypeProto()
    first = value if isinstance(value, Value) else next(iter(value), None)
    if first is None:
        raise Refusal("an empty sequence is not supported here")
    shape = [dim if isinstance(dim, int) else None for dim in first.shape]
    tensor = helper.make_tensor_type_proto(ELEMENT_TYPES[first.dtype], shape)
    return tensor if first is value else helper.make_sequence_type_proto(tensor)
