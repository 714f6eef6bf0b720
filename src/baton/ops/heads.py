"""Multi-head attention and rotary embeddings, as the importers build them. Heads are [batch, heads, length, size]."""

import math
from dataclasses import dataclass, replace
from typing import Self

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.errors import OpError, UnsupportedError
from baton.ir import Expr, const
from baton.ops.attention import Attention
from baton.ops.base import as_type, common_dtype, require_rank, require_shape
from baton.ops.binary import Where
from baton.ops.creation import Iota
from baton.ops.shape import BroadcastTo, ExpandDims, Repeat, reshape, swap_last_axes, transpose
from baton.ops.slicing import Reverse, concatenate, crop


def split_heads(x: Expr, count: Size) -> Expr:
    """From [batch, length, heads * size]."""
    require_rank("the input", x.tensor_type, 3, exactly=True)
    batch, length, hidden = x.tensor_type.shape
    if not dims.at_least(count, 1) or not dims.same(hidden % count, 0):
        raise OpError(f"{hidden} features do not divide into {count} heads")
    return transpose(reshape(x, (batch, length, count, hidden // count)), (0, 2, 1, 3))


def merge_heads(x: Expr) -> Expr:
    batch, count, length, size = x.tensor_type.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, count * size))


def per_sample(vector: Expr) -> Expr:
    """One integer for each sample of the batch, shaped to broadcast against the scores."""
    return reshape(vector.astype("int64"), (vector.tensor_type.size, 1, 1, 1))


@dataclass(frozen=True)
class Heads:
    """Queries that attend to keys, and what has been added to their scores so far. Query heads may share a key head."""

    query: Expr
    key: Expr
    value: Expr
    scale: float | None = None
    softcap: float = 0.0
    bias: Expr | None = None

    def __post_init__(self) -> None:
        types = {
            "the query": self.query.tensor_type,
            "the key": self.key.tensor_type,
            "the value": self.value.tensor_type,
        }
        for name, type_ in types.items():
            require_rank(name, type_, 4, exactly=True)
        common_dtype(*types.values(), accepted=dtypes.FLOATS)
        (batch, heads, _, size), (_, groups, positions, _), value = (type_.shape for type_ in types.values())
        require_shape("the key", self.key.tensor_type, (batch, groups, positions, size))
        require_shape("the value", self.value.tensor_type, (batch, groups, positions, value[-1]))
        if not dims.at_least(groups, 1) or not dims.same(heads % groups, 0):
            raise OpError(f"{heads} query heads do not divide among {groups} key heads")

    @property
    def queries(self) -> Size:
        return self.query.tensor_type.shape[2]

    @property
    def positions(self) -> Size:
        return self.key.tensor_type.shape[2]

    def _number(self, value: float) -> Expr:
        return const(value, self.query.tensor_type.dtype)

    @property
    def _bias(self) -> Expr:
        return self._number(0) if self.bias is None else self.bias

    def _kernel(self) -> Attention:
        size = self.query.tensor_type.shape[-1]
        if self.scale is None and not isinstance(size, int):
            raise UnsupportedError(f"the scale depends on the symbolic head size {size}; give the inputs' shapes")
        scale = 1 / math.sqrt(max(dims.evaluate(size, {}), 1)) if self.scale is None else self.scale
        return Attention(scale, self.softcap) if self.bias is None else Attention(scale, self.softcap, True, "blind")

    def plus(self, bias: Expr) -> Self:
        BroadcastTo((*self.query.tensor_type.shape[:3], self.positions)).infer(bias.tensor_type)
        dtype = self.query.tensor_type.dtype
        bias = as_type(bias, dtype)
        return replace(self, bias=bias if self.bias is None else self.bias + bias)

    def where(self, visible: Expr, otherwise: float = -math.inf) -> Self:
        return self.plus(Where()(visible, self._number(0), self._number(otherwise)))

    def before(self, lengths: Expr, otherwise: float = -math.inf) -> Self:
        """Hide each sample's keys from its length on."""
        return self.where(Iota(self.positions)() < per_sample(lengths), otherwise)

    def window(self, offset: Expr, behind: int = -1, ahead: int = -1) -> Self:
        """Query `i` stands at `offset + i`, and sees so many keys to either side; -1 is no limit."""
        distance = Iota(self.positions)() - (ExpandDims(1)(Iota(self.queries)()) + offset)
        result = self if behind < 0 else self.where(distance >= -behind)
        return result if ahead < 0 else result.where(distance <= ahead)

    def output(self) -> Expr:
        kernel, alike = self._kernel(), self.query.tensor_type.shape[1] == self.key.tensor_type.shape[1]
        operands = self.query, swap_last_axes(self.key), self.value, self._bias
        return kernel(*operands) if alike else kernel.grouped(*operands)

    def stages(self) -> list[Expr]:
        """See `Attention.stages`."""
        heads, groups = self.query.tensor_type.shape[1], self.key.tensor_type.shape[1]
        key = self.key if groups == heads else Repeat(dims.evaluate(heads // groups, {}), 1)(self.key)
        return self._kernel().stages(self.query, swap_last_axes(key), self._bias)


def rotate(x: Expr, cos: Expr, sin: Expr, interleaved: bool) -> Expr:
    """Turn pairs of each head's leading features. `cos` and `sin` are [batch or 1, length, pairs]."""
    require_rank("cos", cos.tensor_type, 3, exactly=True)
    require_shape("sin", sin.tensor_type, cos.tensor_type.shape)
    (*outer, size), (batch, length, pairs) = x.tensor_type.shape, cos.tensor_type.shape
    BroadcastTo((outer[0], outer[2], pairs)).infer(cos.tensor_type)
    if not dims.at_least(size, 2 * pairs):
        raise OpError(f"a head has {size} features, and there are angles for {2 * pairs}")
    axis, layout, angles = (-1, (pairs, 2), (pairs, 1)) if interleaved else (-2, (2, pairs), (1, pairs))
    paired = reshape(crop(x, 3, 0, 2 * pairs), (*outer, *layout))
    cos, sin = (reshape(table, (batch, 1, length, *angles)) for table in (cos, sin))
    signs = const([-1, 1] if interleaved else [[-1], [1]], x.tensor_type.dtype)
    turned = reshape(paired * cos + Reverse(axis)(paired) * (sin * signs), (*outer, 2 * pairs))
    return turned if size == 2 * pairs else concatenate([turned, crop(x, 3, 2 * pairs, size)], 3)
