"""Recurrent layers become loops of one plan, for any number of steps and any batch."""

import pytest

import relaylite
from tests.onnx.models import one_node, reference
from tests.planning.support import assert_all_in_c, plans_of
from tests.support import assert_same, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("open_axes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize(
    ("kind", "direction"), [("RNN", "reverse"), ("GRU", "bidirectional"), ("LSTM", "forward")]
)
def test_a_layer_is_one_plan_in_c(kind, direction, open_axes):
    sides, rows = 1 + (direction == "bidirectional"), 6 * GATES[kind]
    weights = normal(sides, rows, 5), normal(sides, rows, 6) / 3, normal(sides, 2 * rows)
    options = {"constant": (1, 2, 3), "outputs": 2, "hidden_size": 6, "direction": direction}
    model, _ = one_node(kind, [normal(12, 3, 5), *weights], open_axes=open_axes, **options)
    executable = relaylite.compile(relaylite.from_onnx(model))
    for sizes in [(12, 3), (20, 2), (7, 9)]:
        shape = [size if axis in open_axes else (12, 3)[axis] for axis, size in enumerate(sizes)]
        given = {"in0": normal(*shape, 5)}
        assert_same(executable(given), reference(model, given), 1e-5)
    assert_all_in_c(executable)
    assert len(plans_of(executable)) == 1
