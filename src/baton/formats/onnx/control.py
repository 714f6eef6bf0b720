"""Branches and loops over ONNX's values, as Relay's `If` and tail-recursive local functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from baton import dims, ir
from baton.dims import ANY, Shape, Size
from baton.errors import OpError
from baton.formats.onnx.naming import Block, Naming, typed
from baton.formats.onnx.registry import Node
from baton.formats.onnx.values import Value, aligned, either_shape, form, leaves, mapped, rebuilt
from baton.ir import Expr, TensorType, TupleType, const
from baton.ops.binary import LogicalAnd, Maximum, Minimum, Where
from baton.ops.creation import Zeros, size_value
from baton.ops.dynamic import entry, sizes_of
from baton.ops.scatter import ScatterND
from baton.ops.shape import ExpandDims, reshape
from baton.ops.slicing import Crop, concatenate

_FIRST_CAPACITY = 64  # Rows of a scan output whose length is not known beforehand.


@dataclass(frozen=True)
class Iteration:
    """What one pass through a loop's body gives."""

    goes_on: Expr
    state: Sequence[Value]
    rows: Sequence[Expr]


Body = Callable[[Expr, Sequence[Value]], Iteration]  # Takes the number of the iteration, and the state.


def truth(node: Node, condition: Expr) -> bool | None:
    """None if it depends on data, or on symbolic sizes."""
    value = node.known(condition)
    return None if value is None or isinstance(value.item(), dims.Dim) else bool(value.item())


def branch(
    node: Node, condition: Expr, yes: Callable[[], Sequence[Value]], no: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """If the scalar `condition` is known, the other arm is never converted: it need not even be valid."""
    if (known := truth(node, condition)) is not None:
        return yes() if known else no()
    with node.naming.block() as first:
        ones = yes()
    with node.naming.block() as second:
        others = no()
    if len(ones) != len(others):
        raise OpError(f"one branch has {len(ones)} outputs, and the other has {len(others)}")
    pairs = [aligned(*pair) for pair in zip(ones, others, strict=True)]
    ones, others = [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def outside(shape: Shape) -> Shape:
        return first.outside(second.outside(shape))

    result = TupleType(_either_type(a, b, outside) for a, b in zip(leaves(ones), leaves(others), strict=True))
    arms = [_widened(block.enclose(ir.Tuple(leaves(arm))), result) for block, arm in ((first, ones), (second, others))]
    results = rebuilt(ones, _fields(ir.If(condition, arms[0], arms[1])))
    return [mapped(value, lambda leaf: node.naming.named(leaf, node.label), outside) for value in results]


def repeat(
    node: Node, limit: Size | Expr | None, starts: Expr, state: Sequence[Value], body: Body, captured: Iterable[Value]
) -> tuple[Sequence[Value], list[Expr]]:
    """The last state, and each of the rows stacked. The loop ends after `limit` iterations, or when the body says so.

    `captured` is what the body reads from outside, and is computed once.
    """
    naming, loop = node.naming, _settled(node, state, body)
    bound = const(2**63 - 1, "int64") if limit is None else limit if isinstance(limit, Expr) else size_value(limit)
    counted = limit is not None and truth(node, loop.iteration.goes_on)
    count: Size = 0
    if counted and limit is not None and loop.iteration.rows:
        if isinstance(limit, Expr) or not truth(node, starts):
            zero = const(0, "int64")
            [count] = naming.measured([Where()(starts, Maximum()(bound, zero), zero)], node.label)
        else:
            count = dims.maximum(limit, 0)
    shapes = [loop.block.outside(row.tensor_type.shape) for row in loop.iteration.rows]
    if any(ANY in shape for shape in shapes):
        shapes = _first_shapes(node, LogicalAnd()(starts, bound > 0), lambda: body(const(0, "int64"), state), shapes)
    rows = zip(shapes, loop.iteration.rows, strict=True)
    buffers = [Zeros((count, *shape), row.tensor_type.dtype)() for shape, row in rows]
    start = [const(0, "int64"), starts, *leaves(loop.initial), *buffers]
    invariants = [*leaves(captured), bound]
    whole = (
        loop.run(start, bound, invariants) if counted or not buffers else _grow(naming, loop, start, bound, invariants)
    )
    done, _, *results = _fields(whole)
    stacks = [naming.named(stack, node.label) for stack in results[len(results) - len(buffers) :]]
    if stacks and not counted:
        stacks = [Crop((0,), naming.measured([done], node.label), axes=(0,))(stack) for stack in stacks]
    return rebuilt(loop.carried, (naming.named(result, node.label) for result in results)), stacks


@dataclass(frozen=True)
class _Loop:
    """A converted body, with types for the state that hold in every iteration."""

    number: ir.Var
    carried: Sequence[Value]  # Made of variables.
    initial: Sequence[Value]
    block: Block
    iteration: Iteration

    def run(self, start: Sequence[Expr], bound: Expr, invariants: Sequence[Expr]) -> Expr:
        """`start` and the result hold the number, whether the loop goes on, the state and a buffer for each row."""
        rows, goes_on = self.iteration.rows, ir.var("goes_on", "bool")
        buffers = [ir.Var("rows", buffer.checked_type) for buffer in start[len(start) - len(rows) :]]
        place = reshape(self.number, (1, 1))
        filled = [ScatterND()(buffer, place, ExpandDims(0)(row)) for buffer, row in zip(buffers, rows, strict=True)]
        following = [self.number + 1, self.iteration.goes_on, *leaves(self.iteration.state), *filled]
        params = [self.number, goes_on, *leaves(self.carried), *buffers]
        condition = LogicalAnd()(goes_on, self.number < bound)
        return _while(params, condition, self.block.enclose(ir.Tuple(following)), start, invariants)


def _settled(node: Node, state: Sequence[Value], body: Body) -> _Loop:
    """Convert the body until it keeps what is assumed of the state. Each attempt assumes less than the one before."""
    number = ir.var("iteration", "int64")
    carried = [mapped(value, lambda leaf: ir.Var("state", leaf.checked_type)) for value in state]
    while True:
        with node.naming.block() as block:
            iteration = body(number, [_named(node, value) for value in carried])
            if len(iteration.state) != len(state):
                raise OpError(f"its body gives {len(iteration.state)} values for the {len(state)} that it carries")
            pairs = [aligned(old, new) for old, new in zip(carried, iteration.state, strict=True)]
        wider = [_covering(*pair, block.outside) for pair in pairs]
        if list(map(form, wider)) == list(map(form, carried)):
            initial = [aligned(first, every)[0] for first, every in zip(state, carried, strict=True)]
            following = Iteration(iteration.goes_on, [pair[1] for pair in pairs], iteration.rows)
            return _Loop(number, carried, initial, block, following)
        carried = wider


def _named(node: Node, value: Value) -> Value:
    return mapped(value, lambda leaf: node.naming.named(leaf, node.label))


def _covering(old: Value, new: Value, outside: Callable[[Shape], Shape]) -> Value:
    """A value made of variables, whose types suit both."""
    others = leaves([new])
    return mapped(old, lambda leaf: ir.Var("state", _either_type(leaf, next(others), outside)), outside)


def _first_shapes(node: Node, runs: Expr, first: Callable[[], Iteration], shapes: Sequence[Shape]) -> list[Shape]:
    """Complete the shapes of the rows, which all iterations must share, by running the first one ahead."""
    vectors = branch(
        node,
        runs,
        lambda: [sizes_of(row) for row in first().rows],
        lambda: [Zeros((len(shape),), "int64")() for shape in shapes],
    )
    return [
        node.naming.measured([entry(vector, i) if size is ANY else size for i, size in enumerate(shape)], node.label)
        for vector, shape in zip(leaves(vectors), shapes, strict=True)
    ]


def _grow(naming: Naming, loop: _Loop, start: Sequence[Expr], bound: Expr, invariants: Sequence[Expr]) -> Expr:
    """`loop.run` inside a loop that doubles the buffers whenever they are full, so that copying takes linear time."""
    split = len(start) - len(loop.iteration.rows)
    state = [ir.Var("state", value.checked_type) for value in (*start[:2], *leaves(loop.carried))]
    buffers = [ir.var("rows", shape=(ANY, *b.tensor_type.shape[1:]), dtype=b.tensor_type.dtype) for b in start[split:]]
    with naming.block() as block:
        grown = []
        for buffer in (naming.named(buffer, "rows") for buffer in buffers):
            capacity, *shape = buffer.tensor_type.shape
            room = Zeros((capacity + _FIRST_CAPACITY, *shape), buffer.tensor_type.dtype)()
            grown.append(concatenate([buffer, room], 0))
        until = Minimum()(bound, size_value(grown[0].tensor_type.shape[0]))
        following = block.enclose(loop.run([*state, *grown], until, [until]))
    return _while([*state, *buffers], LogicalAnd()(state[1], state[0] < bound), following, start, invariants)


def _while(
    params: Sequence[Expr], condition: Expr, following: Expr, start: Sequence[Expr], invariants: Sequence[Expr]
) -> Expr:
    """The tuple of the variables `params`, which go from `start` to `following` for as long as `condition` holds."""
    result = TupleType(param.checked_type for param in params)
    loop = ir.Var("loop", ir.FuncType(result.fields, result))
    again = typed(loop(*_fields(following)), result)
    # A shared node is computed where it is used, which would be in every iteration.
    hoisted = {x: ir.Var("outer", x.checked_type) for x in invariants if not isinstance(x, ir.Var | ir.Constant)}
    step = ir.substitute(ir.If(condition, again, ir.Tuple(params)), hoisted)
    function = ir.Function([param for param in params if isinstance(param, ir.Var)], step, result)
    whole = ir.Let(loop, function, typed(loop(*start), result))
    for value, variable in hoisted.items():
        whole = ir.Let(variable, value, whole)
    return whole


def _fields(whole: Expr) -> list[Expr]:
    if isinstance(whole, ir.Tuple):
        return list(whole.fields)
    return [ir.TupleGetItem(whole, index) for index in range(len(whole.checked_type.children))]


def _either_type(a: Expr, b: Expr, outside: Callable[[Shape], Shape]) -> TensorType:
    return TensorType(outside(either_shape(a.tensor_type.shape, b.tensor_type.shape)), a.tensor_type.dtype)


def _widened(value: Expr, type_: ir.Type) -> Expr:
    """`value`, of a type that says less."""
    if value.checked_type == type_:
        return value
    variable = ir.Var("result", type_)
    return typed(ir.Let(variable, value, variable), type_)
