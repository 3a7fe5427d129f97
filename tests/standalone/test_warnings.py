"""Built code compiles without a warning, and its arithmetic has no undefined behaviour."""

import itertools
import re

import numpy as np
import pytest

import relaylite
from relaylite.ir.dtypes import DType
from tests.kernels.test_scalars import (
    assert_agrees_with_array_code,
    awkward_values,
    call_text,
    operators_for,
)
from tests.standalone.driving import STRICT, Board, Built
from tests.support import function_of, run

FOLDS = ["max(%a)", "argmin(%a)", "sum(%a)", "prod(%a)", "cumsum(%a)"]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_operator_on_awkward_values(compiler, tmp_path):
    calls, arrays = [], {}
    for dtype in DType:
        values = awkward_values(dtype)
        a, b = map(np.array, zip(*itertools.product(values, values)))
        arrays |= {f"{name}_{dtype}": x for name, x in zip("abc", (a, b, np.roll(b, 1)))}
        texts = [call_text(*pair) for pair in operators_for(dtype)]
        texts += FOLDS[: 2 if dtype is DType.BOOL else None]
        texts += ["%a == %a", "%a < zeros_like(%a)", "%a >= zeros_like(%a)"]
        if dtype in (DType.BOOL, DType.INT8, DType.UINT32, DType.INT64, DType.FLOAT32):
            texts += [
                text.replace(name, f'cast({number}, dtype="{dtype}")')
                for text, name, number in itertools.product(texts, ("%a", "%b"), (0, -1, 100))
                if "%b" in text
            ]
        calls += [re.sub("%[abc]", rf"\g<0>_{dtype}", text) for text in texts]
    text = function_of(f"({', '.join(calls)})", **arrays)
    board = Board(compiler, f"{STRICT} -O0 -fsanitize=undefined -fno-sanitize-recover=all")
    expected = run(text, *arrays.values())
    built = Built(relaylite.parse(text), tmp_path, board, cpu="generic")
    fault, _, results = built.call(list(arrays.values()), expected)
    assert fault == 0
    for found, wanted, call in zip(results, expected, calls, strict=True):
        assert_agrees_with_array_code(found, wanted, call)
