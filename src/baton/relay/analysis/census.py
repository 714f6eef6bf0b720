"""Counting and extracting what a program holds."""

from collections import Counter
from collections.abc import Iterable

from baton import ir
from baton.base import dims
from baton.base.errors import BatonError
from baton.ir import Call, Expr, Function, IRModule, Op, Type
from baton.ops.base import flops_of

__all__ = [
    "all_dtypes",
    "count_layers",
    "extract_fused_functions",
    "extract_intermdeiate_expr",
    "get_total_mac_number",
    "list_op_freqs",
]

_PRODUCTS = ("nn.conv1d", "nn.conv2d", "nn.conv2d_transpose", "nn.conv3d", "nn.dense", "nn.matmul", "nn.batch_matmul")


def _operator(node: Expr) -> str | None:
    return node.op.name if isinstance(node, Call) and isinstance(node.op, Op) else None


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    """How many calls of each operator there are in `main`."""
    return dict(Counter(filter(None, map(_operator, ir.post_order(mod["main"])))))


def all_dtypes(expr: Expr) -> set[str]:
    """The element types of all the tensors whose types are known."""

    def of(type_: Type) -> set[str]:
        return {type_.dtype} if isinstance(type_, ir.TensorType) else set().union(*map(of, type_.children))

    return {dtype for node in ir.post_order(expr) if node.known_type for dtype in of(node.known_type)}


def get_total_mac_number(expr: Expr) -> dims.Size:
    """The multiply-accumulates of the convolutions and matrix products."""
    calls = (node for node in ir.post_order(expr) if isinstance(node, Call) and _operator(node) in _PRODUCTS)
    return sum(flops_of(call) // 2 for call in calls)


def count_layers(expr: Expr, valid_ops: Iterable[str]) -> int:
    """The most calls of these operators that lie on one path."""
    names = set(valid_ops)
    depths: dict[Expr, int] = {}
    for node in ir.post_order(expr):
        depths[node] = (_operator(node) in names) + max((depths[child] for child in node.children), default=0)
    return depths[expr]


def extract_fused_functions(mod: IRModule) -> dict[str, Function]:
    """The primitive functions in `main`, by structural hash."""
    nodes = ir.post_order(mod["main"])
    return {str(ir.structural_hash(f)): f for f in nodes if isinstance(f, Function) and f.attrs.get("Primitive")}


def extract_intermdeiate_expr(mod: IRModule, expr_id: int) -> IRModule:
    """A module that computes the value that the text of `main` calls `%expr_id`. The spelling is Relay's."""
    numbered = [node for node in ir.post_order(mod["main"].body) if isinstance(node, Call | ir.Tuple | ir.TupleGetItem)]
    if not 0 <= expr_id < len(numbered):
        raise BatonError(f"main has no value %{expr_id}; they are numbered from 0 to {len(numbered) - 1}")
    return IRModule.from_expr(numbered[expr_id])
