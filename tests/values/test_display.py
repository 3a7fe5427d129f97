import numpy as np
import pytest

from relaylite.ir.dtypes import DType
from relaylite.values.display import show_tensor


def test_a_scalar_keeps_its_digits():
    assert show_tensor("y", np.array(0.1, "float32")) == "y: float32\n0.1"
    assert show_tensor("y", np.array(2**63 - 1)) == f"y: int64\n{2**63 - 1}"


@pytest.mark.parametrize("shape", [(10**6,), (1000, 1000), (10,) * 6, (2,) * 20])
@pytest.mark.parametrize("dtype", [DType.BOOL, DType.UINT64, DType.FLOAT16, DType.BFLOAT16])
def test_a_large_tensor_fits_a_screen_or_two(shape, dtype):
    text = show_tensor("y", np.ones(shape, dtype.numpy))
    assert "..." in text
    assert len(text) < 4000


def test_the_summary_tells_of_what_the_cut_hides():
    array = np.arange(1000, dtype="float32")
    array[[499, 500, 10, 989]] = np.nan, np.nan, np.inf, -np.inf
    assert show_tensor("y", array).endswith("min 0, max 999, mean 499.5, 2 NaN, 2 infinite")
    assert show_tensor("y", np.full(1000, np.nan)).endswith("\n1,000 NaN")
