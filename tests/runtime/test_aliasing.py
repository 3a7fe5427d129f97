"""One executable, moved between skipping and executing, larger and smaller, against level 0.

The fault to rule out: a skipped operator keeps its input's buffer, and later writes to it.
"""

import copy
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from relaylite.planning import memory
from relaylite.planning.steps import Loop
from relaylite.planning.views import Buffer
from tests.properties.programs import examples
from tests.properties.values import random_array
from tests.runtime.poison import poisoned
from tests.support import assert_same, run

PARAMETERS = """%x: Tensor[(n, m), float32], %rows: Tensor[(?), int32],
  %columns: Tensor[(n, m), int32], %end: Tensor[(1), int32], %zero: Tensor[(1), int32],
  %more: Tensor[(?, m), float32], %places: Tensor[(1, ?), int32], %table: Tensor[(4, 3), float32]"""
# Every `let` is kept from fusing with the next, so that each operator is a kernel of its own.
PROGRAMS = {
    "source outlives a write after its alias": """
        let %a = %x * 2f;
        let %b = take(%a, %rows, axis=0);
        let %c = %b + 1f;
        (%c * 3f, %a - 1f)""",
    "alias outlives a write after its source": """
        let %a = %x * 2f;
        let %b = take(%a, %rows, axis=0);
        let %c = %a + 1f;
        let %d = %c * %c;
        (%d - 1f, %b * 3f)""",
    "aliases of aliases and of their views": """
        let %a = %x * 2f;
        let %b = gather(%a, %columns, axis=1);
        let %c = take(%b, %rows, axis=0);
        let %d = transpose(%c);
        let %e = %a + %b;
        let %f = %c + 1f;
        let %g = transpose(%f);
        (%d - %g, %e, %c, %b)""",
    "aliases of an input and of a constant": """
        let %a = take(%x, %rows, axis=0);
        let %b = take(%table, %rows, axis=0);
        let %c = %a + 1f;
        let %d = %b + 1f;
        (%c * 2f, %d * 2f, %a, %b, gather(%x, %columns, axis=1))""",
    "no-ops by shape, and sizes that depend on data": """
        let %a = %x * 2f;
        let %b = concatenate((%more, %a));
        let %c = scatter_nd(%a, %places, %more, mode="add");
        let %d = dyn.strided_slice(%b, %zero, %end, %zero + 1);
        let %e = %d + 1f;
        let %f = %c + 1f;
        (%e * 2f, %f * 2f, %d, %a)""",
    "the same plan within a loop": """
        let %loop = fn (%left: int32, %y: Tensor[(?, ?), float32], %z: Tensor[(?, ?), float32]) {
          if (%left == 0) { (%y, %z) } else {
            let %a = take(%y, %rows, axis=0);
            let %b = %a + 1f;
            %loop(%left - 1, %b * 2f, %a)
          }
        };
        %loop(3, %x, %x)""",
}


def compiled(name, level):
    body = re.sub(r"let (%\w) = (.*);", r"let \1 = annotation.stop_fusion(\2);", PROGRAMS[name])
    module = relaylite.parse(f"def @main({PARAMETERS}) {{ {body} }}")
    table = random_array(0, (4, 3), "float32")
    return relaylite.compile(module, params={"table": table}, opt_level=level)


def inputs_for(n, m, working, seed):
    """Operators have nothing to do, except those whose operands are named in `working`."""
    rng = np.random.default_rng(seed)
    rows, columns = np.arange(n), np.tile(np.arange(m), (n, 1))
    extra = 2 * ("more" in working)
    integers = {
        "rows": rng.integers(0, n, rng.choice([n, n, n + 2])) if "rows" in working else rows,
        "columns": rng.permuted(columns, axis=1) if "columns" in working else columns,
        "end": [n - 1 if "end" in working else 999],
        "zero": [0],
        "places": rng.integers(0, n, (1, extra)),
    }
    return {name: np.array(value, "int32") for name, value in integers.items()} | {
        "x": random_array(seed, (n, m), "float32"),
        "more": random_array(seed, (extra, m), "float32"),
    }


class Caller:
    """Keeps every array that it has given or got, with the value that the array has to keep."""

    def __init__(self, exe, reference):
        self.exe, self.reference, self.kept = exe, reference, []

    def call(self, inputs):
        expected = self.reference(inputs)
        self.kept += zip(inputs.values(), copy.deepcopy(inputs).values())
        results = self.exe(inputs)
        assert_same(results, expected)
        self.kept += zip(results, expected)
        assert all(array.tobytes() == value.tobytes() for array, value in self.kept)

    def fail(self, inputs):
        with pytest.raises(relaylite.Error):
            self.exe(inputs | {"x": inputs["x"][1:]})

    def overwrite(self, inputs):
        for array, value in self.kept[::2]:
            array[...] = value[...] = 7


moves = st.tuples(
    st.sampled_from([(4, 3), (4, 3), (1, 3), (4, 1), (9, 5), (40, 33)]),
    st.sets(st.sampled_from(["rows", "columns", "end", "more"])),
    st.lists(st.sampled_from([Caller.fail, Caller.overwrite]), max_size=1),
)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_sequence_of_calls_goes_wrong(name, level):
    caller, skips = Caller(compiled(name, level), compiled(name, 0)), set()

    @examples(5)
    @given(st.lists(moves, min_size=12, max_size=20))
    def walk(sequence):
        caller.kept.clear()
        for seed, (shape, working, disturbances) in enumerate(sequence):
            inputs = inputs_for(*shape, working, seed)
            for disturb in disturbances:
                disturb(caller, inputs)
            caller.call(inputs)
            skips.add(caller.exe.stats.skipped)

    with poisoned():
        walk()
    assert len(skips) > 1, "operators were meant to be skipped in some calls and not in others"


@pytest.mark.parametrize("level", [1, 2])
def test_poison_shows_a_source_that_is_freed_before_its_alias(monkeypatch, level):
    monkeypatch.setattr(Buffer, "behind", lambda buffer: [buffer])
    name, inputs = "alias outlives a write after its source", inputs_for(4, 3, set(), 0)
    with poisoned():
        assert np.isnan(compiled(name, level)(inputs)[1]).all()


@pytest.mark.parametrize("level", [1, 2])
def test_poison_shows_a_value_that_is_freed_before_the_next_turn(monkeypatch, level):
    text = """def @main(%x: Tensor[(8), float32], %n: int32) {
      let %step = %x * 2f;
      let %loop = fn (%i: int32, %y: Tensor[(8), float32]) {
        if (%i < %n) { %loop(%i + 1, if (%i < 9) { %y + %step } else { %y }) } else { %y }
      };
      %loop(0, %x)
    }"""
    lives, x = memory._lives, np.ones(8, "float32")

    def forgetful(order):
        """A buffer that a loop only reads dies at its last mention."""
        found = lives(order)
        inner = [step for step in order if not isinstance(step, Loop)]
        for buffer, life in found.items():
            mentions = [order.index(step) for step in inner if buffer in step.buffers()]
            life.last = mentions[-1] if len(mentions) == 2 else life.last
        return found

    with poisoned():
        assert_same(run(text, x, 2, level=level), x * 5)
        monkeypatch.setattr(memory, "_lives", forgetful)
        assert np.isnan(run(text, x, 2, level=level)).all()
