import math

from ops.drawing import ALL, case

from baton.ops.base import replaced


@case("strided_slice", dtypes=ALL, draws=6)
def strided_slice(d):
    shape = d.shape(1)
    axes, mode = d.axes(len(shape)), d.choice("end", "end", "size")
    strides = [d.choice(1, 1, 2, 3, -1, -2) if mode == "end" else 1 for _ in axes]
    begin, end = [], []
    for axis, stride in zip(axes, strides, strict=True):
        size = shape[axis]
        low, high = d.integer(0, size // 2), d.choice(d.integer(size // 2, size + 2), 2**31 - 1)
        ends = [low - size * d.flag(), high][:: 1 if stride > 0 else -1]
        begin.append(ends[0])
        end.append(ends[1] if mode == "end" else d.integer(-1, size))
    return d.call(d.tensor(shape), begin, end, strides, axes, mode)


@case("split", dtypes=ALL)
def split(d):
    shape = d.shape(1, 3)
    axis, parts = d.axis(len(shape)), d.integer(1, 3)
    size = parts * shape[axis]
    x = d.tensor(replaced(shape, axis % len(shape), size))
    return d.call(x, d.choice(parts, sorted(d.integers(2, 0, size))), axis)


@case("concatenate", dtypes=ALL, draws=5)
def concatenate(d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    sizes = [d.choice(0, d.size(), d.size(), d.size()) for _ in range(d.integer(1, 5))]
    return d.call([d.tensor(replaced(shape, axis % len(shape), size)) for size in sizes], axis)


@case("take", dtypes=ALL, draws=8)
def take(d):
    shape, mode = d.shape(1, 3), d.choice("clip", "wrap", "fast")
    axis = d.choice(None, d.axis(len(shape)), d.axis(len(shape)))
    size, batch = (math.prod(shape), 0) if axis is None else (shape[axis], d.integer(0, axis % len(shape)))
    reach = size if mode == "fast" else 3 * size
    indices = d.tensor((*shape[:batch], *d.shape(0, 2)), d.choice("int32", "int64"), low=-reach, high=reach - 1)
    return d.call(d.tensor(shape), indices, axis, batch, mode)


@case("gather", dtypes=ALL, draws=4)
def gather(d):
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    picked = replaced([d.choice(size, d.integer(1, size)) for size in shape], axis % len(shape), d.size())
    indices = d.tensor(picked, d.choice("int32", "int64"), low=-shape[axis], high=shape[axis] - 1)
    return d.call(d.tensor(shape), axis, indices)
