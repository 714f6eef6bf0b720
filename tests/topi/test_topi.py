"""`topi` under its default schedule, against NumPy and PyTorch."""

import numpy as np
import pytest
from scipy import special
from te.kernel_running import numbers, run

from baton import BatonError, te, topi

X, ROW, IMAGE = numbers(2, 3, 4), numbers(4), numbers(2, 4, 7, 6)
WHOLE = np.array([[2, 0], [1, 1]], "int32")


def check(make, arrays, expected):
    tensors = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
    outputs = make(*tensors)
    results = run(topi.generic.default_schedule(outputs), dict(zip(tensors, arrays, strict=True)), outputs)
    results = [results] if len(outputs) == 1 else results
    for number, (result, answer) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == answer.shape, number
        np.testing.assert_allclose(result, answer, 1e-5, 1e-5, err_msg=f"result {number}")


def test_elementwise_functions_and_reductions():
    pairs = [
        (lambda x, r: (x + r) * 2 - 1 / (r * r + 1), (X + ROW) * 2 - 1 / (ROW * ROW + 1)),
        (lambda x, r: topi.floor_divide(x.astype("int8"), 3) * 0.5, X // 3 * 0.5),
        (lambda x, r: topi.where(topi.less(x, r), topi.exp(x), -1), np.where(X < ROW, np.exp(X), -1)),
        (lambda x, r: topi.clip(x, -1, 2) + topi.full((4,), "float32", 3), X.clip(-1, 2) + 3),
        (lambda x, r: topi.sum(x, (0, 2), keepdims=True), X.sum((0, 2), keepdims=True)),
        (lambda x, r: topi.max(x, ()), X),
        (lambda x, r: topi.argmin(x, 1), X.argmin(1)),
        (lambda x, r: topi.collapse_sum(x, (3, 1)), X.sum((0, 2))[:, None]),
        (lambda x, r: topi.cumsum(topi.sort(x + 1), 1), np.sort(X + 1).cumsum(1)),
        (lambda x, r: topi.tensordot(x, r, 1), X @ ROW),
        (lambda x, r: topi.nn.softmax(x, 1), special.softmax(X, 1)),
        (lambda x, r: topi.nn.log_softmax(x), special.log_softmax(X, -1)),
        (lambda x, r: topi.nn.relu(topi.nn.bias_add(x, r, 2)), np.maximum(X + ROW, 0)),
        (lambda x, r: topi.nn.prelu(topi.nn.leaky_relu(x, 0.5), r, 2), np.where(X < 0, X * ROW / 2, X)),
        (
            lambda x, r: topi.nn.layer_norm(x, r, r, [2], 1),
            (X - X.mean(2)[..., None]) / np.sqrt(X.var(2)[..., None] + 1) * ROW + ROW,
        ),
    ]
    check(lambda x, r: [make(x, r) for make, _ in pairs], [X, ROW], [answer for _, answer in pairs])


def test_transforms():
    pairs = [
        (lambda x, i: topi.transpose(topi.reshape(x, (6, 4))), X.reshape(6, 4).T),
        (lambda x, i: topi.squeeze(topi.expand_dims(topi.flip(x, 1), 0, 2), [0]), X[None, :, ::-1]),
        (lambda x, i: topi.concatenate(topi.split(x, [1], 2)[::-1], 2), np.roll(X, -1, 2)),
        (lambda x, i: topi.stack([x, -x], 1), np.stack([X, -X], 1)),
        (lambda x, i: topi.strided_slice(x, [0, 1], [2, 3]), X[:, 1:]),
        (lambda x, i: topi.take(x + 1, i, 1), (X + 1).take(WHOLE, 1)),
        (lambda x, i: topi.tile(topi.repeat(x, 2, 0), (1, 2, 1)), np.tile(X.repeat(2, 0), (1, 2, 1))),
        (lambda x, i: topi.one_hot(i, 5, 1, 3, -1, "float32"), np.eye(3)[WHOLE] * 4 + 1),
        (lambda x, i: topi.nn.pad(x, (0, 1, 0), (0, 0, 2), 7), np.pad(X, [(0, 0), (1, 0), (0, 2)], constant_values=7)),
        (lambda x, i: topi.nn.dilate(x, (1, 2, 1)), np.insert(X, [1, 2], 0, 1)),
        (lambda x, i: topi.nn.flatten(x), X.reshape(2, -1)),
    ]
    check(lambda x, i: [make(x, i) for make, _ in pairs], [X, WHOLE], [answer for _, answer in pairs])


def test_layers():
    torch = pytest.importorskip("torch")
    arrays = [IMAGE, numbers(6, 4, 3, 2), numbers(6, 2, 3, 3), numbers(4, 2, 3, 3), numbers(5, 168), numbers(5)]

    def layers(x, w, grouped, depthwise, matrix, bias):
        last = topi.transpose(x, (0, 2, 3, 1))
        return [
            topi.nn.conv2d(x, w, (2, 1), (1, 0), (1, 2)),
            topi.transpose(topi.nn.conv2d_nhwc(last, topi.transpose(w, (2, 3, 1, 0)), 1, "VALID", 1), (0, 3, 1, 2)),
            topi.nn.group_conv2d_nchw(x, grouped, 1, "SAME", 1, 2),
            topi.nn.depthwise_conv2d_nchw(x, depthwise, 2, 1, 1),
            topi.nn.dense(topi.nn.flatten(x), matrix, bias),
            topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
            topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg", count_include_pad=False),
            topi.nn.global_pool(x, "avg"),
            topi.nn.adaptive_pool(x, (3, 2), "max"),
        ]

    f, (x, w, grouped, depthwise, matrix, bias) = torch.nn.functional, map(torch.from_numpy, arrays)
    expected = [
        f.conv2d(x, w, None, (2, 1), (1, 0), (1, 2)),
        f.conv2d(x, w),
        f.conv2d(x, grouped, None, 1, 1, 1, 2),
        f.conv2d(x, depthwise.reshape(8, 1, 3, 3), None, 2, 1, 1, 4),
        f.linear(x.flatten(1), matrix, bias),
        f.max_pool2d(x, 3, 2, 1),
        f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        f.adaptive_avg_pool2d(x, 1),
        f.adaptive_max_pool2d(x, (3, 2)),
    ]
    check(layers, arrays, [answer.numpy() for answer in expected])
    np.testing.assert_array_equal(topi.testing.conv2d_nchw_python(IMAGE, arrays[2], 1, "SAME", 2), expected[2])
    np.testing.assert_array_equal(topi.testing.depthwise_conv2d_python_nchw(IMAGE, arrays[3], 2, 1), expected[3])


def test_a_function_is_one_stage_with_a_tag():
    A = te.placeholder((2, 3))
    total = topi.sum(topi.add(A, 1), 1)
    [added] = total.op.input_tensors
    assert (total.op.tag, len(total.op.reduce_axis), added.op.tag, added.op.input_tensors) == (
        "comm_reduce",
        1,
        "broadcast",
        (A,),
    )
    s, seen = te.create_schedule((top := topi.negative(topi.exp(total))).op), []
    topi.utils.traverse_inline(s, top.op, lambda op: seen.append(op.name))
    assert seen == ["T_sum", "T_exp", "T_negative"]
    assert [stage.op.name for stage in s.stages if stage.is_inlined] == ["T_exp"]


def test_shapes_that_do_not_suit_are_an_error():
    with pytest.raises(BatonError, match="do not broadcast"):
        te.placeholder((2, 3)) + te.placeholder((2,))
    with pytest.raises(BatonError, match="inner dimension"):
        topi.nn.dense(te.placeholder((2, 3)), te.placeholder((4, 5)))
