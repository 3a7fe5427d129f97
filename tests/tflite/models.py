"""Making .tflite files, and running them in TensorFlow Lite Micro and LiteRT, the references."""

import math
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

import relaylite
from tests.support import assert_same

pytest.importorskip("tflite")
flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")

_ENUMS = {"padding": schema.Padding, "fused_activation_function": schema.ActivationFunctionType}


@dataclass(eq=False)
class Tensor:
    """A constant if it has `data`. `extra` sets other fields of the schema's tensor."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: np.ndarray | None = None
    name: str | None = None
    extra: dict = field(default_factory=dict)


def constant(data, dtype=None, scale=None, zero=0, axis=0):
    data = np.asarray(data, dtype)
    return Tensor(data.shape, data.dtype.name, scale, zero, axis, data)


def ints(*values):
    return constant(values, "int32")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def drawn(random, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    if dtype == "bool":
        return random.random(shape) < 0.5
    low, high = max(np.iinfo(dtype).min, -1000), min(np.iinfo(dtype).max, 1000)
    return random.integers(low, high, shape, dtype, endpoint=True)


class Model:
    """Operators are added in order. Tensors with no data that none of them gives are inputs."""

    def __init__(self):
        self.nodes = []

    def add(self, kind, inputs, outputs, options=None, **fields):
        """`options` names a table, such as "Conv2D", and `fields` are in the schema's spelling."""
        outputs = outputs if isinstance(outputs, list) else [outputs]
        self.nodes.append((kind, inputs, outputs, options, fields))
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def tensors(self):
        return list(dict.fromkeys(t for node in self.nodes for t in node[1] + node[2] if t))

    @property
    def inputs(self):
        given = {t for node in self.nodes for t in node[2]}
        return [t for t in self.tensors if t.data is None and t not in given and not _is_state(t)]

    @property
    def outputs(self):
        read = {t for node in self.nodes for t in node[1]}
        return [t for node in self.nodes for t in node[2] if t not in read]

    def arguments(self, seed=0):
        random = np.random.default_rng(seed)
        return [drawn(random, tensor.shape, tensor.dtype) for tensor in self.inputs]

    def tree(self):
        numbers = {tensor: number for number, tensor in enumerate(self.tensors)} | {None: -1}
        kinds = list(dict.fromkeys(node[0] for node in self.nodes))
        model, graph = schema.ModelT(), schema.SubGraphT()
        model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
        model.operatorCodes = list(map(_code, kinds))
        graph.tensors = [_tensor(t, number, model.buffers) for t, number in numbers.items() if t]
        graph.inputs, graph.outputs = ([numbers[t] for t in e] for e in (self.inputs, self.outputs))
        graph.operators = [_operator(node, kinds, numbers) for node in self.nodes]
        return model

    def content(self):
        return packed(self.tree())

    def with_shapes_of_litert(self, arguments):
        """TensorFlow Lite Micro infers no shapes, so give the results those that LiteRT finds."""
        lite = _invoked(self.content(), arguments, experimental_preserve_all_tensors=True)
        shapes = {detail["index"]: detail["shape"] for detail in lite.get_tensor_details()}
        given = {t for node in self.nodes for t in node[2]}
        for number, tensor in enumerate(self.tensors):
            tensor.shape = tuple(shapes[number]) if tensor in given else tensor.shape
        return self


def one_node(kind, inputs, outputs, options=None, **fields):
    (model := Model()).add(kind, [x and replace(x) for x in inputs], outputs, options, **fields)
    return model


def packed(tree):
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _is_state(tensor):
    return tensor.extra.get("isVariable", False)


def _code(kind):
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
    code.version = 2 if kind == "BROADCAST_TO" else 1
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.customCode = None if hasattr(schema.BuiltinOperator, kind) else kind
    return code


def _tensor(given, number, buffers):
    tensor = schema.TensorT()
    tensor.shape, tensor.name = list(given.shape), given.name or f"t{number}"
    tensor.type = getattr(schema.TensorType, given.dtype.upper())
    if given.data is not None:
        tensor.buffer, buffer = len(buffers), schema.BufferT()
        buffer.data = np.frombuffer(given.data.tobytes(), "uint8")
        buffers.append(buffer)
    if given.scale is not None:
        scaling = tensor.quantization = schema.QuantizationParametersT()
        scaling.scale = np.atleast_1d(np.float32(given.scale))
        scaling.zeroPoint = np.broadcast_to(given.zero, scaling.scale.shape).astype("int64")
        scaling.quantizedDimension = given.axis
    vars(tensor).update(given.extra)
    return tensor


def _operator(node, kinds, numbers):
    kind, inputs, outputs, options, fields = node
    operator = schema.OperatorT()
    operator.opcodeIndex = kinds.index(kind)
    operator.inputs, operator.outputs = ([numbers[t] for t in side] for side in (inputs, outputs))
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        table = operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
        for name, value in fields.items():
            attribute = re.sub(r"_(.)", lambda found: found[1].upper(), name)
            assert hasattr(table, attribute), name
            setattr(table, attribute, getattr(_ENUMS[name], value) if name in _ENUMS else value)
    return operator


def _invoked(content, arguments, kernels=litert.OpResolverType.BUILTIN_REF, **options):
    lite = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, **options
    )
    for detail, argument in zip(lite.get_input_details(), arguments):
        lite.resize_tensor_input(detail["index"], argument.shape)
    lite.allocate_tensors()
    for detail, argument in zip(lite.get_input_details(), arguments):
        lite.set_tensor(detail["index"], argument)
    lite.invoke()
    return lite


def in_litert(model, arguments, **options):
    """The results of LiteRT's reference kernels, unless other `kernels` are named."""
    lite = _invoked(model.content(), arguments, **options)
    return [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]


def in_usual_litert(model, arguments):
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return in_litert(model, arguments, kernels=kernels)


def in_micro(model, arguments):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    is_shaped = all(tensor.shape for node in model.nodes for tensor in node[2])
    content = (model if is_shaped else model.with_shapes_of_litert(arguments)).content()
    micro = runtime.Interpreter.from_bytes(content, arena_size=1 << 24)
    for position, argument in enumerate(arguments):
        micro.set_input(argument, position)
    micro.invoke()
    return [micro.get_output(position) for position in range(len(model.outputs))]


def imported(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(content)
        return relaylite.from_tflite(path)


def assert_imports(model, *calls, reference=in_micro, level=0, tolerance=1e-5, steps=0):
    """One executable, made from the printed text, agrees with the reference on each call.

    Integers may differ by so many `steps`. With no calls, one is drawn.
    """
    calls = calls or [model.arguments()]
    expected = [reference(model, arguments) for arguments in calls]
    module = relaylite.parse(relaylite.to_text(imported(model.content())))
    executable = relaylite.compile(module, opt_level=level)
    for arguments, wanted in zip(calls, expected):
        results = executable(*arguments)
        for found, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            if steps and want.dtype.kind in "iu":
                assert (found.dtype, found.shape) == (want.dtype, want.shape)
                assert np.abs(found.astype("int64") - want).max() <= steps
            else:
                assert_same(found, want, tolerance)


def refusals(content):
    with pytest.raises(relaylite.Error) as caught:
        imported(content)
    return [diagnostic.message for diagnostic in caught.value.diagnostics]


LEVELS = [0, slow(2)]
NUMBERS = ["float32", "int8", "int8 per channel", "uint8"]


def activations(numbers, shape=(), scale=0.047, zero=-7):
    dtype = numbers.split()[0]
    if dtype == "float32":
        return Tensor(shape)
    return Tensor(shape, dtype, scale, zero + 128 * (dtype == "uint8"))


def layer_tensors(numbers, shape, weight_shape, axis=0):
    """Data, weights and a bias, and a result whose scale leaves little saturated."""
    random, data = np.random.default_rng(1), activations(numbers, shape)
    outputs, weights = weight_shape[axis], drawn(random, weight_shape, data.dtype)
    if data.dtype == "float32":
        return [data, constant(weights), constant(drawn(random, outputs, "float32"))], Tensor()
    scale = np.float32(random.uniform(0.002, 0.01, outputs if "channel" in numbers else ()))
    weight = constant(weights, None, scale, 131 * (data.dtype == "uint8"), axis)
    bias = constant(drawn(random, outputs, "int32"), None, scale * np.float32(data.scale))
    return [data, weight, bias], activations(numbers, (), 0.03 * math.sqrt(weights.size / outputs))


def check(model, numbers, *calls, **options):
    """TensorFlow Lite Micro has dropped uint8."""
    assert_imports(
        model, *calls, reference=in_litert if numbers == "uint8" else in_micro, **options
    )
