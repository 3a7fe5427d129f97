"""Making ONNX models, and running them in ONNX Runtime, which is the reference here."""

import numpy as np
import pytest

import relaylite
from tests.support import assert_same

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def ints(*values):
    return np.array(values, "int64")


def parsed(text, opset=18, functions=""):
    """A model from ONNX's own text syntax."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header}\n{text}\n{functions}")


def one_node(kind, inputs, *, constant=(), open_axes=(), opset=18, outputs=1, **attributes):
    """A model of one node, and its arguments.

    An input of None is left out, and those at the positions `constant` are initializers. The
    `open_axes` of the first one get names.
    """
    helper, arguments, declared, initializers = onnx.helper, {}, [], []
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    for position, (name, value) in enumerate(zip(names, inputs)):
        if name and position in constant:
            initializers.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        elif name:
            arguments[name] = value = np.asarray(value)
            opened = open_axes if position == 0 else ()
            shape = [f"n{i}" if i in opened else size for i, size in enumerate(value.shape)]
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.append(helper.make_tensor_value_info(name, dtype, shape))
    results = [onnx.ValueInfoProto(name=f"out{i}") for i in range(outputs)]
    node = helper.make_node(kind, names, [result.name for result in results], **attributes)
    graph = helper.make_graph([node], "test", declared, results, initializers)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arguments


def reference(model, arguments):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, arguments)
    return tuple(results) if len(results) > 1 else results[0]


def assert_imports(model, *calls, level=0, tolerance=1e-5):
    """One executable, made from the printed text, agrees with ONNX Runtime on each call."""
    module = relaylite.parse(relaylite.to_text(relaylite.from_onnx(model)))
    executable = relaylite.compile(module, opt_level=level)
    for arguments in calls:
        assert_same(executable(arguments), reference(model, arguments), tolerance)


def refusals(model):
    with pytest.raises(relaylite.Error) as caught:
        relaylite.from_onnx(model)
    return [diagnostic.message for diagnostic in caught.value.diagnostics]


def microsoft(kind, inputs, *, open_sizes=None, **options):
    """`one_node` for ONNX Runtime's own domain. `open_sizes` has a letter for each axis."""
    model, arguments = one_node(kind, inputs, domain="com.microsoft", **options)
    model.opset_import.add(domain="com.microsoft", version=1)
    for declared in model.graph.input:
        names = (open_sizes or {}).get(int(declared.name.removeprefix("in")), "")
        for dim, name in zip(declared.type.tensor_type.shape.dim, names):
            if name != ".":
                dim.dim_param = name
    return model, arguments


def holding(text, *tensors, **arrays):
    """`parsed`, with initializers and with ONNX Runtime's domain."""
    model = parsed(text, opset=21)
    model.opset_import.add(domain="com.microsoft", version=1)
    others = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model.graph.initializer.extend([*tensors, *others])
    return model


def codes(*shape, dtype="uint8", bits=8, seed=0):
    """Integers that span that many bits."""
    low = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 2**bits, shape).astype(dtype)


def by_kind(cases):
    """Run a test for each (kind, inputs, options)."""
    ids = [f"{case[0]}-{number}" for number, case in enumerate(cases)]
    return pytest.mark.parametrize(("kind", "inputs", "options"), cases, ids=ids)
