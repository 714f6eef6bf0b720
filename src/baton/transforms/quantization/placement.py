"""Where a graph that runs in integers holds its tensors in 8 bits.

A tensor is rounded as late as can be: after the activation function and the pool that follow a product, and never in
the middle of what one table can stand for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from baton import ir
from baton.base import dtypes
from baton.compiler.passes.integers.conversion import is_float
from baton.compiler.passes.integers.rules import PASSING_GOAL
from baton.compiler.passes.matching import is_call, scalar
from baton.compiler.passes.tabulate import argument_of
from baton.ir import Call, Constant, Expr, TupleGetItem, is_operator_call
from baton.ops.activation import Clip, Relu, Softmax
from baton.ops.binary import Add, Maximum, Minimum, Multiply, Subtract, Where
from baton.ops.convolution import BiasAdd, Filtering
from baton.ops.matmul import BatchMatmul, Dense, Matmul
from baton.ops.padding import Pad
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.reduction import ArgReduction
from baton.ops.slicing import Concatenate
from baton.transforms.quantization.layers import Product

_MOST_LOGITS = 1024  # That a softmax reads as int32. More of them would take too much memory.


def grid_sources(
    body: Expr, products: Iterable[Product], is_integer: Callable[[Call], bool] = lambda call: True, late: bool = True
) -> dict[Expr, Expr]:
    """Each float tensor that is held in 8 bits, and the tensor whose grid it has: itself, where it is rounded.

    A tensor that the graph dequantizes is its own source, and has a grid already. Without `late`, only an activation
    function comes before the rounding, as in a device's layer.
    """
    return _Placer(body, products, is_integer, late).sources


class _Placer:
    def __init__(self, body: Expr, products: Iterable[Product], is_integer: Callable[[Call], bool], late: bool) -> None:
        self._wanted, self._late = is_integer, late
        self._layers = {product.result: product.layer for product in products}
        self._users = defaultdict[Expr, list[Expr | None]](list)  # None stands for the caller.
        self._sums: set[Expr] = set()  # Exact int32 results, which need no grid to be computed.
        self.sources: dict[Expr, Expr] = {}
        for result in ir.leaves(body):
            self._users[result].append(None)
        nodes = []
        for node in reversed(ir.post_order(body)):
            if node in self._users:
                nodes.append(node)
                for operand in self._operands(node):
                    self._users[operand].append(node)
        tabulated: set[Expr] = set()
        for node in filter(is_float, reversed(nodes)):
            if not isinstance(node, Constant) and node not in tabulated and (source := self._source(node)):
                self.sources[node] = source
                tabulated |= self._inside_tables(node)

    def _is_integer(self, node: Expr) -> bool:
        return is_operator_call(node) and self._wanted(node)

    def _operands(self, node: Expr) -> list[Expr]:
        """A product's bias and batch norm are part of it."""
        if layer := self._layers.get(node):
            return [layer.data]
        return ir.leaves(*node.children)

    def _maker(self, node: Expr) -> Expr:
        """The call that computes a tensor."""
        if layer := self._layers.get(node):
            return layer.call
        return node.tuple_value if isinstance(node, TupleGetItem) else node

    def _source(self, node: Expr) -> Expr | None:
        maker, users = self._maker(node), [user and self._maker(user) for user in self._users[node]]
        if is_call(node, Dequantize):
            return node
        if not self._is_integer(maker):
            is_needed = any(self._is_integer(user) and not is_call(user, Quantize) for user in users if user)
            return node if is_needed else None
        if _keeps_grid(maker) and (source := self.sources.get(maker.children[0])):
            return source
        if self._is_sum(maker):
            self._sums.add(node)
        return None if len(users) == 1 and users[0] and self._takes_unrounded(users[0], node) else node

    def _inside_tables(self, x: Expr) -> set[Expr]:
        """The elementwise functions of `x` alone that only other such functions read."""
        ends: set[Expr] = set()
        while True:
            found, inner, waiting = set[Expr](), dict[Expr, Expr](), [x]
            while waiting:
                for user in filter(None, self._users[waiting.pop()]):
                    is_plain = user not in found and user not in self._layers and self._is_integer(user)
                    if is_plain and argument_of(user, inner) is x and (is_float(user) or user not in ends):
                        found.add(user)
                        if user not in ends:
                            inner[user] = x
                            waiting.append(user)
            if not (read := {node for node in inner if not found.issuperset(self._users[node])}):
                return set(inner)
            ends |= read

    def _is_sum(self, call: Expr) -> bool:
        varying = [arg for arg in call.children if not isinstance(arg, Constant)]
        if is_call(call, Multiply):
            return len(varying) == 1 and all(scalar(arg) is None for arg in call.children)
        if is_call(call, Add | Subtract | BiasAdd):
            return len(varying) == 1 and varying[0] in self._sums and varying[0] not in self.sources
        return is_call(call, Filtering | Dense | Matmul | BatchMatmul)

    def _takes_unrounded(self, user: Expr, node: Expr) -> bool:
        if is_call(user, Quantize):
            return True
        if not (isinstance(user, Call) and self._is_integer(user)):
            return False
        if not self._late:
            return isinstance(user.attrs, Relu | Clip)
        if user.attrs.op.name in PASSING_GOAL:
            return is_float(user)
        if node not in self._sums:
            return False
        if isinstance(user.attrs, Add | Subtract | BiasAdd):
            return is_call(self._maker(node), Multiply) or any(isinstance(arg, Constant) for arg in user.args)
        if isinstance(user.attrs, Softmax):
            *_, count = shape = node.tensor_type.shape
            return len(shape) <= 2 and isinstance(count, int) and count <= _MOST_LOGITS
        return isinstance(user.attrs, ArgReduction)


def _keeps_grid(call: Expr) -> bool:
    """Whether each of its results is a value of its first operand, or 0."""
    assert isinstance(call, Call)
    match call.attrs:
        case Pad():
            return bool(scalar(call.args[1]) == 0)
        case Clip(a_min=low, a_max=high):
            return all(bound == 0 or abs(bound) >= dtypes.highest("float32") for bound in (low, high))
        case Concatenate() | Maximum() | Minimum() | Where():
            return False
    return call.attrs.op.name in PASSING_GOAL
