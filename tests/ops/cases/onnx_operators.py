"""The operators that Relay lacks and ONNX needs."""

import numpy as np
from ops.drawing import FLOATS, case

from baton import ir
from baton.ops.binary import NotEqual


@case("baton.entropy", draws=1)
def entropy(d):
    return NotEqual()(d.call(), d.call(stream=1))


@case("baton.uniform", draws=2, tolerance=1e-30)
def uniform(d):
    return d.call(d.tensor((), "uint64"), d.tensor(), d.choice("float32", "float64"))


@case("baton.twister", draws=2, tolerance=1e-30)
def twister(d):
    return d.call(d.tensor((d.size(), 700)), d.integer(0, 2**32 - 1))


@case("baton.expm1", "baton.log1p", "baton.softplus", dtypes=FLOATS, draws=2)
def near_zero(d):
    return d.call(d.tensor(special=True))


@case("baton.log_cumsum_exp", dtypes=FLOATS)
def log_cumsum_exp(d):
    shape = d.shape(1, 3)
    return d.call(d.tensor(shape, special=True), d.axis(len(shape)), "", d.flag())


@case("baton.determinant", dtypes=FLOATS)
def determinant(d):
    size = d.integer(1, 5)
    return d.call(d.tensor((*d.shape(0, 2), size, size)))


@case("baton.interpolate", dtypes=FLOATS)
def interpolate(d):
    old, new, mode = d.integers(3, 1, 9), d.integers(2, 1, 12), d.choice("nearest", "linear", "cubic")
    scales = d.input(np.divide(new, old[1:]), fixed=True)
    how = {"exclude_outside": d.flag(), "antialias": mode != "nearest" and d.flag()}
    transformation = d.choice("half_pixel", "align_corners", "tf_crop_and_resize")
    roi = ir.const([-0.1, 0.2, 0.9, 1.1], "float64")
    return d.call(d.tensor(old), d.tensor(new), scales, roi, (1, 2), mode, transformation, **how)


@case("baton.roi_align", dtypes=FLOATS)
def roi_align(d):
    rois = d.array((d.integer(1, 6), 5), "float32", low=-4, high=12)
    rois[:, 0] = d.integers(len(rois), 0, 1)
    options = {"sample_ratio": d.choice(0, 2), "mode": d.choice("avg", "max"), "shortest": d.choice(None, 1.0)}
    return d.call(d.tensor((2, 3, 7, 9)), d.input(rois), d.integers(2, 1, 4), 1, **options)
