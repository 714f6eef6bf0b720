import numpy as np
from ops.drawing import ALL, FLOATS, case

from baton import ir
from baton.ops.layouts import convert_shape

TRANSFORMATIONS = [
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
]
METHODS = "nearest_neighbor", "linear", "cubic"


def layout_of(d, rank):
    spatial = "DHW"[-rank:]
    return d.choice(f"NC{spatial}", f"N{spatial}C", f"NC{spatial}2c")


def image(d, layout, batch, channels, *sizes, **values):
    """A tensor in `layout`. A block's size is never symbolic."""
    shape = convert_shape((batch, channels, *sizes), "NC" + "DHW"[-len(sizes) :], layout)
    return d.tensor(shape, fixed=layout.endswith("c"), **values)


def any_image(d, rank, batch=None):
    layout = layout_of(d, rank)
    return image(d, layout, batch or d.integer(1, 2), d.size(), *d.integers(rank, 1, 9)), layout


def method_for(d, *methods):
    """Interpolated integers may truncate either way."""
    return d.choice(*methods) if d.dtype in FLOATS else methods[0]


def scalar(d, value):
    return d.input(np.asarray(value, d.choice("float32", "float64")))


@case("baton.blend", dtypes=FLOATS)
def blend(d):
    x = d.tensor(d.shape(1, 3), special=True)
    axes = d.axes(x.tensor_type.rank)
    sizes = d.integers(len(axes), 1, 9)
    shapes = [(d.integer(1, 3), *(d.choice(1, size, size) for size in sizes)) for _ in axes]
    positions = [d.tensor(shape, "int32", fixed=True, low=-2, high=9) for shape in shapes]
    weights = [d.input(d.array(shape, low=-2, high=2).round(), fixed=True) for shape in shapes]
    return d.call(x, positions, weights, axes)


@case("image.resize1d", "image.resize2d", "image.resize3d", dtypes=ALL)
def resize(d):
    rank = int(d.name[-2])
    (x, layout), roi = any_image(d, rank), d.array([2 * rank], "float64", low=-0.2, high=1.2)
    options = method_for(d, *METHODS), d.choice(*TRANSFORMATIONS), d.choice("", "ceil", "round_prefer_floor")
    return d.call(x, d.integers(rank, 1, 12), roi, layout, *options, -0.75, d.flag(), 3.0)


@case("baton.resize_like", dtypes=FLOATS, draws=1)
def resize_like(d):
    (x, layout), like, roi = any_image(d, 2), d.tensor(d.integers(2, 1, 12)), d.tensor([4], low=-0.2, high=1.2)
    return d.call(x, like, roi, layout=layout, coordinate_transformation_mode="tf_crop_and_resize")


@case("dyn.image.resize2d", dtypes=FLOATS, draws=1)
def dynamic_resize(d):
    (x, layout), size = any_image(d, 2), d.tensor([2], "int64", low=1, high=12)
    return d.call(x, size, ir.const(np.zeros(4)), layout=layout, method=d.choice(*METHODS))


@case("nn.upsampling", "nn.upsampling3d", dtypes=ALL, draws=2)
@case("dyn.nn.upsampling", "dyn.nn.upsampling3d", dtypes=ALL, draws=1)
def upsampling(d):
    rank = 3 if "3d" in d.name else 2
    (x, layout), scales = any_image(d, rank), [d.choice(0.5, 1, 1.5, 2, 3) for _ in range(rank)]
    scales = [scalar(d, scale) for scale in scales] if "dyn" in d.name else scales
    return d.call(x, *scales, layout, method_for(d, "nearest_neighbor", "trilinear" if rank == 3 else "bilinear"))


@case("image.crop_and_resize", dtypes=ALL, draws=2)
def crop_and_resize(d):
    (x, layout), count = any_image(d, 2, batch=3), d.integer(1, 3)
    boxes, images = d.tensor((count, 4), "float32", low=-0.2, high=1.2), d.tensor([count], "int32", low=0, high=2)
    return d.call(x, boxes, images, d.integers(2, 1, 9), layout, method_for(d, "nearest_neighbor", "bilinear"), 2)


@case("image.affine_grid", dtypes=FLOATS, draws=2)
def affine_grid(d):
    rank = d.choice(2, 3)
    return d.call(d.tensor((d.integer(1, 5), rank, rank + 1)), d.integers(rank, 1, 9))


@case("image.grid_sample", dtypes=FLOATS, draws=2)
def grid_sample(d):
    rank = d.choice(2, 2, 3)
    x, layout = any_image(d, rank, batch=2)
    grid = d.tensor((2, rank, *d.integers(rank, 1, 9)), low=-2, high=2)
    method = d.choice("nearest", "bilinear", "bicubic" if rank == 2 else "bilinear")
    return d.call(x, grid, method, layout, d.choice("zeros", "border", "reflection"), d.flag())


@case("nn.deformable_conv2d", dtypes=FLOATS, draws=2)
def deformable_conv2d(d):
    (groups, moved, stride), size, layout = d.integers(3, 1, 2), d.integers(2, 1, 3), d.choice("NCHW", "NHWC")
    spatial = d.integers(2, 3, 7)
    result = [(n + 2 - k) // stride + 1 for n, k in zip(spatial, size, strict=True)]
    x, offset = image(d, layout, 2, 4, *spatial), image(d, layout, 2, 2 * moved * size[0] * size[1], *result)
    return d.call(x, offset, d.weight((6, 4 // groups, *size)), stride, 1, 1, moved, groups, data_layout=layout)


@case("image.dilation2d")
def dilation2d(d):
    layout, channels = d.choice("NCHW", "NHWC"), d.size()
    x, weight = image(d, layout, 2, channels, *d.integers(2, 5, 9)), d.weight((channels, *d.integers(2, 1, 3)))
    return d.call(x, weight, d.integers(2, 1, 2), d.integers(4, 0, 2), d.integers(2, 1, 2), layout)


@case("vision.roi_align", dtypes=FLOATS)
@case("vision.roi_pool", dtypes=ALL)
def region_pooling(d):
    x, layout = any_image(d, 2, batch=2)
    rois = d.array((d.integer(1, 6), 5), "float32", low=-4, high=20)
    rois[:, 0] = d.integers(len(rois), 0, 1)
    options = {"sample_ratio": d.choice(-1, 2), "mode": d.choice("avg", "max")} if "align" in d.name else {}
    return d.call(x, d.input(rois), d.integers(2, 1, 4), d.choice(0.5, 1), layout=layout, **options)
