"""The neural-network operators against onnxruntime, SciPy and plain loops, through their Relay functions."""

import re

import numpy as np
import pytest
import scipy.sparse
from ops.drawing import Draw
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.ops import interpreter
from baton.ops.layouts import convert_index
from baton.relay import nn

seeds = pytest.mark.parametrize("seed", range(12))


@pytest.fixture
def d():
    return drawing(0)


def drawing(seed):
    return Draw("", np.random.default_rng(seed), "float32")


def value(d, expr):
    return interpreter.evaluate(expr, {var: d.inputs[var.name_hint] for var in ir.free_vars(expr)})


def onnx_value(node, *arrays, opset=19):
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    return run_onnxruntime(onnx_model(f"y = {node}({', '.join(inputs)})", inputs, ["y"], opset=opset), inputs)["y"]


def compiled(expr, **inputs):
    return next(iter(baton.compile(ir.IRModule.from_expr(expr)).run(inputs).values()))


@pytest.mark.parametrize(
    ("target", "shape", "place"),
    [
        ("NHC", (2, 3, 6), lambda n, c, h: (n, h, c)),
        ("NCH2c", (2, 3, 3, 2), lambda n, c, h: (n, c // 2, h, c % 2)),
        ("NCH4c", (2, 2, 3, 4), lambda n, c, h: (n, c // 4, h, c % 4)),
        ("C3cHN2n2c", (1, 3, 3, 1, 2, 2), lambda n, c, h: (0, c // 2, h, 0, n, c % 2)),
    ],
)
def test_layout_transform_moves_each_element_and_fills_with_zeros(d, target, shape, place):
    x, expected = d.array((2, 6, 3)), np.zeros(shape, "float32")
    for index in np.ndindex(x.shape):
        expected[place(*index)] = x[index]
        assert convert_index(index, "NCH", target) == place(*index)
    moved = relay.layout_transform(d.input(x), "NCH", target)
    assert_close(value(d, moved), expected)
    assert_close(value(d, relay.layout_transform(moved, target, "NCH"))[:, :6], x)


@pytest.mark.parametrize("build", [nn.conv2d, nn.contrib_conv2d_nchwc])
@pytest.mark.parametrize(
    ("groups", "kernel_layout", "arrange"),
    [
        (1, "OIHW2i4o", lambda w: w.reshape(2, 4, 2, 2, 3, 3).transpose(0, 2, 4, 5, 3, 1)),
        (2, "GOIHW", lambda w: w.reshape(2, 4, 2, 3, 3)),
        (4, "HWIO", lambda w: w.transpose(2, 3, 1, 0)),
        (4, "OIHW", lambda w: w.reshape(4, 2, 3, 3)),
        (4, "HWOI", lambda w: w.reshape(4, 2, 3, 3).transpose(2, 3, 0, 1)),
    ],
    ids=["split", "group-axis", "depthwise", "multiplier", "multiplier-last"],
)
def test_weight_layouts(d, build, groups, kernel_layout, arrange):
    x, weight = d.array((1, 4, 5, 6)), d.array((8, 4 // groups, 3, 3))
    blocked = d.input(x.reshape(1, 2, 2, 5, 6).transpose(0, 1, 3, 4, 2))
    layouts = {"data_layout": "NCHW2c", "kernel_layout": kernel_layout, "out_layout": "NCHW"}
    result = build(blocked, d.input(arrange(weight)), groups=groups, channels=8, **layouts)
    assert_close(value(d, result), onnx_value(f"Conv<group={groups}>", x, weight))


@pytest.mark.parametrize("seed", range(30))
def test_transposed_convolution(seed):
    d, rank = drawing(seed), seed % 3 + 1
    size, strides, dilation = d.integers(rank, 1, 5), d.integers(rank, 1, d.choice(1, 4, 4)), d.integers(rank, 1, 3)
    padding, extra = d.integers(2 * rank, 0, 1), [d.integer(0, stride - 1) for stride in strides]
    groups, inputs, outputs = d.integers(3, 1, 3)
    x, weight = d.array((2, groups * inputs, *d.integers(rank, 3, 4))), d.array((groups * inputs, outputs, *size))
    build = getattr(nn, f"conv{rank}d_transpose")
    result = build(d.input(x), d.input(weight), strides, padding, dilation, groups, output_padding=extra)
    text = f"strides={list(strides)}, dilations={list(dilation)}, pads={list(padding)}, output_padding={extra}"
    assert_close(value(d, result), onnx_value(f"ConvTranspose<group={groups}, {text}>", x, weight))


def test_transposed_convolution_spreads_nan_only_over_its_window():
    x = np.zeros((1, 1, 4), "float32")
    x[..., 1] = np.nan
    result = nn.conv1d_transpose(relay.var("x", shape=x.shape), relay.const(np.ones((1, 1, 3), "float32")), 2)
    assert np.isnan(compiled(result, x=x)).nonzero()[2].tolist() == [2, 3, 4]


@seeds
def test_weight_gradient_is_the_adjoint_of_the_convolution(seed):
    d = drawing(seed)
    d.dtype, groups, size = "float64", d.integer(1, 3), d.integers(2, 1, 3)
    window = d.integers(2, 1, 3), d.integers(4, 0, 2), d.integers(2, 1, 2), groups
    x, weight = d.tensor((2, 7, 8, 2 * groups)), d.array((3 * groups, 2, *size))
    forward = value(d, nn.conv2d(x, d.input(weight), *window, data_layout="NHWC", out_layout="NCHW"))
    grad = d.array(forward.shape)
    backward = value(d, nn.conv2d_backward_weight(d.input(grad), x, *window, kernel_size=size, data_layout="NHWC"))
    assert backward.shape == weight.shape
    assert (backward * weight).sum() == pytest.approx((forward * grad).sum())


@seeds
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pool_gradient_is_the_derivative(seed, kind):
    d = drawing(seed)
    options = {"pool_size": d.integers(2, 2, 3), "strides": d.integers(2, 1, 2), "padding": d.integers(4, 0, 1)}
    options |= {"ceil_mode": d.flag(), "layout": d.choice("NCHW", "NHWC")}
    options |= {"count_include_pad": d.flag()} if kind == "avg" else {}
    x, step = d.array((2, 5, 6, 7), "float64"), 1e-7 * d.array((2, 5, 6, 7), "float64")
    before, after = (value(d, getattr(nn, f"{kind}_pool2d")(d.input(at), **options)) for at in (x, x + step))
    grad = d.array(before.shape, "float64")
    backward = value(d, getattr(nn, f"{kind}_pool2d_grad")(d.input(grad), d.input(x), **options))
    assert (backward * step).sum() == pytest.approx(((after - before) * grad).sum(), rel=1e-5)


def test_ceil_mode_counts_a_window_that_starts_in_the_padding():
    x, data = relay.var("x", shape=(1, 1, 5)), np.float32([[[1, 2, 3, 4, 5]]])
    options = {"pool_size": 2, "strides": 2, "padding": 1, "ceil_mode": True}
    assert compiled(nn.max_pool1d(x, **options), x=data).ravel().tolist() == [1, 3, 5, np.finfo("float32").min]
    assert compiled(nn.avg_pool1d(x, **options), x=data).ravel().tolist() == [1, 2.5, 4.5, 0]


@pytest.mark.parametrize("size", [5, 6, "n"])
def test_onnx_drops_a_window_that_starts_in_the_padding(d, size):
    x = d.array((1, 2, 5 if size == "n" else size))
    node = "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)"
    model = onnx_model(node, {"x": ("float32", (1, 2, size))}, ["y"], opset=19)
    assert_close(baton.compile(model).run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"])


def test_pools_carry_split_channels_along(d):
    x = d.array((2, 3, 6, 7, 4))
    planes = x.transpose(0, 1, 4, 2, 3).reshape(2, 12, 6, 7)
    for result, node in [
        (nn.max_pool2d(d.input(x), 3, 2, layout="NCHW4c"), "MaxPool<kernel_shape=[3, 3], strides=[2, 2]>"),
        (nn.global_avg_pool2d(d.input(x), "NCHW4c"), "GlobalAveragePool"),
    ]:
        assert_close(value(d, relay.layout_transform(result, "NCHW4c", "NCHW")), onnx_value(node, planes))


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (4, 3), (8, 10), None])
@pytest.mark.parametrize(("build", "reduce"), [(nn.adaptive_max_pool2d, np.max), (nn.adaptive_avg_pool2d, np.mean)])
def test_adaptive_pool(d, size, build, reduce):
    x, (rows, columns) = d.array((2, 6, 10, 3)), size or (6, 10)
    expected = np.empty((2, rows, columns, 3), "float32")
    for i, j in np.ndindex(rows, columns):
        window = x[:, i * 6 // rows : -(-(i + 1) * 6 // rows), j * 10 // columns : -(-(j + 1) * 10 // columns)]
        expected[:, i, j] = reduce(window, (1, 2))
    assert_close(value(d, build(d.input(x), size, "NHWC")), expected)


def test_normalizations(d):
    x, gamma, beta = d.array((2, 6, 3, 4)), d.array([6]), d.array([6])
    expected = onnx_value("GroupNormalization<num_groups=2, epsilon=0.1>", x, gamma, beta, opset=21)
    assert_close(value(d, nn.group_norm(*map(d.input, (x, gamma, beta)), 2, epsilon=0.1)), expected)
    last = nn.group_norm(*map(d.input, (np.moveaxis(x, 1, -1), gamma, beta)), 2, -1, 0.1)
    assert_close(value(d, last), np.moveaxis(expected, 1, -1))
    assert_close(
        value(d, nn.lrn(d.input(x), 3, 1, 2, 0.5, 0.6)), onnx_value("LRN<size=3, bias=2.0, alpha=0.5, beta=0.6>", x)
    )
    assert_close(value(d, nn.l2_normalize(d.input(x), 1e-9, [2])), onnx_value("LpNormalization<axis=2>", x))
    assert_close(value(d, nn.l2_normalize(d.input(x), 1e4)), x / 100)
    assert_close(value(d, nn.fast_softmax(d.input(x), 1)), onnx_value("Softmax<axis=1>", x))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_nll_loss(d, reduction):
    arrays = d.array((4, 5, 3)), d.array((4, 3), "int64", low=0, high=4), d.array([5], low=1, high=2)
    expected = onnx_value(f'NegativeLogLikelihoodLoss<reduction="{reduction}", ignore_index=2>', *arrays)
    assert_close(value(d, nn.nll_loss(*map(d.input, arrays), reduction, 2)), expected)


def test_cross_entropy(d):
    p, t = d.array((3, 5), low=0.1, high=1), d.array((3, 5))
    assert value(d, nn.cross_entropy(d.input(p), d.input(t))) == pytest.approx(-(np.log(p) * t).sum() / 3, 1e-5)
    assert value(d, nn.cross_entropy_with_logits(d.input(p), d.input(t))) == pytest.approx(-(p * t).sum() / 3, 1e-5)


@pytest.mark.parametrize("multiply", [False, True])
def test_correlation(d, multiply):
    a, b = d.array((1, 2, 7, 8)), d.array((1, 2, 7, 8))
    actual = value(d, nn.correlation(d.input(a), d.input(b), 3, 2, 2, 2, 2, multiply, "NCHW"))
    assert actual.shape == (1, 9, 3, 3)
    a, b = (np.pad(x[0], [(0, 0), (2, 2), (2, 2)]) for x in (a, b))
    for down, right, i, j in 2 * np.array(list(np.ndindex(3, 3, 3, 3))):
        x, y = a[:, i + 2 : i + 5, j + 2 : j + 5], b[:, i + down : i + down + 3, j + right : j + right + 3]
        expected = (x * y if multiply else abs(x - y)).mean()
        assert actual[0, down // 2 * 3 + right // 2, i // 2, j // 2] == pytest.approx(expected, abs=1e-6)


def test_packed_dense_dropout_and_fifo(d):
    x, weight = d.array((3, 5)), d.array((8, 5))
    packed = d.input(weight.reshape(2, 4, 5).transpose(0, 2, 1))
    assert_close(value(d, nn.contrib_dense_pack(d.input(x), packed, "NC4n")), x @ weight.T)
    assert_close(value(d, nn.dropout(d.input(x))), x)
    assert_close(value(d, nn.fifo_buffer(d.input(x), d.input(weight), 0)), np.concatenate([weight[3:], x]))


def test_mixed_integers_take_the_type_of_the_data_or_out_dtype():
    x, data, weight = relay.var("x", shape=(1, 2), dtype="uint8"), np.uint8([[200, 255]]), np.int8([[-128, 3]])
    assert compiled(nn.dense(x, relay.const(weight), out_dtype="int32"), x=data).item() == -24835
    assert_close(compiled(nn.dense(x, relay.const(weight)), x=data), np.uint8([[-24835 % 256]]))


@pytest.mark.parametrize("unipolar", [False, True])
def test_bitserial_products_sum_over_pairs_of_bits(d, unipolar):
    x, weight = d.array((3, 32), "int16"), d.array((4, 32), "int16")
    planes = [(weight >> j & 1) * (1 + unipolar) - unipolar for j in range(3)]
    expected = sum((x >> i & 1) @ planes[j].T << i + j for i, j in np.ndindex(2, 3)).astype("int16")
    assert_close(value(d, nn.bitserial_dense(d.input(x), d.input(weight), 4, 2, 3, unipolar=unipolar)), expected)
    images = [d.input(array[..., None, None]) for array in (x, weight)]
    conv = nn.bitserial_conv2d(*images, kernel_size=1, activation_bits=2, weight_bits=3, unipolar=unipolar)
    assert_close(value(d, conv)[..., 0, 0], expected)


def test_bitpack_puts_the_first_element_in_the_highest_bit(d):
    x = np.int8([[1, *[0] * 14, 2], [3] * 16])
    assert value(d, nn.bitpack(d.input(x), 2, 1, 0, "uint16")).tolist() == [[[0x8000], [0xFFFF]], [[1], [0xFFFF]]]


def test_sparse_matrices(d):
    dense, square = d.array((6, 6)), d.array((6, 6)) * (d.rng.random((6, 6)) < 0.3)
    rows = scipy.sparse.csr_matrix(square)
    for matrix in rows, rows.tobsr((3, 2)):
        assert_close(value(d, nn.sparse_dense(d.input(dense), matrix)), dense @ square.T)
        assert_close(value(d, nn.sparse_dense(d.input(dense), matrix, sparse_lhs=True)), square @ dense.T)
    assert_close(value(d, nn.sparse_add(d.input(dense), rows)), dense + square)
    columns = rows.T.tocsr()
    for part, expected in zip(nn.sparse_transpose(rows), (columns.data, columns.indices, columns.indptr), strict=True):
        assert_close(value(d, part), expected)


def test_bad_sparse_positions_and_classes_are_reported():
    indices, indptr = (relay.var(name, shape=[2], dtype="int32") for name in ("indices", "indptr"))
    dense, data = relay.const(np.ones((1, 3), "float32")), relay.const(np.ones(2, "float32"))
    model = baton.compile(ir.IRModule.from_expr(nn.sparse_dense(dense, (data, indices, indptr))))
    with pytest.raises(baton.BatonError, match="entry in column 3"):
        model.run({"indices": np.int32([0, 3]), "indptr": np.int32([0, 2])})
    with pytest.raises(baton.BatonError, match="indptr holds 5"):
        model.run({"indices": np.int32([0, 1]), "indptr": np.int32([0, 5])})
    with pytest.raises(baton.BatonError, match="index 7 is out of range"):
        compiled(nn.nll_loss(relay.const(np.ones((2, 2), "float32")), indices, data), indices=np.int32([0, 7]))


@pytest.mark.parametrize(
    ("build", "data", "options", "weight"),
    [
        (nn.conv2d, (1, 2, 9, 9, 4), {"data_layout": "NCHW4c", "kernel_layout": "OIHW4i4o"}, (3, 2, 3, 3, 4, 4)),
        (nn.conv2d, (1, 8, 9, 9), {"groups": 2}, (12, 4, 3, 3)),
        (nn.conv2d_transpose, (1, 8, 9, 9), {"groups": 2}, (8, 6, 3, 3)),
        (nn.conv1d_transpose, (1, 9, 8), {"data_layout": "NWC", "kernel_layout": "WOI"}, (3, 12, 8)),
    ],
)
def test_an_unannotated_weight_gets_its_type(build, data, options, weight):
    result = build(relay.var("x", shape=data), relay.var("w"), channels=12, kernel_size=3, **options)
    assert ir.infer_types(ir.IRModule.from_expr(result))["main"].params[1].checked_type == ir.TensorType(weight)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, w: relay.layout_transform(x, "NCHW", "NCH"), "not orderings of the same axes"),
        (lambda x, w: relay.layout_transform(x, "NCHW", "NCHW4d"), "has the block 4d and no axis D"),
        (lambda x, w: relay.layout_transform(x, "nchw", "NHWC"), "'nchw' is not a layout"),
        (lambda x, w: relay.layout_transform(x, "NCH4c", "NCH"), "has 8 where the layout NCH4c has 4c"),
        (lambda x, w: nn.max_pool2d(x, layout="CHW8w"), "splits the axis W"),
        (lambda x, w: nn.adaptive_avg_pool2d(x, 0), "must be 2 positive sizes"),
        (lambda x, w: nn.conv2d(x, w, kernel_size=5), "kernel_size is [5, 5]"),
        (lambda x, w: nn.conv2d(x, w, channels=5), "channels is 5"),
        (lambda x, w: nn.conv2d_transpose(x, w), "data has 6 channels, and weight expects 4"),
        (lambda x, w: nn.conv2d_backward_weight(x, x), "it needs kernel_size"),
        (lambda x, w: nn.group_norm(x, w, w, 4), "6 channels do not divide into 4 groups"),
    ],
)
def test_a_type_error_names_its_cause(build, message):
    x, w = relay.var("x", shape=(1, 6, 8, 8)), relay.var("w", shape=(4, 6, 3, 3))
    with pytest.raises(baton.BatonError, match=re.escape(message)):
        ir.infer_types(ir.IRModule.from_expr(build(x, w)))


def test_padding_is_spelled_for_both_sides():
    assert nn.get_pad_tuple1d(2) == (2, 2)
    assert nn.get_pad_tuple2d([1, 2]) == (1, 2, 1, 2)
    assert nn.utils.get_pad_tuple3d((1, 2, 3, 4, 5, 6)) == (1, 2, 3, 4, 5, 6)
    with pytest.raises(baton.BatonError, match="padding is"):
        nn.get_pad_tuple2d((1, 2, 3))
