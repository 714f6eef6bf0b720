"""Giving one name to the symbolic sizes that a wide concatenation requires to be equal.

An exporter that leaves the batch size unnamed gives each input a symbol of its own, and so each column its own kernel.
"""

from collections.abc import Iterable

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.compiler.control import is_control
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Expr, TensorType, Var
from baton.ops.base import axis_of, build, fields_of
from baton.ops.shape import reshape
from baton.ops.slicing import Concatenate

_FEW_NAMES = 8


def _equal_sizes(concatenations: Iterable[Call]) -> dict[Symbol, Size]:
    equal: dict[Symbol, Size] = {}
    for call in concatenations:
        parts, shape = [part.tensor_type for part in fields_of(call.args[0])], call.tensor_type.shape
        for axis in set(range(len(shape))) - {axis_of(call.attrs.axis, len(shape))}:
            kept = dims.substitute(shape[axis], equal)
            sizes = {dims.substitute(part.shape[axis], equal) for part in parts} - {kept}
            renamed: dict[Symbol, Size] = {size: kept for size in sizes if isinstance(size, Symbol)}
            if len(renamed) > _FEW_NAMES and isinstance(kept, Symbol | int):
                equal = {symbol: dims.substitute(size, renamed) for symbol, size in equal.items()} | renamed
    return equal


def unify_sizes(body: Expr) -> Expr:
    nodes = ir.post_order(body, enter_functions=False)
    calls = [node for node in nodes if isinstance(node, Call)]
    equal = _equal_sizes(call for call in calls if is_call(call, Concatenate))
    if not equal or any(map(is_control, calls)):  # Arms keep their own types.
        return body
    done: dict[Expr, Expr] = {}
    for node in nodes:
        children = [done[child] for child in node.children]
        if isinstance(node, Call):
            done[node] = Call(node.op, children, node.attrs.substitute(equal), span=node.span)
        elif isinstance(node, Var) and isinstance(type_ := node.checked_type, TensorType):
            shape = tuple(dims.substitute(size, equal) for size in type_.shape)
            # A reshape that fuses with nothing needs no kernel.
            done[node] = node if shape == type_.shape else build("annotation.stop_fusion", reshape(node, shape))
        else:
            done[node] = node.with_children(children)
    return done[body]
