"""What the kernels leave to NumPy still comes out right."""

import pytest

from tests.kernels.cases import case, spoiled


@pytest.mark.parametrize("weights", ["w", "y"])
def test_a_transposed_convolution_spreads_an_odd_weight_no_further_than_it_reaches(weights):
    body = f"nn.conv2d_transpose(%x, %{weights}, strides=[2, 1])"
    case(body, x=(2, 3, 24, 2), **{weights: spoiled(3, 4, 2, 2)}).assert_agrees()


def test_more_strided_axes_than_a_layout_holds():
    case("transpose(%x) + %x", 0, x=(2,) * 8).assert_agrees()


def test_a_k_past_the_kernel():
    case("topk(%x, k=65)", 0, x=spoiled(3, 70)).assert_agrees()
