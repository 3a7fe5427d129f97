"""`relaylite stats`."""

import csv
import re

import numpy as np
import pytest

from tests.cli.harness import succeed, written
from tests.support import function_of, run
from tests.workbench.programs import LAYERED, LOOP, PARTITIONED, W, residual


def stats(tmp_path, text, *words):
    return list(
        csv.DictReader(succeed("stats", written(tmp_path, text), "--csv", *words).out.splitlines())
    )


@pytest.mark.parametrize(
    ("body", "first", "second"),
    [
        ("nn.dense(%a, %b)", (2, 3, 5), (7, 5)),
        ("nn.matmul(%a, %b, transpose_a=True)", (5, 3), (5, 7)),
        ("nn.batch_matmul(%a, %b, transpose_a=True, transpose_b=False)", (1, 5, 3), (4, 5, 7)),
        ('einsum((%a, %b), equation="bij,bjk->bik")', (2, 3, 5), (2, 5, 7)),
        ("nn.conv1d(%a, %b, dilation=[2])", (2, 3, 9), (4, 3, 2)),
        ("nn.conv2d(%a, %b, groups=2, strides=[2, 1])", (2, 6, 9, 8), (4, 3, 3, 2)),
        (
            'nn.conv2d(%a, %b, groups=4, data_layout="NHWC", kernel_layout="HWOI")',
            (1, 6, 5, 4),
            (3, 3, 4, 1),
        ),
        ("nn.conv3d(%a, %b)", (1, 2, 4, 4, 4), (3, 2, 2, 3, 1)),
        ("nn.conv2d_transpose(%a, %b, strides=[2, 2], groups=2)", (2, 4, 3, 5), (4, 3, 2, 3)),
        ('qnn.conv2d(%a, %b, 0, 0, 1f, 1f, out_dtype="int32")', (1, 3, 5, 5), (2, 3, 2, 2)),
        ('qnn.dense(%a, %b, 0, 0, 1f, 1f, out_dtype="int32")', (3, 5), (7, 5)),
    ],
)
def test_multiply_adds_are_the_sum_of_the_result_on_ones(tmp_path, body, first, second):
    a, b = (np.ones(shape, "int8" if "qnn" in body else "float32") for shape in (first, second))
    (row,) = stats(tmp_path, text := function_of(body, a=a, b=b))
    result = run(text, a, b)
    assert (int(row["macs"]), int(row["activation_bytes"])) == (result.sum(), result.nbytes)


def test_attention_has_two_products(tmp_path):
    q, k, v = (np.ones(shape, "float32") for shape in [(2, 3, 4, 8), (2, 5, 2, 8), (2, 5, 2, 6)])
    (row,) = stats(tmp_path, function_of("nn.attention(%q, %k, %v)", q=q, k=k, v=v))
    assert int(row["macs"]) == 2 * 4 * 3 * 5 * (8 + 6)


def test_totals_and_the_peak(tmp_path):
    out = succeed("stats", written(tmp_path, residual(2))).out
    layer = 8 * 6 * 5 * 4
    assert re.search(rf"(?m)^nn.conv2d +2 +{2 * 240 * 72:,} +1,152 +{2 * layer:,}$", out)
    assert re.search(r"(?m)^total +11 +34,560 +1,216 ", out)
    assert "weights: 4,864 bytes" in out
    # The block's input, the convolution's result, and the norm's three.
    assert f"peak of live activations: {3 * layer + 64:,} bytes (2.9 KiB), at %1" in out


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_weight_counts_once_and_where_it_meets_the_data(tmp_path, is_bound):
    np.savez(tmp_path / "w.npz", w=W)
    text = function_of("nn.dense(nn.dense(%x, transpose(%w)), %w) * 2f", x=W, w=W)
    rows = stats(tmp_path, text, *["--params", tmp_path / "w.npz"] * is_bound)
    assert [row["params"] for row in rows] == ["0", "16", "0", "0"]


def test_operators_within_functions_and_loops(tmp_path):
    assert [row["operator"] for row in stats(tmp_path, PARTITIONED)] == [
        "nn.dense",
        "negative",
        "sin",
        "abs",
        "add",
    ]
    assert "counted once" in succeed("stats", written(tmp_path, LOOP)).err


def test_open_sizes_are_chosen_or_given_and_those_of_data_are_left_open(tmp_path):
    text = "def @main(%x: Tensor[(n, 4), float32], %w) { argwhere(nn.dense(%x, %w, units=3)) }"
    assert "the shapes are %x (4, 4)" in succeed("stats", written(tmp_path, text)).err
    dense, found = stats(tmp_path, text, "--shape", "n=10")
    assert (dense["macs"], found["activation_bytes"]) == ("120", "")


def test_a_layer_stays_text_in_a_spreadsheet(tmp_path):
    rows = stats(tmp_path, LAYERED.replace("net/fc", '=SUM(1,"2")'))
    assert (rows[0]["value"], rows[0]["layer"]) == ("%10", '\'=SUM(1,"2")')
