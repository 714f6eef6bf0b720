import numpy as np
from frontends.onnx.case import case, fixed, ints, tensor, weight

IMAGE = tensor(1, 2, 7, 10)
ANY_IMAGE = tensor(1, 2, ("h", 7), ("w", 10))
SCALES = fixed([1, 1, 1.6, 0.7])
TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
REGIONS = {"r": np.float32([[1, 0, 8, 5], [3, 3, 3.25, 3.25], [-4, -3, 13, 9], [2, 2, 2, 2]]), "i": np.int64([0] * 4)}


def resizes(*attributes, inputs="x, , s"):
    return " ".join(f"y{number} = Resize<{each}>({inputs})" for number, each in enumerate(attributes))


CASES = [
    case('y = Upsample<scales=[1.0, 1.0, 2.0, 1.5], mode="linear">(x)', until=8, x=IMAGE),
    case("y = Upsample(x, s)", since=9, until=9, x=ANY_IMAGE, s=fixed([1, 1, 2, 2.5])),
    case("y = Resize(x, s)", until=10, x=IMAGE, s=SCALES),
    case("y = Resize(x, none, none, s)", since=11, x=IMAGE, none=fixed([]), s=ints(1, 2, 3, 25)),
    case(
        resizes(*(f'mode="linear", coordinate_transformation_mode="{name}"' for name in TRANSFORMATIONS)),
        since=19,
        x=IMAGE,
        s=SCALES,
    ),
    case(resizes(*(f'nearest_mode="{way}"' for way in ("floor", "ceil", "round_prefer_ceil"))), 19, x=IMAGE, s=SCALES),
    case(resizes('mode="cubic"', 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5'), 19, x=IMAGE, s=SCALES),
    case(resizes('mode="linear"', 'mode="linear", antialias=1'), 19, x=ANY_IMAGE, s=fixed([1, 1, 0.45, 0.7])),
    case(resizes('mode="linear", axes=[3, 2]'), 19, x=IMAGE, s=np.float32([0.5, 2])),
    case(
        resizes(
            'mode="cubic", antialias=1, axes=[2, 3]',
            'axes=[2, 3], keep_aspect_ratio_policy="not_larger"',
            inputs="x, , , s",
        ),
        since=19,
        x=IMAGE,
        s=ints(4, 3),
    ),
    case(
        'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0>'
        "(x, roi, , s)",
        since=19,
        x=IMAGE,
        roi=fixed([0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2]),
        s=np.int64([1, 2, 4, 5]),
    ),
    case("y = CenterCropPad<axes=[-1, 2]>(x, s)", x=ANY_IMAGE, s=ints(7, 10)),
    case("d = SpaceToDepth<blocksize=2>(x) y = DepthToSpace<blocksize=2>(d) z = Neg(d)", x=tensor(2, 3, 4, 6)),
    case('y = DepthToSpace<blocksize=2, mode="CRD">(x)', since=11, x=tensor(1, 8, ("h", 2), 3)),
    case(
        "y = GridSample(x, g) "
        'z = GridSample<mode="cubic", padding_mode="reflection", align_corners=1>(x, g) '
        'w = GridSample<mode="nearest", padding_mode="border">(x, g)',
        since=20,
        x=IMAGE,
        g=tensor(1, 3, 4, 2, within=(-1.5, 1.5)),
    ),
    case("y = AffineGrid(t, s)", t=tensor(2, 2, 3), s=ints(2, 1, 3, 4)),
    case("y = AffineGrid<align_corners=1>(t, s)", t=tensor(1, 3, 4), s=ints(1, 1, 2, 3, 4)),
    case("y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.8>(x, r, i)", until=21, x=IMAGE, **REGIONS),
    case(
        'y = RoiAlign<mode="max", output_height=2, sampling_ratio=2>(x, r, i)', since=16, until=21, x=IMAGE, **REGIONS
    ),
    case(
        "y = MaxRoiPool<pooled_shape=[2, 3]>(x, r)",
        until=21,
        x=IMAGE,
        r=np.float32([[0, 1, 0, 8, 5], [0, 5, 4, 14, 9]]),
    ),
    case(
        "y = DeformConv<pads=[1, 0, 0, 1], strides=[2, 3], group=2, offset_group=2>(x, w, o, b, m)",
        x=tensor(2, 4, 5, 6),
        w=weight(6, 2, 2, 3),
        o=tensor(2, 24, 3, 2),
        b=weight(6),
        m=tensor(2, 12, 3, 2),
    ),
    case(
        "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 0], group=2>(x, w, b)",
        x=ANY_IMAGE,
        w=weight(2, 3, 3, 4),
        b=weight(6),
    ),
    case(
        'y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, w) '
        'z = ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(x, w) '
        "u = ConvTranspose<strides=[2], output_shape=[8]>(x, w) "
        "v = ConvTranspose<strides=[3], output_shape=[16]>(x, w)",
        since=11,
        x=tensor(1, 2, 5),
        w=weight(2, 3, 3),
    ),
    case(
        "y, i = MaxPool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 0, 1]>(x) "
        "z, j = MaxPool<kernel_shape=[2, 2], storage_order=1>(x)",
        since=8,
        x=np.float32(np.random.default_rng(0).integers(3, size=(2, 2, 4, 5))),
    ),
    case(
        "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) "
        "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)",
        x=tensor(2, 2, 4, 6),
    ),
    case(
        "y = LpPool<kernel_shape=[2, 3], pads=[1, 0, 0, 1], p=3>(x) z = GlobalLpPool(x) w = GlobalLpPool<p=1>(x)",
        until=21,
        x=IMAGE,
    ),
    case("y = MaxPool<kernel_shape=[8, 2]>(x) z = AveragePool<kernel_shape=[8, 2], strides=[2, 3]>(x)", 19, x=IMAGE),
    case(
        "y = AveragePool<kernel_shape=[3], dilations=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)",
        since=29,
        x=tensor(1, 2, 8),
    ),
    case("y = LpPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)", since=18, x=IMAGE),
    case(
        "y = Col2Im<strides=[2, 1], pads=[1, 0, 0, 1], dilations=[1, 2]>(x, image, block)",
        x=tensor(("n", 2), 12, 6),
        image=ints(4, 6),
        block=ints(2, 3),
    ),
]
