"""What the image operators mean, against onnxruntime and plain loops."""

import itertools

import numpy as np
import pytest
from support import assert_close, check_against_interpreter, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.ops import interpreter
from baton.ops.layouts import LayoutTransform
from baton.relay import image, nn, vision


def noise(*shape, low=-1, high=1):
    return np.random.default_rng(shape).uniform(low, high, shape).astype("float32")


def variables(arrays):
    return [relay.var(name, shape=array.shape, dtype=array.dtype.name) for name, array in arrays.items()]


def interpret(build, **arrays):
    [result] = interpreter.run(ir.IRModule.from_expr(build(*variables(arrays))), arrays).values()
    return result


def compiled(build, **arrays):
    [result] = baton.compile(ir.IRModule.from_expr(build(*variables(arrays))), threads=1).run(arrays).values()
    return result


def onnxruntime(node, opset=19, **arrays):
    return run_onnxruntime(onnx_model(f"y = {node}", arrays, ["y"], opset=opset), arrays)["y"]


ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
KERNELS = [
    *(("nearest_neighbor", r, 0) for r in ROUNDINGS),
    ("linear", "floor", 0),
    *(("cubic", "floor", e) for e in (0, 1)),
]


@pytest.mark.parametrize("size", [(16, 3), (1, 24)])
@pytest.mark.parametrize(("method", "rounding", "exclude"), KERNELS)
@pytest.mark.parametrize(
    "mode", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"]
)
def test_resize(mode, method, rounding, exclude, size):
    x, roi = noise(2, 3, 8, 6), np.array([0, 0, 0.13, -0.21, 1, 1, 1.17, 0.83], "float32")
    options = method, mode, rounding, -0.75, exclude, 9
    actual = interpret(lambda x: image.resize2d(x, size, roi[[2, 3, 6, 7]].tolist(), "NCHW", *options), x=x)
    node = f"""Resize<mode="{method.removesuffix("_neighbor")}", coordinate_transformation_mode="{mode}",
        nearest_mode="{rounding}", exclude_outside={exclude}, extrapolation_value=9.0>(x, roi, , size)"""
    assert_close(actual, onnxruntime(node, x=x, roi=roi, size=np.array([2, 3, *size])))


@pytest.mark.parametrize(("shape", "scales"), [((2, 3, 6), (1.5,)), ((1, 2, 4, 3, 6), (2, 3, 0.5))])
def test_resize_in_one_and_three_dimensions(shape, scales):
    x, size = noise(*shape), [int(n * scale) for n, scale in zip(shape[2:], scales, strict=True)]
    expected = onnxruntime('Resize<mode="linear">(x, , , size)', x=x, size=np.array([*shape[:2], *size]))
    assert_close(interpret(lambda x: (image.resize1d if len(size) == 1 else image.resize3d)(x, size), x=x), expected)
    if len(size) == 3:
        assert_close(interpret(lambda x: nn.upsampling3d(x, *scales, method="trilinear"), x=x), expected)


def test_upsampling_repeats_pixels_of_any_type_exactly():
    x = np.arange(12).reshape(1, 2, 2, 3) + 2**60
    assert_close(compiled(lambda x: nn.upsampling(x, 2, 3), x=x), x.repeat(2, 2).repeat(3, 3))


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_integers_stay_flat_where_they_are_and_saturate_at_an_edge(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low] * 5 + [high] * 5, dtype).reshape(1, 1, 10)
    [[y]] = compiled(lambda x: image.resize1d(x, [73], method="cubic"), x=x).tolist()
    assert y[:30] == [low] * 30 and y[-30:] == [high] * 30 and y == sorted(y)


def test_out_dtype_keeps_the_fractions():
    x = np.array([[[0, 1]]], "uint8")
    y = interpret(lambda x: image.resize1d(x, [4], out_dtype="float32"), x=x)
    assert_close(y, np.array([[[0, 0.25, 0.75, 1]]], "float32"))


def test_sizes_that_arrive_at_run_time():
    x, widths = noise(1, 2, 4, 5), np.array([[0, 0], [1, -1], [-2, 3], [2, 0]])
    assert_close(interpret(lambda x, s: nn.upsampling(x, s, 2), x=x, s=np.float32(3)), x.repeat(3, 2).repeat(2, 3))
    assert_close(
        interpret(image.resize2d, x=x, s=np.array([7, 3])), interpret(lambda x: image.resize2d(x, (7, 3)), x=x)
    )
    assert_close(
        interpret(lambda x, w: nn.pad(x, w, 4), x=x, w=widths), np.pad(x[:, :1, 2:], widths.clip(0), constant_values=4)
    )


def test_a_resize_between_convolutions_needs_no_transposes(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_DUMP", str(tmp_path))
    x, weight = relay.var("x", shape=(1, 4, 5, 5)), relay.const(noise(4, 4, 1, 1))
    y = nn.conv2d(image.resize2d(nn.conv2d(x, weight), (9, 9)), weight)
    check_against_interpreter(y, {"x": noise(1, 4, 5, 5)})
    assert max(tmp_path.iterdir()).read_text().count("transpose(") == 2


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("rank", "method"), [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]
)
def test_grid_sample(rank, method, padding, align):
    x = noise(2, 3, *(4, 5, 6)[:rank])
    reach = 1 if (method, padding) == ("bicubic", "border") else 4  # Beyond it, onnxruntime departs from PyTorch.
    grid, layout = noise(2, rank, *(3, 7, 2)[:rank], low=-reach, high=reach), "NC" + "DHW"[-rank:]
    actual = interpret(lambda x, g: image.grid_sample(x, g, method, layout, padding, align), x=x, g=grid)
    node = f'GridSample<mode="{method.removeprefix("bi")}", padding_mode="{padding}", align_corners={align}>(x, g)'
    assert_close(actual, onnxruntime(node, 20, x=x, g=np.moveaxis(grid, 1, -1).copy()))


def test_points_far_outside_read_nothing():
    x, grid = np.full((1, 1, 2, 2), np.nan, "float32"), np.array([1e30, -np.inf, 5, np.nan] * 2, "float32")
    y = compiled(image.grid_sample, x=x, grid=grid.reshape(1, 2, 1, 4))
    assert_close(y, np.array([[[[0, 0, 0, 0]]]], "float32"))


@pytest.mark.parametrize("size", [(4, 5), (2, 3, 4)])
def test_affine_grid(size):
    theta = noise(2, len(size), len(size) + 1)
    expected = onnxruntime("AffineGrid<align_corners=1>(t, s)", 20, t=theta, s=np.array([2, 1, *size]))
    assert_close(interpret(lambda t: image.affine_grid(t, size), t=theta), np.moveaxis(expected, -1, 1))


@pytest.mark.parametrize("size", [(5, 4), (1, 3)])
@pytest.mark.parametrize("method", ["bilinear", "nearest_neighbor"])
def test_crop_and_resize(method, size):
    x, boxes, images = noise(3, 2, 9, 7), noise(4, 4, low=-0.2, high=1.2), np.array([2, 0, 1, 2])
    actual = interpret(lambda *args: image.crop_and_resize(*args, size, "NCHW", method, 5), x=x, b=boxes, i=images)
    node = f"""Resize<mode="{"linear" if method == "bilinear" else "nearest"}", extrapolation_value=5.0,
        coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , size)"""
    for crop, (y1, x1, y2, x2), n in zip(actual, boxes, images, strict=True):
        roi = np.array([0, 0, y1, x1, 1, 1, y2, x2], "float32")
        assert_close(crop, onnxruntime(node, x=x[[n]], roi=roi, size=np.array([1, 2, *size]))[0])


def regions():
    rois = noise(9, 5, low=-6, high=30)
    rois[:, 0] = np.arange(9) % 2
    return rois


@pytest.mark.parametrize("ratio", [0, 1, 3])
def test_roi_align(ratio):
    x, rois = noise(2, 3, 9, 12), regions()
    node = f"RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, sampling_ratio={ratio}>(x, r, i)"
    expected = onnxruntime(node, 10, x=x, r=rois[:, 1:].copy(), i=rois[:, 0].astype("int64"))
    assert_close(interpret(lambda x, r: vision.roi_align(x, r, (2, 3), 0.5, ratio), x=x, r=rois), expected)


def test_roi_align_takes_the_largest_sample():
    x, rois = noise(2, 3, 9, 12), regions()
    samples = interpret(lambda x, r: vision.roi_align(x, r, (4, 6), 0.5, 1), x=x, r=rois)
    actual = interpret(lambda x, r: vision.roi_align(x, r, (2, 3), 0.5, 2, mode="max"), x=x, r=rois)
    assert_close(actual, samples.reshape(9, 3, 2, 2, 3, 2).max((3, 5)))


def test_roi_pool():
    x, rois = noise(2, 3, 9, 12), regions()
    expected = onnxruntime("MaxRoiPool<pooled_shape=[2, 4], spatial_scale=0.5>(x, r)", x=x, r=rois)
    assert_close(interpret(lambda x, r: vision.roi_pool(x, r, (2, 4), 0.5), x=x, r=rois), expected)


@pytest.mark.parametrize("pool", [vision.roi_align, vision.roi_pool])
def test_wild_regions_end_and_a_missing_image_is_reported(pool):
    corners = itertools.product([np.nan, -np.inf, 2, 1e30], repeat=4)
    inputs = {"x": noise(1, 4, 4, 2), "rois": np.array([(0, *box) for box in corners], "float32")}
    model = check_against_interpreter(pool(*variables(inputs), 2, 1, layout="NHWC"), inputs)
    inputs["rois"][3, 0] = 7
    with pytest.raises(baton.BatonError, match="in image 7"):
        model.run(inputs)


@pytest.mark.parametrize(("groups", "moved"), [(1, 1), (2, 1), (1, 4)])
def test_deformable_conv2d(groups, moved):
    x, weight, offset = noise(1, 4, 5, 6), noise(6, 4 // groups, 2, 3), noise(1, 12 * moved, 3, 4, low=-2, high=2)
    actual = interpret(
        lambda *args: nn.deformable_conv2d(*args, (2, 1), 1, (1, 2), moved, groups), x=x, o=offset, w=weight
    )
    expected, moves = np.zeros((1, 6, 3, 4), "float32"), offset.reshape(moved, 2, 3, 2, 3, 4)
    for channel, i, j, row, column in np.ndindex(4, 2, 3, 3, 4):
        y, z = moves[channel * moved // 4, i, j, :, row, column] + (2 * row - 1 + i, column - 1 + 2 * j)
        seen = (1 - abs(np.arange(5) - y)).clip(0) @ x[0, channel] @ (1 - abs(np.arange(6) - z)).clip(0)
        group, inner = divmod(channel, 4 // groups)
        outputs = slice(group * 6 // groups, (group + 1) * 6 // groups)
        expected[0, outputs, row, column] += seen * (min(y, z) >= 0) * weight[outputs, inner, i, j]
    assert_close(actual, expected)


def test_dilation2d():
    x, weight = noise(1, 2, 6, 7), noise(2, 2, 3)
    padded, expected = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)]), np.zeros((1, 2, 3, 5), "float32")
    for row, column in np.ndindex(3, 5):
        expected[..., row, column] = (padded[..., 2 * row : 2 * row + 2, column : column + 5 : 2] + weight).max((2, 3))
    assert_close(interpret(lambda x, w: image.dilation2d(x, w, (2, 1), (1, 0, 0, 2), (1, 2)), x=x, w=weight), expected)


def test_space_and_depth():
    x = noise(2, 12, 4, 6)
    for ours, theirs in ("DCR", "DCR"), ("CDR", "CRD"):
        actual = interpret(lambda x, mode=ours: nn.depth_to_space(x, 2, mode=mode), x=x)
        assert_close(actual, onnxruntime(f'DepthToSpace<blocksize=2, mode="{theirs}">(x)', x=x))
    assert_close(interpret(lambda x: nn.space_to_depth(x, 2), x=x), onnxruntime("SpaceToDepth<blocksize=2>(x)", x=x))


def test_space_and_batch():
    x, edges = noise(2, 3, 7, 2), [(1, 0), (0, 2)]
    padded = np.pad(x, [(0, 0), *edges, (0, 0)], constant_values=5)
    batch = np.concatenate([padded[:, i::2, j::3] for i, j in np.ndindex(2, 3)])
    assert_close(interpret(lambda x: nn.space_to_batch_nd(x, (2, 3), edges, 5), x=x), batch)
    assert_close(interpret(lambda x: nn.batch_to_space_nd(x, (2, 3), edges), x=batch), x)


def test_mirror_pad_and_dilate():
    x = np.array([1, 2, 3])
    assert interpret(lambda x: nn.mirror_pad(x, [(2, 1)]), x=x).tolist() == [2, 1, 1, 2, 3, 3]
    assert interpret(lambda x: nn.mirror_pad(x, [(2, 1)], "REFLECT"), x=x).tolist() == [3, 2, 1, 2, 3, 2]
    assert interpret(lambda x: nn.dilate(x, [3], 7), x=x).tolist() == [1, 7, 7, 2, 7, 7, 3]


IN_A_LAYOUT = {
    "resize": lambda x, layout: image.resize2d(x, (5, 9), [0.2, -0.1, 1.3, 1], layout, "cubic", "tf_crop_and_resize"),
    "upsampling": lambda x, layout: nn.upsampling(x, 2, 1.5, layout),
    "crop": lambda x, layout: image.crop_and_resize(
        x, relay.const(noise(3, 4) + 0.5), relay.const([1, 0, 1]), 3, layout
    ),
    "grid_sample": lambda x, layout: image.grid_sample(x, relay.const(noise(2, 2, 3, 5)), layout=layout),
    "roi_align": lambda x, layout: vision.roi_align(x, relay.const(regions()), 2, 0.25, layout=layout),
    "depth_to_space": lambda x, layout: nn.depth_to_space(x, 2, layout),
    "space_to_depth": lambda x, layout: nn.space_to_depth(x, 2, layout),
    "dilation2d": lambda x, layout: image.dilation2d(x, relay.const(noise(16, 2, 2)), data_layout=layout),
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW4c", "HWCN"])
@pytest.mark.parametrize("name", IN_A_LAYOUT)
def test_the_layout_changes_no_value(name, layout):
    build, x = IN_A_LAYOUT[name], noise(2, 16, 4, 6)
    there, back = LayoutTransform("NCHW", layout), LayoutTransform(layout, "NCHW")
    assert_close(interpret(lambda x: back(build(there(x), layout)), x=x), interpret(lambda x: build(x, "NCHW"), x=x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: image.resize2d(x, (4, 4), method="area"), "unknown method 'area'"),
        (lambda x: image.resize2d(x, (4, 4, 4)), "needs 2 whole numbers"),
        (lambda x: image.resize2d(x, (4, -4)), "needs 2 whole numbers"),
        (lambda x: image.resize3d(x, (4, 4, 4)), "NCDHW has 5 axes"),
        (lambda x: nn.upsampling(x, 0, 2), "must be positive"),
        (lambda x: image.grid_sample(x, x), r"grid has shape \[1, 3, 4, 5\]"),
        (lambda x: nn.depth_to_space(x, 2), "channels is 3, which does not divide"),
        (lambda x: nn.space_to_batch_nd(x, [2], [(0, 0)]), "3, which does not divide"),
        (lambda x: nn.dilate(x, [1, 2]), "each of 4 axes"),
        (lambda x: nn.pad(x, [(0, 0), (-2, -2), (0, 0), (0, 0)]), "removes more than the 3"),
        (lambda x: vision.roi_pool(x, x, 2, 1), "rois has shape"),
        (lambda x: image.crop_and_resize(x, relay.const(noise(1, 4)), relay.const([4]), 2), "index 4 is out of range"),
    ],
)
def test_a_bad_call_names_the_cause(build, message):
    with pytest.raises(baton.BatonError, match=message):
        interpret(build, x=noise(1, 3, 4, 5))
