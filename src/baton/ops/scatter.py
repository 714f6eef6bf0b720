"""Operators that write into a copy of a tensor, at indices that another holds. Updates apply in row-major order."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ir.te.autoschedule import store
from baton.ops.base import NUMBERS, Gradients, Operator, axis_of, common_dtype, replaced, require_rank, require_shape
from baton.ops.binary import Equal, Power, count_zeros, masked, zeros_to_ones
from baton.ops.bounds import checked_position, checked_positions
from baton.ops.creation import Iota, Zeros
from baton.ops.indexing import Gather, GatherND, coordinate_count
from baton.ops.like import OnesLike, SliceLike, ZerosLike
from baton.ops.ordering import ArgSort, SearchSorted, Sort
from baton.ops.shape import reshape


class _Update(NamedTuple):
    """How a new value joins the one that is there."""

    scalar: Callable[[loops.Expr, loops.Expr], loops.Expr]
    at: Callable[[Array, Any, Array], Any]  # As `np.ufunc.at`.
    accepts: tuple[str, ...] = NUMBERS


def _average_at(out: Array, targets: Array, updates: Array) -> None:
    while targets.size:  # Each round applies the first update that each target still has.
        where, first = np.unique(targets, return_index=True)
        out[where] = (dtypes.widen(out[where]) + dtypes.widen(updates[first])) / 2
        targets, updates = np.delete(targets, first), np.delete(updates, first, 0)


_UPDATES = {
    "update": _Update(lambda _, new: new, np.ndarray.__setitem__, dtypes.ALL),
    "add": _Update(lambda old, new: old + new, np.add.at),
    "mul": _Update(lambda old, new: old * new, np.multiply.at),
    "mean": _Update(lambda old, new: (old + new) / 2, _average_at, dtypes.FLOATS),
    "min": _Update(loops.minimum, np.minimum.at),
    "max": _Update(loops.maximum, np.maximum.at),
}


def _check_update(name: str, data: TensorType, indices: TensorType, updates: TensorType) -> None:
    if name not in _UPDATES:
        raise OpError(f"unknown kind of update {name!r}", fix=f"pass one of {', '.join(_UPDATES)}")
    common_dtype(indices, accepted=dtypes.INTEGERS)
    common_dtype(data, updates, accepted=_UPDATES[name].accepts)


class Scattering(Operator):
    """The gradients that the scatters share. Several updates may have one target."""

    kind_attribute: ClassVar[str]  # The one that names the kind of update.

    def gathered(self, x: Expr, indices: Expr, updates: Expr) -> Expr:
        """For each update, the element of `x` at its target."""
        raise NotImplementedError

    def gradient(self, x: Expr, indices: Expr, updates: Expr, *, out: Expr, grad: Expr) -> Gradients:
        kind, dtype = self[self.kind_attribute], x.tensor_type.dtype

        def scatter(how: str, old: Expr, new: Expr) -> Expr:
            return self.replace(**{self.kind_attribute: how})(old, indices, new)

        def gather(values: Expr) -> Expr:
            return self.gathered(values, indices, updates)

        if kind == "add":
            return grad, None, gather(grad)
        if kind == "update":  # The last one wins.
            numbers = _numbered(updates) + 1
            winners = scatter("max", Zeros(x.tensor_type.shape, "int64")(), numbers)
            return masked(winners < 1, grad), None, masked(Equal()(gather(winners), numbers), gather(grad))
        if kind == "mul":
            old, new = zeros_to_ones(x), zeros_to_ones(updates)
            whole, zeros = grad * scatter("mul", old, new), scatter("add", count_zeros(x), count_zeros(updates))
            kept, used = Equal()(zeros, count_zeros(x)), Equal()(gather(zeros), count_zeros(updates))
            return masked(kept, whole / old), None, masked(used, gather(whole) / new)
        if kind == "mean":  # Each update halves all that came before it.
            counts, half = scatter("add", ZerosLike()(x), OnesLike()(updates)), const(0.5, dtype)
            halvings = _still_to_come(gather(_numbered(x))).astype(dtype)
            return grad * Power()(half, counts), None, gather(grad) * Power()(half, halvings)
        kept, used = Equal()(x, out), Equal()(updates, gather(out))
        share = grad / scatter("add", kept.astype(dtype), used.astype(dtype))
        return masked(kept, share), None, masked(used, gather(share))


def _numbered(like: Expr) -> Expr:
    return reshape(Iota(like.tensor_type.size)(), like.tensor_type.shape)


def _still_to_come(targets: Expr) -> Expr:
    """For each element, how many are equal to it from there to the end."""
    flat = reshape(targets, [targets.tensor_type.size])
    places = InvertPermutation()(ArgSort()(flat))
    return reshape(SearchSorted(right=True)(Sort()(flat), flat) - places, targets.tensor_type.shape)


@operator("scatter_elements", Fusion.OPAQUE)
class ScatterElements(Scattering):
    """The reverse of `gather`: each update goes to its own position, but with the index on `axis`.

    `reduction` joins it to the value there: update, add, mul, min, max, or mean (of just those two).
    """

    kind_attribute = "reduction"
    axis: int = 0
    reduction: str = "update"

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_update(self.reduction, data, indices, updates)
        require_rank("indices", indices, data.rank, exactly=True)
        require_rank("updates", updates, data.rank, exactly=True)
        axis = axis_of(self.axis, data.rank)
        if not all(map(dims.at_least, replaced(data.shape, axis, 0), replaced(indices.shape, axis, 0))):
            raise OpError(f"indices is larger than data on an axis other than {axis}")
        if not all(map(dims.at_least, updates.shape, indices.shape)):
            raise OpError("updates must have an element for each element of indices")
        return data

    def compute(self, x: te.Tensor, indices: te.Tensor, updates: te.Tensor) -> te.Tensor:
        axis, join = axis_of(self.axis, x.ndim), _UPDATES[self.reduction].scalar

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            store(b, x, out)
            for outer in b.parallel(indices.shape[:axis], 4 * dims.product(indices.shape[axis:])):
                for inner in b.grid(indices.shape[axis:]):
                    point = outer + inner
                    target = replaced(point, axis, b.position(checked_position(indices[point], x.shape[axis])))
                    out[target] = join(out[target], updates[point])

        return te.extern(x.shape, [x, indices, updates], fill)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        axis, result = axis_of(self.axis, x.ndim), x.flatten()
        points = np.indices(indices.shape, sparse=True)
        targets: Any = dims.flatten(replaced(points, axis, checked_positions(indices, x.shape[axis])), x.shape)
        _UPDATES[self.reduction].at(result, np.ravel(targets), updates[points].ravel())
        return result.reshape(x.shape)

    def decompose(self, x: Expr, indices: Expr, updates: Expr) -> Expr | None:
        spare = updates.tensor_type.shape != indices.tensor_type.shape
        return self(x, indices, SliceLike()(updates, indices)) if spare else None

    def gathered(self, x: Expr, indices: Expr, updates: Expr) -> Expr:
        return Gather(self.axis)(x, indices)


class OlderScatter(Operator):
    """An earlier name of `scatter_elements`."""

    fusion = Fusion.OPAQUE
    reduction: ClassVar[str]
    axis: int = 0

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        return ScatterElements(self.axis, self.reduction).infer(data, indices, updates)

    def expand(self, data: Expr, indices: Expr, updates: Expr) -> Expr:
        return ScatterElements(self.axis, self.reduction)(data, indices, updates)


@operator("scatter")
class Scatter(OlderScatter):
    reduction = "update"


@operator("scatter_add")
class ScatterAdd(OlderScatter):
    reduction = "add"


@operator("scatter_nd", Fusion.OPAQUE)
class ScatterND(Scattering):
    """The reverse of `gather_nd`: the first axis of `indices` holds the leading coordinates of each slice to update.

    `mode` is one of the reductions of `scatter_elements`.
    """

    kind_attribute = "mode"
    mode: str = "update"

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_update(self.mode, data, indices, updates)
        require_rank("indices", indices, 1)
        count = coordinate_count(indices, data.rank, data.rank + indices.rank - 1 - updates.rank)
        require_shape("updates", updates, (*indices.shape[1:], *data.shape[count:]))
        return data

    def compute(self, x: te.Tensor, indices: te.Tensor, updates: te.Tensor) -> te.Tensor:
        count, join = x.ndim + indices.ndim - 1 - updates.ndim, _UPDATES[self.mode].scalar
        rest = x.shape[count:]

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            store(b, x, out)
            for point in b.grid(indices.shape[1:]):
                lead = tuple(b.position(checked_position(indices[(i, *point)], x.shape[i])) for i in range(count))
                for offset in b.loop(1) if rest == () else b.vectors(dims.product(rest), b.target.lanes(x.dtype)):
                    inner = dims.unflatten(offset, rest)
                    out[lead + inner] = join(out[lead + inner], updates[point + inner])

        return te.extern(x.shape, [x, indices, updates], fill)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        lead, width = x.shape[: len(indices)], int(np.prod(x.shape[len(indices) :]))
        targets = np.zeros(indices.shape[1:], np.int64)
        for coordinates, size in zip(indices, lead, strict=True):
            targets = targets * size + checked_positions(coordinates, size)
        result = x.reshape(int(np.prod(lead)), width).copy()
        _UPDATES[self.mode].at(result, targets.ravel(), updates.reshape(targets.size, width))
        return result.reshape(x.shape)

    def gathered(self, x: Expr, indices: Expr, updates: Expr) -> Expr:
        count = x.tensor_type.rank + indices.tensor_type.rank - 1 - updates.tensor_type.rank
        return GatherND(index_rank=count)(x, indices)


@operator("invert_permutation", Fusion.INJECTIVE)
class InvertPermutation(Operator):
    """The vector `y` for which `y[data[i]] == i`."""

    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 1, exactly=True)
        common_dtype(data, accepted=dtypes.INTEGERS)
        return data

    def expand(self, data: Expr) -> Expr:
        shape, dtype = data.tensor_type.shape, data.tensor_type.dtype
        return ScatterElements()(Zeros(shape, dtype)(), data, Iota(shape[0])().astype(dtype))
