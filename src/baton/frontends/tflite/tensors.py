"""Operators that move elements without computing on them, and those that make tensors from shapes."""

import math
from itertools import accumulate

import numpy as np

from baton.base import dtypes, limits
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite.hybrid import real_weight
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import elementwise, stored
from baton.ir import Expr, const
from baton.ops import dynamic
from baton.ops.base import as_type, axis_of, fields_of
from baton.ops.binary import Equal, Maximum, Minimum
from baton.ops.creation import Full, Iota
from baton.ops.encoding import OneHot
from baton.ops.indexing import GatherND, Take
from baton.ops.masking import ReverseSequence
from baton.ops.padding import MirrorPad, Pad
from baton.ops.scatter import ScatterElements, ScatterND
from baton.ops.shape import BroadcastTo, ExpandDims, Reshape, Squeeze, Tile, Transpose, reshape, transpose
from baton.ops.slicing import Reverse, Split, StridedSlice, concatenate, crop, stack
from baton.ops.unary import Round


@converts("DENSIFY")
def densify(node: Node, x: EncodedTensor) -> Expr:
    """The reader has done it."""
    return x.expr


@converts("RESHAPE")
def reshaped(node: Node, x: EncodedTensor, shape: EncodedTensor | None = None) -> Expr:
    if shape is not None and len(shape.shape) == 1:
        sizes = node.integers(shape, "shape")
    else:  # Old converters write a scalar's shape as [0].
        sizes = np.atleast_1d(node.options["new_shape"]).tolist()
        sizes = [] if sizes == [0] and 0 not in x.shape else sizes
    return Reshape(tuple(sizes), allowzero=0 in sizes)(x.expr)


@converts("SQUEEZE")
def squeeze(node: Node, x: EncodedTensor) -> Expr:
    axes = node.options["squeeze_dims"]
    return Squeeze(axes if np.ndim(axes) and len(axes) else None)(x.expr)


@converts("EXPAND_DIMS")
def expand_dims(node: Node, x: EncodedTensor, axis: EncodedTensor) -> Expr:
    return ExpandDims(*node.integers(axis, "axis")[:1])(x.expr)


@converts("TRANSPOSE")
def transposed(node: Node, x: EncodedTensor, order: EncodedTensor) -> Expr:
    return Transpose(tuple(node.integers(order, "order of axes")))(x.expr)


@converts("CONCATENATION")
def concatenation(node: Node, *parts: EncodedTensor) -> Expr:
    def alike(part: EncodedTensor) -> Expr:
        if not part.is_quantized or (part.scale, part.zero) == (node.result.scale, node.result.zero):
            return part.expr
        return elementwise(node, part, moved)

    def moved(every: EncodedTensor) -> Expr:
        ratio = every.scale * (1 / node.result.scale)
        steps = every.expr.astype("float32") * float(ratio) + float(np.float32(-every.zero) * ratio)
        return stored(Round()(steps), node.result)

    if node.options["fused_activation_function"]:
        raise UnsupportedError("it has a fused activation function, which LiteRT does not run either")
    return (concatenate if parts[0].shape else stack)(list(map(alike, parts)), node.options["axis"])


@converts("PACK")
def pack(node: Node, *parts: EncodedTensor) -> Expr:
    return stack([part.like(node.result) for part in parts], node.options["axis"])


@converts("UNPACK")
def unpack(node: Node, x: EncodedTensor) -> list[Expr]:
    axis = node.options["axis"]
    return list(map(Squeeze((axis,)), fields_of(Split(len(node.operation.outputs), axis)(x.expr))))


@converts("SPLIT")
def split(node: Node, axis: EncodedTensor, x: EncodedTensor) -> list[Expr]:
    return fields_of(Split(len(node.operation.outputs), node.integers(axis, "axis")[0])(x.expr))


@converts("SPLIT_V")
def split_unevenly(node: Node, x: EncodedTensor, sizes: EncodedTensor, axis: EncodedTensor) -> list[Expr]:
    along, lengths = axis_of(node.integers(axis, "axis")[0], len(x.shape)), node.integers(sizes, "sizes")
    lengths = [x.shape[along] - sum(lengths) - 1 if length == -1 else length for length in lengths]
    if sum(lengths) != x.shape[along]:
        raise FormatError(f"its sizes add up to {sum(lengths)}, and the axis has {x.shape[along]} elements")
    return [crop(x.expr, along, end - length, end) for length, end in zip(lengths, accumulate(lengths), strict=True)]


@converts("SLICE")
def sliced(node: Node, x: EncodedTensor, begin: EncodedTensor, size: EncodedTensor) -> Expr:
    result, lengths = x.expr, node.integers(size, "size")
    if node.known(begin.expr) is not None:
        for axis, (first, length) in enumerate(zip(node.integers(begin, "beginning"), lengths, strict=True)):
            result = crop(result, axis, first, x.shape[axis] if length == -1 else first + length)
        return result
    starts = _positions(node, begin)
    for axis, length in enumerate(lengths):
        first = dynamic.entry(starts, axis)
        if length == -1:
            skipped = _declared_start(node, axis)
            fault = f"a SLICE to the end starts at {{}} and not at {skipped}, and its size cannot depend on the inputs"
            first, length = (
                dynamic.required(first, Equal()(first, const(skipped, "int64")), fault),
                x.shape[axis] - skipped,
            )
        result = Take(axis, mode="fast")(result, Iota(length)() + first)
    return result


def _declared_start(node: Node, axis: int) -> int:
    """How much shorter than its input the file says that a result is, and 0 if it does not say."""
    source, result = node.operation.inputs[0], node.operation.outputs[0]
    if source is None or len(source.shape) != len(result.shape) or axis in source.open_axes | result.open_axes:
        return 0
    return source.shape[axis] - result.shape[axis]


def _positions(node: Node, indices: EncodedTensor) -> Expr:
    """In TFLite a negative index is an error, and does not count from the end."""
    if indices.dtype not in dtypes.INTEGERS:
        raise FormatError(f"its indices must be integers, not {indices.dtype}")
    wide = as_type(indices.expr, "int64")
    return node.folded(dynamic.required(wide, wide >= 0, f"the index {{}} of a {node.operator} is negative"))


@converts("DYNAMIC_UPDATE_SLICE")
def update_slice(node: Node, x: EncodedTensor, update: EncodedTensor, starts: EncodedTensor) -> Expr:
    room = const(np.subtract(x.shape, update.shape), starts.dtype)
    firsts = as_type(Maximum()(Minimum()(starts.expr, room), const(0, starts.dtype)), "int64")
    rank = len(x.shape)
    flat: Expr = const(0, "int64")
    for axis, length in enumerate(update.shape):
        flat = flat * x.shape[axis] + reshape(
            Iota(length)() + dynamic.entry(firsts, axis), (length, *[1] * (rank - 1 - axis))
        )
    vectors = (reshape(part, (part.tensor_type.size,)) for part in (x.expr, flat, update.expr))
    return reshape(ScatterElements()(*vectors), x.shape)


@converts("STRIDED_SLICE")
def strided_slice(
    node: Node, x: EncodedTensor, begin: EncodedTensor, end: EncodedTensor, strides: EncodedTensor
) -> Expr:
    """As Python's indexing, with a bit in a mask for each entry that is open-ended, an index, a new axis or `...`."""
    steps = node.integers(strides, "strides")

    def has(mask: str, entry: int) -> bool:
        return bool(node.options[f"{mask}_mask"] >> entry & 1)

    def bound(operand: EncodedTensor, mask: str, entry: int) -> int | None:
        return None if has(mask, entry) else int(node.integers(operand, mask)[entry])

    consumed = sum(not has("new_axis", entry) and not has("ellipsis", entry) for entry in range(len(steps)))
    result, axis = x.expr, 0
    for entry, step in enumerate(steps):
        if has("ellipsis", entry):
            axis += len(x.shape) - consumed
        elif has("new_axis", entry):
            result, axis = ExpandDims(axis)(result), axis + 1
        elif has("shrink_axis", entry):
            index = const(0, "int32") if has("begin", entry) else Take(0)(begin.expr, const(entry, "int32"))
            result = Take(axis, mode="fast")(result, node.folded(index))
        else:
            size, first, last = (
                result.tensor_type.concrete_shape[axis],
                bound(begin, "begin", entry),
                bound(end, "end", entry),
            )
            if node.options["offset"] and last is not None:
                last += slice(first, None, step).indices(size)[0]
            first, last, _ = slice(first, last, step).indices(size)
            if (first, last, step) != (0, size, 1):
                first, last = (-size - 1 if place < 0 else place for place in (first, last))
                result = StridedSlice((first,), (last,), (step,), (axis,))(result)
            axis += 1
    return result


@converts("PAD", "PADV2")
def pad(node: Node, x: EncodedTensor, widths: EncodedTensor, fill: EncodedTensor | None = None) -> Expr:
    value = const(node.result.zero, x.dtype) if fill is None else reshape(fill.like(node.result), ())
    if np.min(pairs := node.integers(widths, "padding"), initial=0) < 0:
        raise FormatError(f"its padding is {pairs}, and cannot be negative")
    return Pad(tuple(pairs))(x.expr, node.folded(value))


@converts("MIRROR_PAD")
def mirror_pad(node: Node, x: EncodedTensor, widths: EncodedTensor) -> Expr:
    mode = "SYMMETRIC" if node.options["mode"] else "REFLECT"
    return MirrorPad(tuple(node.integers(widths, "padding")), mode)(x.expr)


@converts("GATHER")
def gather(node: Node, x: EncodedTensor, indices: EncodedTensor) -> Expr:
    return Take(node.options["axis"], node.options["batch_dims"], "fast")(x.expr, _positions(node, indices))


def _coordinates_first(node: Node, indices: EncodedTensor) -> Expr:
    return transpose(_positions(node, indices), np.roll(np.arange(len(indices.shape)), 1).tolist())


@converts("GATHER_ND")
def gather_nd(node: Node, x: EncodedTensor, indices: EncodedTensor) -> Expr:
    return GatherND()(x.expr, _coordinates_first(node, indices))


@converts("SCATTER_ND")
def scatter_nd(node: Node, indices: EncodedTensor, updates: EncodedTensor, shape: EncodedTensor) -> Expr:
    zeros = Full(tuple(node.integers(shape, "shape")))(const(0, updates.dtype))
    return ScatterND("add")(zeros, _coordinates_first(node, indices), updates.plain)


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node, indices: EncodedTensor, table: EncodedTensor) -> Expr:
    rows = table.expr if node.result.dtype == table.dtype else real_weight(table)
    return Take(0, mode="fast")(rows, _positions(node, indices))


@converts("TILE")
def tile(node: Node, x: EncodedTensor, counts: EncodedTensor) -> Expr:
    return Tile(tuple(node.integers(counts, "multiples")))(x.expr)


@converts("BROADCAST_TO")
def broadcast_to(node: Node, x: EncodedTensor, shape: EncodedTensor) -> Expr:
    return BroadcastTo(tuple(node.integers(shape, "shape")))(x.expr)


@converts("BROADCAST_ARGS")
def broadcast_shapes(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    return const(np.broadcast_shapes(node.integers(a, "shape"), node.integers(b, "shape")), a.dtype)


@converts("REVERSE_V2")
def reverse(node: Node, x: EncodedTensor, axes: EncodedTensor) -> Expr:
    result = x.expr
    for axis in node.integers(axes, "axes"):
        result = Reverse(axis)(result)
    return result


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node, x: EncodedTensor, lengths: EncodedTensor) -> Expr:
    return ReverseSequence(node.options["seq_dim"], node.options["batch_dim"])(x.expr, lengths.expr)


@converts("SHAPE")
def shape_of(node: Node, x: EncodedTensor) -> Expr:
    return const(x.shape, dtypes.to_numpy(node.result.dtype))


@converts("RANK")
def rank_of(node: Node, x: EncodedTensor) -> Expr:
    return const(len(x.shape), "int32")


@converts("FILL")
def fill(node: Node, shape: EncodedTensor, value: EncodedTensor) -> Expr:
    return Full(tuple(node.integers(shape, "shape")))(value.expr)


@converts("ZEROS_LIKE")
def zeros_like(node: Node, x: EncodedTensor) -> Expr:
    return Full(x.shape)(const(0, x.dtype))


@converts("RANGE")
def progression(node: Node, start: EncodedTensor, limit: EncodedTensor, delta: EncodedTensor) -> Expr:
    """Floats are counted in their own precision, and each is the sum of the one before and the step."""
    first, stop, step = (node.value(operand, "range").reshape(())[()] for operand in (start, limit, delta))
    if step == 0 or (stop < first if step > 0 else stop > first):
        raise FormatError(f"steps of {step} do not lead from {first} to {stop}")
    count = math.ceil((stop - first) / step) if start.dtype in dtypes.FLOATS else len(range(first, stop, step))
    limits.check_size([count], 8, "its result")
    return const(np.cumsum(np.r_[first, np.full(count, step)], dtype=start.dtype)[:count], start.dtype)


@converts("ONE_HOT")
def one_hot(node: Node, indices: EncodedTensor, depth: EncodedTensor, on: EncodedTensor, off: EncodedTensor) -> Expr:
    return OneHot(node.integers(depth, "depth")[0], node.options["axis"], on.dtype)(indices.expr, on.expr, off.expr)
