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


def kind_of(node: NodeProto) -> str:
    """The operator's name, after its domain unless that is the default one."""
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else str(node.op_type)


def is_extension(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    """Whether a node is outside the default domain, or is ONNX Runtime's addition to that."""
    if node.op_type == "LayerNormalization" and opsets.get("", 0) < 17:
        return True
    return bool(_domain(node.domain)) or node.op_type == "SimplifiedLayerNormalization"


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema:
    """The definition that a node means, unless it is newer than the rules."""
    domain, kind = _domain(node.domain), str(node.op_type)
    if not isinstance(domain, str) or not defs.has(kind, domain):
        raise Refusal("this operator is not supported")
    opset = opsets.get(domain, 0)
    if not domain and opset > defs.onnx_opset_version():
        raise Refusal(f"opset {opset} is newer than the installed onnx package")
    if not 0 < opset < 2**31 or not defs.has(kind, opset, domain):
        raise Refusal(f"opset {opset} has no such operator")
    schema = defs.get_schema(kind, opset, domain)
    if not domain and schema.since_version > NEWEST_OPSET:
        raise Refusal(f"its form in opset {opset} is not supported (the newest is {NEWEST_OPSET})")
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
        call = lone_node(node, attributes, inputs)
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


def lone_node(
    node: NodeProto, attributes: Mapping[str, AttributeProto], inputs: Sequence[Any]
) -> NodeProto:
    """A node with none of the model's names, and with its attributes written out."""
    names = [f"input{i}" if value is not None else "" for i, value in enumerate(inputs)]
    outputs = [name and f"output{i}" for i, name in enumerate(node.output)]
    call = helper.make_node(node.op_type, names, outputs, domain=_domain(node.domain))
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    return call


def _type_proto(value: Any) -> TypeProto:
    if value is None:
        return TypeProto()
    first = value if isinstance(value, Value) else next(iter(value), None)
    if first is None:
        raise Refusal("an empty sequence is not supported here")
    shape = [dim if isinstance(dim, int) else None for dim in first.shape]
    tensor = helper.make_tensor_type_proto(ELEMENT_TYPES[first.dtype], shape)
    return tensor if first is value else helper.make_sequence_type_proto(tensor)
