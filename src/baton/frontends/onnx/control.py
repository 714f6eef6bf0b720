"""Branches and loops over ONNX's values, as Relay's `If` and tail-recursive local functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from baton import ir
from baton.base import dims
from baton.base.dims import ANY, Shape, Size
from baton.base.errors import BatonError, OpError, TypeCheckError, UnsupportedError
from baton.frontends.loops import hoisting, while_loop
from baton.frontends.onnx import counting
from baton.frontends.onnx.naming import Block, Naming, typed
from baton.frontends.onnx.registry import Node, VaryingAxes, as_scalar
from baton.frontends.onnx.values import MisfitError, Value, aligned, either_shape, form, leaves, mapped, rebuilt
from baton.ir import Expr, TensorType, TupleType, const
from baton.ops.base import fields_of
from baton.ops.binary import LogicalAnd, Maximum, Minimum, Where
from baton.ops.creation import Zeros, size_value
from baton.ops.dynamic import entry, sizes_of
from baton.ops.scatter import ScatterND
from baton.ops.shape import ExpandDims, reshape
from baton.ops.slicing import Crop, concatenate
from baton.ops.unary import LogicalNot

# Rows that cannot go straight to their place in a scan output are collected in chunks no larger than this.
_CHUNK_ELEMENTS, _CHUNK_ROWS = 1 << 14, 1 << 10
_NO_LIMIT = 2**63 - 1


@dataclass(frozen=True)
class Iteration:
    """What one pass through a loop's body gives."""

    goes_on: Expr
    state: Sequence[Value]
    rows: Sequence[Expr]


Arm = Callable[[], Sequence[Value]]
Body = Callable[[Expr, Sequence[Value]], Iteration]  # Takes the number of the iteration, and the state.


def truth(node: Node, condition: Expr) -> bool | None:
    """None if it depends on data, or on symbolic sizes."""
    value = node.static(condition)
    return None if value is None or isinstance(value.item(), dims.Dim) else bool(value.item())


def attempt(node: Node, convert: Arm) -> tuple[Block, Sequence[Value] | BatonError]:
    """Convert what may never run, in a block of its own. If it does not suit its inputs, the error is its result."""
    with node.naming.block() as block:
        try:
            return block, convert()
        except UnsupportedError:
            raise
        except (MisfitError, TypeCheckError) as error:
            return block, error


def rule_out(node: Node, runs: Expr, misfit: BatonError) -> None:
    """Put off the error of an `attempt` until the model finds the scalar `runs` true."""
    if truth(node, runs):
        raise misfit
    if truth(node, runs) is None:
        node.naming.require(LogicalNot()(runs), f"these inputs lead to a node that does not suit them: {misfit}")


def branch(node: Node, condition: Expr, yes: Arm, no: Arm) -> Sequence[Value]:
    """An arm need suit its inputs only if it runs. If the scalar `condition` is known, the other is never converted."""
    if (known := truth(node, condition)) is not None:
        return yes() if known else no()
    (first, ones), (second, others) = attempt(node, yes), attempt(node, no)
    if isinstance(ones, BatonError):
        if isinstance(others, BatonError):
            raise ones
        rule_out(node, condition, ones)
        node.naming.adopt(second)
        return others
    if isinstance(others, BatonError):
        rule_out(node, LogicalNot()(condition), others)
        node.naming.adopt(first)
        return ones
    if len(ones) != len(others):
        raise OpError(f"one branch has {len(ones)} outputs, and the other has {len(others)}")
    pairs = [aligned(*pair) for pair in zip(ones, others, strict=True)]
    ones, others = [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def outside(shape: Shape) -> Shape:
        return first.outside(second.outside(shape))

    result = TupleType(_either_type(a, b, outside) for a, b in zip(leaves(ones), leaves(others), strict=True))
    arms = [
        _widened(block.enclose(ir.Tuple(map(block.guarded, leaves(arm)))), result)
        for block, arm in ((first, ones), (second, others))
    ]
    results = rebuilt(ones, fields_of(ir.If(condition, arms[0], arms[1])))
    return [mapped(value, lambda leaf: node.naming.named(leaf, node.label), outside) for value in results]


def repeat(
    node: Node,
    limit: Size | Expr | None,
    starts: Expr,
    state: Sequence[Value],
    body: Body,
    captured: Iterable[Value],
    varying: VaryingAxes | None = None,
) -> tuple[Sequence[Value], list[Expr]]:
    """The last state, and each of the rows stacked. The loop ends after `limit` iterations, or when the body says so.

    `captured` is what the body reads from outside, and is computed once. `varying` keeps the axes that are found to
    change size, for the next time that this loop is converted: without it, nested loops would take exponential time.
    """
    naming, loop = node.naming, _fixed_point(node, state, body, set() if varying is None else varying)
    if loop.iteration.rows and (trips := loop.trips(node)) is not None:
        if counting.margin(node, starts, {}) == trips:  # The same test comes before the first iteration.
            starts = const(True)
        else:
            trips = dims.maximum(trips, 1)
        limit = _lesser(limit, trips)
        loop = replace(loop, iteration=replace(loop.iteration, goes_on=const(True)))
    bound = const(_NO_LIMIT, "int64") if limit is None else as_scalar(limit)
    start, invariants = [const(0, "int64"), starts, *leaves(loop.initial)], [*leaves(captured), bound]
    rows = [TensorType(loop.block.outside(row.tensor_type.shape), row.tensor_type.dtype) for row in loop.iteration.rows]
    if any(ANY in row.shape for row in rows):
        rows = _first_rows(node, LogicalAnd()(starts, bound > 0), lambda: body(const(0, "int64"), state), rows)
    count = _count(node, limit, starts) if rows and limit is not None and truth(node, loop.iteration.goes_on) else None
    # Only a loop that is native code, with no size to find on the way, updates its buffers in place.
    in_place = not rows or (count is not None and loop.block.is_plain)
    if in_place:
        whole = loop.run(start, _buffers(count or 0, rows), bound, invariants)
    else:
        whole = hoisting(_in_chunks(naming, loop, start, rows, bound), invariants)
    done, _, *results = (naming.named(result, node.label) for result in fields_of(whole))
    stacks = results[len(results) - len(rows) :]
    if not in_place:
        end = naming.measured([done if count is None else count], node.label)
        stacks = [Crop((0,), end, axes=(0,))(stack) for stack in stacks]
    return rebuilt(loop.carried, results), stacks


def _lesser(limit: Size | Expr | None, trips: Size) -> Size | Expr:
    if isinstance(limit, Expr):
        return Minimum()(limit, size_value(trips))
    # Exporters write the largest integer for no limit.
    return trips if limit is None or dims.nonnegative(limit - _NO_LIMIT) else dims.minimum(limit, trips)


def _count(node: Node, limit: Size | Expr, starts: Expr) -> Size:
    """The number of iterations of a loop whose body never ends it."""
    if not isinstance(limit, Expr) and truth(node, starts):
        return dims.maximum(limit, 0)
    zero = const(0, "int64")
    return node.measured([Where()(starts, Maximum()(as_scalar(limit), zero), zero)])[0]


def _buffers(count: Size, rows: Sequence[TensorType]) -> list[Expr]:
    return [Zeros((count, *row.shape), row.dtype)() for row in rows]


@dataclass(frozen=True)
class _Loop:
    """A converted body, with types for the state that hold in every iteration."""

    number: ir.Var
    carried: Sequence[Value]  # Made of variables.
    initial: Sequence[Value]
    block: Block
    iteration: Iteration

    def trips(self, node: Node) -> Size | None:
        """The number of iterations, if that is positive, of a body that goes on while counters are below sizes."""
        counters: dict[Expr, Size] = {self.number: 0}
        for variable, first, following in zip(
            *map(leaves, (self.carried, self.initial, self.iteration.state)), strict=True
        ):
            if counting.counts(node, variable, following) and (start := counting.whole(node, first)) is not None:
                counters[variable] = start
        margin = counting.margin(node, self.iteration.goes_on, counters)
        return None if margin is None or ANY in self.block.outside([margin]) else margin + 1

    def run(self, start: Sequence[Expr], empty: Sequence[Expr], bound: Expr, invariants: Sequence[Expr]) -> Expr:
        """`start` is the number, whether the loop goes on, and the state. So is the result, with the filled buffers."""
        goes_on, buffers = ir.var("goes_on", "bool"), [ir.Var("rows", buffer.checked_type) for buffer in empty]
        place = reshape(self.number if isinstance(start[0], ir.Constant) else self.number - start[0], (1, 1))
        rows = map(ExpandDims(0), self.iteration.rows)
        filled = [ScatterND()(buffer, place, row) for buffer, row in zip(buffers, rows, strict=True)]
        number = self.block.guarded(self.number + 1)
        following = ir.Tuple([number, self.iteration.goes_on, *leaves(self.iteration.state), *filled])
        params = [self.number, goes_on, *leaves(self.carried), *buffers]
        return hoisting(_while(params, bound, self.block.enclose(following), [*start, *empty]), invariants)


def _fixed_point(node: Node, state: Sequence[Value], body: Body, varying: VaryingAxes) -> _Loop:
    """Convert the body until it keeps what is assumed of the state. Each attempt assumes less than the one before."""
    number = ir.var("iteration", "int64")
    carried = [mapped(value, lambda leaf: ir.Var("state", leaf.checked_type)) for value in state]
    for place, value in enumerate(state):
        if isinstance(value, Expr):
            shape = [ANY if (place, axis) in varying else size for axis, size in enumerate(value.tensor_type.shape)]
            carried[place] = ir.var("state", shape=shape, dtype=value.tensor_type.dtype)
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
        shapes = {place: value.tensor_type.shape for place, value in enumerate(wider) if isinstance(value, Expr)}
        varying.update((place, axis) for place, shape in shapes.items() for axis, n in enumerate(shape) if n is ANY)


def _named(node: Node, value: Value) -> Value:
    return mapped(value, lambda leaf: node.naming.named(leaf, node.label))


def _covering(old: Value, new: Value, outside: Callable[[Shape], Shape]) -> Value:
    """A value made of variables, whose types suit both."""
    others = leaves([new])
    return mapped(old, lambda leaf: ir.Var("state", _either_type(leaf, next(others), outside)), outside)


def _first_rows(node: Node, runs: Expr, first: Callable[[], Iteration], rows: Sequence[TensorType]) -> list[TensorType]:
    """Complete the shapes of the rows, which all iterations must share, by running the first one ahead."""
    vectors = branch(
        node,
        runs,
        lambda: [sizes_of(row) for row in first().rows],
        lambda: [Zeros((row.rank,), "int64")() for row in rows],
    )
    return [
        TensorType(node.measured([entry(vector, i) if n is ANY else n for i, n in enumerate(row.shape)]), row.dtype)
        for vector, row in zip(leaves(vectors), rows, strict=True)
    ]


def _in_chunks(naming: Naming, loop: _Loop, start: Sequence[Expr], rows: Sequence[TensorType], bound: Expr) -> ir.Let:
    """`loop.run`, with buffers that are as long as it takes, or longer.

    A function fills one chunk, and then doubles what it has by calling itself. Each row is copied once per doubling.
    """
    types = [value.tensor_type for value in (*start[:2], *leaves(loop.carried))]
    stacks = [TensorType((ANY, *row.shape), row.dtype) for row in rows]
    result = TupleType([*types, *stacks])
    # A symbol in a parameter's type would be a new one, and the compiler could not tell that the state keeps its shape.
    params = [ir.var("state", shape=[n if isinstance(n, int) else ANY for n in t.shape], dtype=t.dtype) for t in types]
    until = ir.var("until", "int64")
    collect = ir.Var("collect", ir.FuncType([param.checked_type for param in (until, *params)], result))

    state, buffers = [ir.Var("state", type_) for type_ in types], [ir.Var("rows", type_) for type_ in stacks]
    with naming.block() as doubling:
        earlier = [naming.named(buffer, "rows") for buffer in buffers]
        twice = Minimum()(until, state[0] + size_value(earlier[0].tensor_type.shape[0]))
        later = fields_of(typed(collect(twice, *state), result))
        joined = [concatenate(pair, 0) for pair in zip(earlier, later[len(state) :], strict=True)]
    with naming.block() as filling:
        width = dims.maximum(sum(row.size for row in rows), 1)
        length = dims.minimum(_CHUNK_ELEMENTS // width + 1, _CHUNK_ROWS)
        full = Minimum()(until, params[0] + size_value(length))
        first = [_with_sizes(naming.named(param, "state"), type_) for param, type_ in zip(params, types, strict=True)]
        chunk = fields_of(loop.run(first, _buffers(length, rows), full, [full]))
    following = doubling.enclose(ir.Tuple([*later[: len(state)], *joined]))
    body = filling.enclose(_while([*state, *buffers], until, following, chunk))
    return ir.Let(collect, ir.Function([until, *params], body, result), typed(collect(bound, *start), result))


def _with_sizes(value: Expr, known: TensorType) -> Expr:
    shape = tuple(a if b is ANY else b for a, b in zip(value.tensor_type.shape, known.shape, strict=True))
    return value if shape == value.tensor_type.shape else reshape(value, shape)


def _while(params: Sequence[Expr], bound: Expr, following: Expr, start: Sequence[Expr]) -> ir.Let:
    """The variables `params` go from `start` to `following`, while the first is below `bound` and the second holds."""
    return while_loop(params, LogicalAnd()(params[1], params[0] < bound), fields_of(following), start)


def _either_type(a: Expr, b: Expr, outside: Callable[[Shape], Shape]) -> TensorType:
    return TensorType(outside(either_shape(a.tensor_type.shape, b.tensor_type.shape)), a.tensor_type.dtype)


def _widened(value: Expr, type_: ir.Type) -> Expr:
    """`value`, of a type that says less."""
    if value.checked_type == type_:
        return value
    variable = ir.Var("result", type_)
    return typed(ir.Let(variable, value, variable), type_)
