"""Sizes that an input gives, whether they are known when compiling or depend on data."""

from baton.dims import Size
from baton.formats.onnx.registry import Node
from baton.ir import Expr
from baton.ops.base import require_scalars
from baton.ops.dynamic import entry, length_of, positions, shaped
from baton.ops.shape import reshape


def extents(node: Node, vector: Expr, role: str) -> list[Size | Expr]:
    """One entry for each axis, as `shaped` takes them."""
    if (sizes := node.known_sizes(vector, role)) is not None:
        return list(sizes)
    return [entry(vector, i) for i in range(length_of(role, vector.tensor_type))]


def counting(node: Node, count: Expr, role: str) -> Expr:
    """0, 1, 2, ... below `count`, which has one element."""
    require_scalars(**{role: count.tensor_type})
    return positions(shaped(extents(node, reshape(count, [1]).astype("int64"), role)), 0)
