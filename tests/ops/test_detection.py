import math

import numpy as np
import pytest

from tests.ops.contract import assert_refuses, call, floats, ints, op
from tests.support import assert_same, normal

TOLERANCES = {"float16": 2e-3, "float32": 1e-6, "float64": 1e-12}


def around(x, y, half_width, half_height):
    return np.array([x - half_width, y - half_height, x + half_width, y + half_height])


def greedy(boxes, threshold, extra=0):
    """The positions of the boxes that stay. With `extra` a box holds the pixels of both corners."""

    def area(left, top, right, bottom):
        return max(right - left + extra, 0) * max(bottom - top + extra, 0)

    def iou(a, b):
        shared = area(*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:]))
        return shared and shared / (area(*a) + area(*b) - shared)

    kept = []
    for position, box in enumerate(boxes):
        if all(iou(box, boxes[other]) <= threshold for other in kept):
            kept.append(position)
    return kept


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ({}, "float32"),
        ({"sizes": (0.3, 0.7), "ratios": (1.0, 2.0, 0.5), "clip": True}, "float32"),
        ({"ratios": (3.0, 2.0), "steps": (0.25, -1.0), "offsets": (0.0, 0.25)}, "float64"),
    ],
)
def test_priors(given, dtype):
    operator = op("vision.multibox_prior", **given)
    kinds = [(size, 1) for size in operator.sizes] + [
        (operator.sizes[0], r) for r in operator.ratios[1:]
    ]
    dy, dx = (step if step > 0 else 1 / n for step, n in zip(operator.steps, (2, 3)))
    boxes = [
        around(
            (x + operator.offsets[1]) * dx,
            (y + operator.offsets[0]) * dy,
            s * r**0.5 / 3,
            s / r**0.5 / 2,
        )
        for y, x in np.ndindex(2, 3)
        for s, r in kinds
    ]
    expected = np.clip(boxes, 0, 1) if operator.clip else np.array(boxes)
    found = call(operator, normal(2, 1, 2, 3, dtype=dtype))
    assert_same(found, expected[None].astype(dtype), TOLERANCES[dtype])


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ({"threshold": 0.5}, "float32"),
        ({"threshold": 0.5, "keep_background": True}, "float32"),
        ({"clip": False, "variances": (0.2, 0.1, 0.3, 0.4)}, "float64"),
    ],
)
def test_decoding(given, dtype):
    operator = op("vision.multibox_transform_loc", **given)
    scores, moves = normal(2, 3, 5, dtype=dtype), normal(2, 20, dtype=dtype)
    anchors = np.array([[around(0.2 * n, 0.5, 0.1, 0.05 * n) for n in range(1, 6)]], dtype)
    expected, counts = np.full((2, 5, 6), -1, dtype), ints([0, 0])
    for image, n in np.ndindex(2, 5):
        own = scores[image, int(not operator.keep_background) :, n]
        is_weak = own.max() < operator.threshold
        if operator.keep_background or not is_weak:
            (left, top, right, bottom), move = anchors[0, n], moves[image, 4 * n : 4 * n + 4]
            dx, dy, dw, dh = move * operator.variances
            w, h = right - left, bottom - top
            box = around(
                left + w / 2 + dx * w,
                top + h / 2 + dy * h,
                math.exp(dw) * w / 2,
                math.exp(dh) * h / 2,
            )
            box = box.clip(0, 1) if operator.clip else box
            expected[image, counts[image]] = (
                0 if is_weak else own.argmax(),
                max(own.max(), -1),
                *box,
            )
            counts[image] += 1
    assert_same(call(operator, scores, moves, anchors), (expected, counts), TOLERANCES[dtype])


@pytest.mark.parametrize(
    ("each", "most", "classes", "dtype"), [(2, 3, 2, "float32"), (9, 14, 3, "float64")]
)
def test_regular_suppression(each, most, classes, dtype):
    corners, scores = normal(2, 6, 2, dtype=dtype) / 2, normal(2, 6, 3, dtype=dtype)
    boxes, rows, counts = np.dstack([corners, corners + 1]), np.zeros((2, most, 6), dtype), []
    for image in range(2):
        found = []
        for kind, own in enumerate(scores[image].T[3 - classes :]):
            order = [n for n in np.argsort(-own) if own[n] >= -0.5]
            kept = [order[n] for n in greedy(boxes[image, order], 0.25)[:each]]
            found += [(*boxes[image, n], kind, own[n]) for n in kept]
        counts.append(len(found := sorted(found, key=lambda row: -row[5])[:most]))
        rows[image, : len(found)] = found
    limits = {"max_detections_per_class": each, "max_detections": most, "num_classes": classes}
    operator = op(
        "vision.regular_non_max_suppression", **limits, iou_threshold=0.25, score_threshold=-0.5
    )
    expected = rows[..., :4], floats(rows[..., 4]), rows[..., 5], ints(counts)
    assert_same(call(operator, boxes, scores), expected)


def candidates(scores, moves, image, by_corners):
    """For a stride of 8, where the ratios 0.5 and 2 give anchors of 11 by 6, and of 6 by 12."""
    height, width, scale = image
    for y, x, k in np.ndindex(3, 4, 4):
        w, h = np.array([(11, 6), (6, 12)][k // 2]) * (1, 2)[k % 2]
        dx, dy, dw, dh = move = moves[4 * k : 4 * k + 4, y, x]
        cx, cy = 8 * x + 3.5, 8 * y + 3.5
        box = around(
            cx + dx * w, cy + dy * h, (math.exp(dw) * w - 1) / 2, (math.exp(dh) * h - 1) / 2
        )
        box = around(cx, cy, (w - 1) / 2, (h - 1) / 2) + move if by_corners else box
        box = box.clip(0, [width - 1, height - 1] * 2)
        if min(box[2:] - box[:2]) + 1 < 5 * scale:
            yield -1, box + around(0, 0, 2.5 * scale, 2.5 * scale)
        else:
            yield scores[4 + k, y, x] if y < height // 8 and x < width // 8 else -1, box


@pytest.mark.parametrize(
    ("by_corners", "first", "dtype"), [(False, 8, "float32"), (True, -1, "float64")]
)
def test_proposals(by_corners, first, dtype):
    scores, moves = np.abs(normal(2, 8, 3, 4, dtype=dtype)), normal(2, 16, 3, 4, dtype=dtype) / 4
    images, expected = floats([[24, 32, 1], [20, 30, 1.5]], dtype), []
    for n in range(2):
        ranked = sorted(candidates(scores[n], moves[n], images[n], by_corners), key=lambda c: -c[0])
        boxes = [box for _, box in ranked][: first if first > 0 else None]
        expected += [(n, *boxes[k]) for k in (greedy(boxes, 0.4, extra=1) * 12)[:12]]
    limits = {"rpn_pre_nms_top_n": first, "rpn_post_nms_top_n": 12, "rpn_min_size": 5}
    anchors = {"scales": (1, 2), "ratios": (0.5, 2), "feature_stride": 8}
    operator = op("vision.proposal", **limits, **anchors, threshold=0.4, iou_loss=by_corners)
    assert_same(call(operator, scores, moves, images), np.array(expected, dtype), TOLERANCES[dtype])


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("vision.multibox_prior", ratios=(1, -1)), [normal(1, 1, 2, 2)], "positive numbers"),
        (
            op("vision.multibox_transform_loc"),
            [normal(1, 2, 3), normal(1, 8), normal(1, 3, 4)],
            "(1, 12)",
        ),
        (
            op("vision.proposal"),
            [normal(1, 2, 2, 2), normal(1, 4, 2, 2), normal(1, 3)],
            "(?, 24, ?, ?)",
        ),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
