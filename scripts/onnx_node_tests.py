"""Run ONNX's own node tests through `from_onnx`, and print the table in docs/onnx.md.

    python scripts/onnx_node_tests.py [--level 0|1|2] [--refusals] [PATTERN]

Every input is passed at run time, and each case has its own tolerances. The exit status is 1 if
any case gives a wrong result.
"""

import argparse
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import relaylite

PASSED, WRONG = "Pass", "Wrong"
# These expect the values of one particular generator, which the standard does not prescribe.
DRAWN = "Random: only the dtype and the shape are compared"
# The first of these that a refusal mentions is its row in the table.
REFUSALS = {
    "the dtype": "Refused: a dtype (strings, 8-bit floats, under 8 bits)",
    "only tensors|sequence|Optional": "Refused: sequences or optionals at run time",
    "this operator|its form": "Refused: the operator, or its form before opset 11",
    "": "Refused: an attribute's value, an output, or an input that has to be a constant",
}


def cases(pattern: str = "") -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose
        return [case for case in collect_testcases(None) if re.search(pattern, case.name)]


def _array(value: Any) -> np.ndarray:
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _draws(case: Any) -> bool:
    return any(re.match("Random|Bernoulli|Multinomial", n.op_type) for n in case.model.graph.node)


def _agrees(found: np.ndarray, expected: np.ndarray, case: Any) -> bool:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if _draws(case):
        return True
    if "float" not in expected.dtype.name:
        return np.array_equal(found, expected)
    # As in ONNX's own runner, which allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    return np.allclose(found.astype("float64"), expected.astype("float64"), rtol, case.atol, True)


def outcome(case: Any, level: int) -> str:
    """The case's row in the table."""
    try:
        module = relaylite.from_onnx(case.model)
    except relaylite.Error as error:
        return next(row for words, row in REFUSALS.items() if re.search(words, str(error)))
    executable = relaylite.compile(module, opt_level=level)
    for inputs, outputs in case.data_sets:
        results = executable(*map(_array, inputs))
        results = results if isinstance(results, tuple) else (results,)
        pairs = zip(results, map(_array, outputs), strict=True)
        if not all(_agrees(found, expected, case) for found, expected in pairs):
            return WRONG
    return DRAWN if _draws(case) else PASSED


def survey(chosen: Iterable[Any], level: int) -> dict[str, list[Any]]:
    rows = defaultdict(list)
    for case in chosen:
        rows[outcome(case, level)].append(case)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--level", type=int, default=1)
    parser.add_argument("--refusals", action="store_true", help="count them by operator too")
    args = parser.parse_args()
    rows = survey(cases(args.pattern), args.level)
    print(f"| onnx {onnx.__version__} at -O{args.level} | Cases |\n|---|---|")
    for row in (PASSED, WRONG, DRAWN, *REFUSALS.values()):
        print(f"| {row} | {len(rows[row]):,} |")
    for row in REFUSALS.values() if args.refusals else ():
        kinds = Counter(case.model.graph.node[-1].op_type for case in rows[row])
        print(f"\n{row}:", ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items())))
    for case in rows[WRONG]:
        print("wrong:", case.name, file=sys.stderr)
    return 1 if rows[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
