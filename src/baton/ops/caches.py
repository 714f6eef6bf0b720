"""Adding positions to a cache of keys or values."""

from collections.abc import Iterator

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ir.te.autoschedule import produce
from baton.ops.base import Operator, common_dtype, replaced, require_rank, require_shape, type_of
from baton.ops.binary import Where
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take
from baton.ops.padding import Pad
from baton.ops.slicing import concatenate


def _lengthened(cache: TensorType, new: TensorType, axis: int, length: Size) -> TensorType:
    require_rank("cache", cache, axis + 1)
    require_rank("new", new, axis + 1)
    require_shape("new", new, replaced(cache.shape, axis, new.shape[axis]))
    if not dims.at_least(length, cache.shape[axis]):
        raise OpError(f"the cache has {cache.shape[axis]} positions, which is more than the length, {length}")
    shape = [own if isinstance(own, int) else size for size, own in zip(cache.shape, new.shape, strict=True)]
    return TensorType(replaced(shape, axis, length), common_dtype(cache, new))


@operator("baton.update_cache", Fusion.INJECTIVE)
class UpdateCache(Operator):
    """For each sample, `kept` of the old positions, then the new ones, and zeros up to `length`.

    The cache is [batch, heads, positions, features], and `kept` is [batch, 1].
    """

    length: Size

    def infer(self, cache: TensorType, new: TensorType, kept: TensorType) -> TensorType:
        require_rank("cache", cache, 4, exactly=True)
        require_shape("kept", kept, (cache.shape[0], 1))
        common_dtype(kept, accepted=["int64"])
        return _lengthened(cache, new, 2, self.length)

    def expand(self, cache: Expr, new: Expr, kept: Expr) -> Expr:
        padded = Pad(((0, 0), (0, 0), (0, 1), (0, 0)))(new, const(0, new.tensor_type.dtype))
        position = Iota(self.length)()
        indices = Where()(position < kept, position, position - kept + size_value(cache.tensor_type.shape[2]))
        return Take(2, batch_dims=1, mode="clip")(concatenate([cache, padded], 2), indices)


class Growing(Operator):
    """The positions are on the first axis, so a longer cache begins with the shorter, and can be in its memory.

    `in_place` is the caller's promise that it is.
    """

    in_place: bool

    def write(self, b: te.KernelBuilder, out: te.Memory, old: Size, *args: te.Tensor) -> None:
        """Finish `out`, which holds the `old` positions."""
        raise NotImplementedError

    def compute(self, cache: te.Tensor, *args: te.Tensor) -> te.Tensor:
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            if not self.in_place:
                produce(b, cache, b.sink(out))
            self.write(b, out, cache.shape[0], *args)

        return te.extern(self.infer(*map(type_of, (cache, *args))).shape, [cache, *args], fill)


@operator("baton.append", Fusion.OPAQUE)
class Append(Growing):
    """`cache`, and then `new`."""

    def infer(self, cache: TensorType, new: TensorType) -> TensorType:
        return _lengthened(cache, new, 0, sum(x.shape[0] for x in (cache, new) if x.rank))

    def write(self, b: te.KernelBuilder, out: te.Memory, old: Size, *args: te.Tensor) -> None:
        produce(b, args[0], lambda index, value: b.write(out, (old + index[0], *index[1:]), value))

    def reference(self, cache: Array, new: Array) -> Array:
        return np.concatenate([cache, new])


@operator("baton.overwrite", Fusion.OPAQUE)
class Overwrite(Growing):
    """`cache`, with zeros up to `length`, and with `new` from each sample's start on, as far as it lies within.

    The cache is [positions, batch, heads, features], and `starts` is [batch, 1].
    """

    length: Size

    def infer(self, cache: TensorType, new: TensorType, starts: TensorType) -> TensorType:
        require_rank("cache", cache, 4, exactly=True)
        require_shape("starts", starts, (cache.shape[1], 1))
        common_dtype(starts, accepted=["int64"])
        return _lengthened(cache, new, 0, self.length)

    def write(self, b: te.KernelBuilder, out: te.Memory, old: Size, *args: te.Tensor) -> None:
        (new, starts), (_, batch, heads, features) = args, out.shape

        def row() -> Iterator[Shape]:
            return ((head, i) for head in b.loop(heads) for i in b.vectors(features, b.target.lanes(out.dtype)))

        for position, sample in b.parallel((self.length - old, batch), heads * features // 4):
            for index in row():
                out[old + position, sample, *index] = 0
        for position, sample in b.parallel(new.shape[:2], heads * features // 4):
            place = b.variable(starts[sample, 0] + loops.index(position))
            for _ in b.when((place >= 0) & (place < loops.index(self.length))):
                at = b.position(place)
                for index in row():
                    out[at, sample, *index] = new[position, sample, *index]

    def reference(self, cache: Array, new: Array, starts: Array) -> Array:
        result = np.zeros(self.infer(*map(type_of, (cache, new, starts))).concrete_shape, cache.dtype)
        result[: len(cache)] = cache
        for sample, start in enumerate(starts):
            places = start + np.arange(len(new))
            within = (places >= 0) & (places < len(result))
            result[places[within], sample] = new[within, sample]
        return result
