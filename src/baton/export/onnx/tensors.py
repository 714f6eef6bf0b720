"""Exporting the operators that make, move, pick and reduce elements."""

import numpy as np

from baton.base import dims, dtypes
from baton.export.onnx import blocks
from baton.export.onnx.writer import Inexpressible, Writer, exports, integers
from baton.ir import Call, Expr, const
from baton.ops.base import axis_of, fields_of
from baton.ops.binary import FloorMod, Maximum, Minimum
from baton.ops.creation import Iota, Sizes, size_value
from baton.ops.indexing import AdvIndex, Gather, GatherND, Take
from baton.ops.ordering import ArgSort, Sort, TopK
from baton.ops.padding import Pad
from baton.ops.qnn.conversion import Dequantize
from baton.ops.reduction import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from baton.ops.scan import CumSum
from baton.ops.scatter import ScatterElements, ScatterND
from baton.ops.shape import BroadcastTo, Reshape, Transpose, reshape, transpose
from baton.ops.slicing import Concatenate, Reverse, StridedSlice, slice_axis
from baton.ops.unary import IsNan

_REDUCTIONS = {Sum: "ReduceSum", Mean: "ReduceMean", Prod: "ReduceProd", Max: "ReduceMax", Min: "ReduceMin"}
_SCATTERS = {"update": "none", "add": "add", "mul": "mul", "min": "min", "max": "max"}
_BEFORE_ALL = -(2**63)  # The end of a backward slice that takes the first element.


@exports(Reshape)
def reshaping(writer: Writer, call: Call) -> str:
    [x], shape = call.args, call.tensor_type.shape
    if (array := writer.known(x)) is not None and dims.is_fixed(shape):
        return writer.name(array.reshape(call.tensor_type.concrete_shape))
    old = dict(enumerate(x.tensor_type.shape))
    coded = [0 if isinstance(size, dims.Dim) and size == old.get(axis) else size for axis, size in enumerate(shape)]
    if 0 not in shape and dims.ANY not in shape and dims.is_fixed(coded):
        return writer.add("Reshape", x, writer.sizes(coded))
    return writer.reshape(x, shape)


@exports(Transpose)
def transposing(writer: Writer, call: Call) -> str | Expr:
    [x] = call.args
    axes = call.attrs.permutation(x.tensor_type.rank)
    if (array := writer.known(x)) is not None:
        return writer.name(array.transpose(axes))
    match x:  # An engine finds a quantized weight only right at its operator.
        case Call(attrs=Dequantize() as attrs, args=[steps, *parameters]) if axes and writer.known(steps) is not None:
            moved = attrs.replace(axis=axes.index(attrs.axis % len(axes)))
            return writer.name(moved(transpose(steps, axes), *parameters))
    return writer.add("Transpose", x, perm=axes) if axes else x


@exports(BroadcastTo)
def broadcast_to(writer: Writer, call: Call) -> str:
    return writer.add("Expand", *call.args, writer.sizes(call.tensor_type.shape))


@exports(Concatenate)
def concatenate(writer: Writer, call: Call) -> str:
    return writer.add("Concat", *fields_of(call.args[0]), axis=call.attrs.axis)


@exports(StridedSlice)
def strided_slice(writer: Writer, call: Call) -> str:
    """Backward steps reverse a forward slice, since ONNX would count a computed end of -1 from the back."""
    [x] = call.args
    result, shape = writer.name(x), x.tensor_type.shape
    for axis, (start, step, length) in enumerate(call.attrs.ranges(shape)):
        if (start, step, length) != (0, 1, shape[axis]):
            first = start if step > 0 else dims.maximum(start + (length - 1) * step, 0)
            bounds = writer.sizes([first]), writer.sizes([first + length * abs(step)])
            result = writer.add("Slice", result, *bounds, integers(axis), integers(abs(step)))
            result = _reversed(writer, result, axis) if step < 0 else result
    return result


def _reversed(writer: Writer, name: str, axis: int) -> str:
    return writer.add("Slice", name, integers(-1), integers(_BEFORE_ALL), integers(axis), integers(-1))


@exports(Reverse)
def reverse(writer: Writer, call: Call) -> str:
    return _reversed(writer, writer.name(call.args[0]), call.attrs.axis)


@exports(Pad)
def pad(writer: Writer, call: Call) -> str | Expr:
    (x, fill), mode, widths = call.args, call.attrs.pad_mode, call.attrs.pad_width
    if not widths:
        return x
    amounts = writer.sizes([pair[side] for side in (0, 1) for pair in widths])
    if mode == "constant" and all(dims.nonnegative(width) for pair in widths for width in pair):
        return writer.add("Pad", x, amounts, reshape(fill.astype(x.tensor_type.dtype), ()))
    if mode == "constant":  # Engines disagree on cutting into the other side's padding.
        x = Pad(tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths))(x, fill)
    for axis, ((before, after), length) in enumerate(zip(widths, call.tensor_type.shape, strict=True)):
        if mode == "constant":
            x = slice_axis(x, axis, start := dims.maximum(-before, 0), start + length)
        elif (before, after) != (0, 0):
            x = _padded_axis(x, axis, Iota(length)() - size_value(before), mode)
    return x


def _padded_axis(x: Expr, axis: int, positions: Expr, mode: str) -> Expr:
    """ONNX's Pad has no symmetric mode, and reflects only once."""
    if mode in ("reflect", "symmetric"):
        size, repeats_edge = x.tensor_type.shape[axis], int(mode == "symmetric")
        phase = FloorMod()(positions, size_value(dims.maximum(2 * (size - 1 + repeats_edge), 1)))
        positions = Minimum()(phase, size_value(2 * size - 2 + repeats_edge) - phase)
    return Take(axis, mode="wrap" if mode == "wrap" else "clip")(x, positions)


@exports(Iota)
def iota(writer: Writer, call: Call) -> str:
    return writer.add("Range", np.array(0), size_value(call.attrs.length), np.array(1))


@exports(Sizes)
def sizes(writer: Writer, call: Call) -> str:
    return writer.cast(writer.reshape(writer.sizes(call.attrs.values), call.attrs.shape), call.attrs.dtype)


@exports(Take)
def take(writer: Writer, call: Call) -> str:
    (x, indices), attrs = call.args, call.attrs
    if attrs.batch_dims:
        raise Inexpressible("ONNX's Gather has no batch axes")
    x = reshape(x, [x.tensor_type.size]) if attrs.axis is None else x
    axis, indices = axis_of(attrs.axis or 0, x.tensor_type.rank), indices.astype("int64")
    size = x.tensor_type.shape[axis]
    if attrs.mode == "clip":
        indices = Minimum()(Maximum()(indices, const(0, "int64")), size_value(size - 1))
    elif attrs.mode == "wrap":
        indices = FloorMod()(indices, size_value(dims.maximum(size, 1)))
    if axis == 0 and blocks.is_plain(x):
        return blocks.take_rows(writer, x, indices)
    return writer.add("Gather", x, indices, axis=axis)


@exports(Gather)
def gather(writer: Writer, call: Call) -> str:
    return writer.add("GatherElements", call.args[0], writer.cast(call.args[1], "int64"), axis=call.attrs.axis)


@exports(GatherND)
def gather_nd(writer: Writer, call: Call) -> str:
    return writer.add("GatherND", call.args[0], _coordinates(call.args[1]), batch_dims=call.attrs.batch_dims)


@exports(AdvIndex)
def adv_index(writer: Writer, call: Call) -> str:
    data, *indices = fields_of(call.args[0])
    common = call.tensor_type.shape[: call.tensor_type.rank - data.tensor_type.rank + len(indices)]
    columns = (reshape(BroadcastTo(common)(index.astype("int64")), (*common, 1)) for index in indices)
    return writer.add("GatherND", data, writer.add("Concat", *columns, axis=-1))


def _coordinates(indices: Expr) -> Expr:
    """Relay has them along the first axis, and ONNX along the last."""
    if indices.tensor_type.shape[0] == 0:
        raise Inexpressible("ONNX needs at least one coordinate for each index")
    return transpose(indices.astype("int64"), (*range(1, indices.tensor_type.rank), 0))


@exports(ScatterElements)
def scatter_elements(writer: Writer, call: Call) -> str:
    _, indices, updates = call.args
    if indices.tensor_type.shape != updates.tensor_type.shape:
        raise Inexpressible("ONNX's ScatterElements takes exactly one update for each index")
    return _scattered(writer, call, indices.astype("int64"), call.attrs.reduction, axis=call.attrs.axis)


@exports(ScatterND)
def scatter_nd(writer: Writer, call: Call) -> str:
    writer.caveats.append("two updates may have the same index")
    return _scattered(writer, call, _coordinates(call.args[1]), call.attrs.mode)


def _scattered(writer: Writer, call: Call, indices: Expr, reduction: str, **attributes: int) -> str:
    if reduction not in _SCATTERS:
        raise Inexpressible(f"ONNX does not scatter with the reduction {reduction!r}")
    dtype = call.tensor_type.dtype
    x, updates = (operand.astype(dtypes.accumulator(dtype)) for operand in call.args[::2])
    result = writer.add(type(call.attrs).__name__, x, indices, updates, reduction=_SCATTERS[reduction], **attributes)
    return result if x.tensor_type.dtype == dtype else writer.cast(result, dtype)


@exports(*_REDUCTIONS)
def reduction(writer: Writer, call: Call) -> str | Expr:
    [x], attrs, dtype = call.args, call.attrs, call.tensor_type.dtype
    if not (axes := attrs.axes(x.tensor_type.rank)):
        return x
    op_type = next(name for kind, name in _REDUCTIONS.items() if isinstance(attrs, kind))
    if dtype == "bool":
        op_type = "ReduceMax" if isinstance(attrs, Sum | Max) else "ReduceMin"
    elif dtype in dtypes.INTEGERS and isinstance(attrs, Mean):
        count = size_value(dims.maximum(attrs.count(x.tensor_type.shape), 1))
        return (Sum.adopt(attrs)(x.astype("int64")) / count).astype(dtype)
    elif dtype in dtypes.INTEGERS and isinstance(attrs, Prod):
        writer.caveats.append("a product of integers may overflow")
    result = writer.add(op_type, x, integers(*axes), keepdims=int(attrs.keepdims))
    if dtype in dtypes.FLOATS and isinstance(attrs, Max | Min):  # onnxruntime may pass over a NaN.
        return writer.add("Where", Max.adopt(attrs)(IsNan()(x)), const(np.nan, dtype), result)
    return result


@exports(ArgMax, ArgMin)
def arg_reduction(writer: Writer, call: Call) -> str:
    [x], attrs = call.args, call.attrs
    shape, axes = x.tensor_type.shape, attrs.axes(x.tensor_type.rank)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = reshape(transpose(x, (*kept, *axes)), [*(shape[axis] for axis in kept), attrs.count(shape)])
    rows = rows.astype("int32") if x.tensor_type.dtype == "bool" else rows
    options = {"axis": -1, "select_last_index": int(attrs.select_last_index)}
    found = writer.add(type(attrs).__name__, rows, **options)
    if x.tensor_type.dtype in dtypes.FLOATS:  # onnxruntime may pass over a NaN, which is the extreme.
        nans = writer.cast(IsNan()(rows), "int32")
        has_nan = writer.cast(writer.add("ReduceMax", nans, integers(-1)), "bool")
        found = writer.add("Where", has_nan, writer.add("ArgMax", nans, **options), found)
    return writer.reshape(writer.cast(found, attrs.dtype), call.tensor_type.shape)


@exports(CumSum)
def cumsum(writer: Writer, call: Call) -> str | None:
    if call.attrs.axis is None:
        return None
    x = writer.cast(call.args[0], call.tensor_type.dtype)
    return writer.add("CumSum", x, np.array(call.attrs.axis), exclusive=int(call.attrs.exclusive))


@exports(Sort, ArgSort, TopK)
def sort(writer: Writer, call: Call) -> str | None:
    [x], attrs = call.args, call.attrs
    if isinstance(attrs, TopK) and attrs.ret_type != "indices":
        return None
    count = writer.sizes([call.tensor_type.shape[attrs.axis]])
    values, places = writer.add_several(2, "TopK", x, count, axis=attrs.axis, largest=int(not attrs.is_ascend))
    return values if type(attrs) is Sort else writer.cast(places, call.tensor_type.dtype)
