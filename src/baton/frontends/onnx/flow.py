"""Converters for the ONNX operators that have subgraphs."""

from collections.abc import Sequence

from baton.base import dims
from baton.base.dims import Size
from baton.base.errors import BatonError, OpError, UnsupportedError
from baton.frontends.onnx.control import Arm, Body, Iteration, attempt, branch, repeat, rule_out, truth
from baton.frontends.onnx.registry import Ints, Node, Subgraph, as_scalar, converts
from baton.frontends.onnx.values import RanksDifferError, Value, tensor
from baton.ir import Expr, TensorType, const
from baton.ops.base import axis_of, replaced
from baton.ops.binary import LogicalAnd
from baton.ops.creation import Zeros, size_value
from baton.ops.indexing import Take
from baton.ops.shape import Transpose, reshape
from baton.ops.slicing import Reverse, stack

_MOST_UNROLLED, _MOST_UNROLLED_NODES = 64, 4096


def _scalar(value: Value, dtype: str, role: str) -> Expr:
    x = tensor(value, role)
    if x.tensor_type.dtype != dtype or not dims.same(x.tensor_type.size, 1):
        raise OpError(f"its {role} must be one {dtype}, not {x.tensor_type}")
    return reshape(x, ()) if x.tensor_type.rank else x


@converts("If", containers=True)
def if_(node: Node, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    holds = _scalar(condition, "bool", "condition")
    try:
        return branch(node, holds, then_branch, else_branch)
    except RanksDifferError:
        if (value := node.operands(holds)) is None or value.dtype == object:
            raise
        return then_branch() if value else else_branch()


@converts("Loop", containers=True)
def loop(
    node: Node, trips: Value | None = None, condition: Value | None = None, *given: Value | None, body: Subgraph
) -> Sequence[Value]:
    """As in onnxruntime, the body's condition counts even if the node's own is omitted."""
    state = [value for value in given if value is not None]
    if len(state) < len(given):
        raise OpError("one of the values that it carries is omitted")
    limit = None if trips is None else node.entries(_scalar(trips, "int64", "trip count"), "trip count")[0]
    starts = const(True) if condition is None else _scalar(condition, "bool", "condition")
    # TensorFlow's loops carry their weights and their bounds. Left out of the state, constants stay constants.
    fixed = {place: value for place, value in enumerate(state) if body.passes_on(2 + place, 1 + place)}

    def without_fixed(values: Sequence[Value]) -> list[Value]:
        return [value for place, value in enumerate(values) if place not in fixed]

    def with_fixed(values: Sequence[Value]) -> list[Value]:
        rest = iter(values)
        return [fixed[place] if place in fixed else next(rest) for place in range(len(values) + len(fixed))]

    def iterate(number: Expr, values: Sequence[Value]) -> Iteration:
        with node.naming.iteration(number):
            goes_on, *results = body(body.shaped_as(0, number), body.shaped_as(1, const(True)), *with_fixed(values))
        rows = [tensor(row, "scan output") for row in results[len(state) :]]
        return Iteration(_scalar(goes_on, "bool", "body's condition"), without_fixed(results[: len(state)]), rows)

    def convert() -> list[Value]:
        return with_fixed(_loop(node, limit, starts, without_fixed(state), iterate, body, [*fixed.values()]))

    runs = const(False) if isinstance(limit, int) and limit <= 0 else starts
    if limit is not None and truth(node, runs) is not False:
        runs = LogicalAnd()(runs, as_scalar(limit) > 0)
    if truth(node, runs) is False and not any(node.outputs[len(state) :]):
        return state
    rows = [body.declared(1 + position) for position in range(len(state), len(node.outputs))]
    return _if_it_runs(node, runs, convert, state, rows)


def _if_it_runs(
    node: Node, runs: Expr, convert: Arm, state: Sequence[Value], rows: Sequence[TensorType | None]
) -> Sequence[Value]:
    """A loop's last state and its stacked rows. Its body need suit its inputs only if it `runs` at all."""
    block, results = attempt(node, convert)
    if not isinstance(results, BatonError):
        node.naming.adopt(block)
        return results
    if None in rows:
        raise results
    rule_out(node, runs, results)
    return [*state, *(Zeros((0, *row.shape), row.dtype)() for row in rows if row)]


def _loop(
    node: Node,
    limit: Size | Expr | None,
    starts: Expr,
    state: Sequence[Value],
    iterate: Body,
    body: Subgraph,
    fixed: Sequence[Value],
) -> Sequence[Value]:
    # Unrolling keeps the length of a sequence known. Tensors need it only if the body does.
    is_small = isinstance(limit, int) and limit * body.nodes <= _MOST_UNROLLED_NODES
    if (
        is_small
        and not all(isinstance(x, Expr) for x in state)
        and (done := _unrolled(node, limit, starts, state, iterate))
    ):
        return done
    try:
        last, stacks = repeat(node, limit, starts, state, iterate, [*body.captured, *fixed], body.varying)
    except UnsupportedError:
        if done := _unrolled(node, limit, starts, state, iterate):
            return done
        raise
    return [*last, *stacks]


def _unrolled(
    node: Node, limit: Size | Expr | None, goes_on: Expr, state: Sequence[Value], body: Body
) -> list[Value] | None:
    """The outputs, if the loop is known to be short."""
    if not isinstance(limit, int) or not 0 < limit <= _MOST_UNROLLED:
        return None
    rows = []
    with node.naming.block() as block:
        for number in range(limit):
            if not truth(node, goes_on):
                return None
            iteration = body(const(number, "int64"), state)
            goes_on, state = iteration.goes_on, iteration.state
            rows.append(iteration.rows)
    node.naming.adopt(block)
    return [*state, *map(stack, zip(*rows, strict=True))]


@converts("Scan", since=9)
def scan(
    node: Node,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Sequence[Value]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise OpError(f"num_scan_inputs is {num_scan_inputs}, and it has {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    listed = _one_each("scan_input_axes", scan_input_axes, scanned)
    axes = [axis_of(axis, x.tensor_type.rank) for x, axis in zip(scanned, listed, strict=True)]
    backwards = _one_each("scan_input_directions", scan_input_directions, scanned)
    length, scanned = _equally_long(scanned, axes)

    def iterate(number: Expr, values: Sequence[Value]) -> Iteration:
        places = number, size_value(length - 1) - number
        slices = [Take(axis)(x, places[bool(back)]) for x, axis, back in zip(scanned, axes, backwards, strict=True)]
        with node.naming.iteration(number):
            results = body(*values, *slices)
        return Iteration(const(True), results[: len(values)], [tensor(x, "output") for x in results[len(values) :]])

    def convert() -> list[Value]:
        last, stacks = repeat(node, length, const(True), state, iterate, [*body.captured, *scanned], body.varying)
        return [*last, *stacks]

    rows = [body.declared(position) for position in range(len(state), len(node.outputs))]
    results = _if_it_runs(node, size_value(length) > 0, convert, state, rows)
    last, stacks = results[: len(state)], [tensor(x, "output") for x in results[len(state) :]]
    places = _one_each("scan_output_axes", scan_output_axes, stacks)
    directions = _one_each("scan_output_directions", scan_output_directions, stacks)
    return [*last, *map(_arranged, stacks, places, directions)]


@converts("Scan", since=8, containers=True)
def scan_batches(
    node: Node, lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> Sequence[Value]:
    """Every input and output has a batch axis in front."""
    if lengths is not None:
        raise UnsupportedError("it has sequence_lens")
    size, batches = _equally_long([tensor(x, "input") for x in inputs], [0] * len(inputs))

    def iterate(number: Expr, _: Sequence[Value]) -> Iteration:
        single = (Take(0)(x, number) for x in batches)
        with node.naming.iteration(number):
            results = scan(node, *single, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        return Iteration(const(True), [], [tensor(x, "output") for x in results])

    return repeat(node, size, const(True), [], iterate, [*body.captured, *batches])[1]


def _one_each(name: str, values: Ints, tensors: Sequence[Expr]) -> Ints:
    if values and len(values) != len(tensors):
        raise OpError(f"{name} has {len(values)} values, and needs {len(tensors)}")
    return values or (0,) * len(tensors)


def _equally_long(tensors: Sequence[Expr], axes: Sequence[int]) -> tuple[Size, tuple[Expr, ...]]:
    """Their size on these axes. Where that is in doubt, a reshape has the model check it on each run."""
    shapes = [x.tensor_type.shape for x in tensors]
    length = shapes[0][axes[0]]
    if not all(dims.same(shape[axis], length) for shape, axis in zip(shapes, axes, strict=True)):
        raise OpError(f"the inputs that it scans differ in length: {', '.join(map(dims.format_shape, shapes))}")
    return length, tuple(
        x if shape[axis] == length else reshape(x, replaced(shape, axis, length))
        for x, shape, axis in zip(tensors, shapes, axes, strict=True)
    )


def _arranged(rows: Expr, axis: int, backwards: int) -> Expr:
    rank = rows.tensor_type.rank
    rows, axis = Reverse(0)(rows) if backwards else rows, axis_of(axis, rank)
    return Transpose((*range(1, axis + 1), 0, *range(axis + 1, rank)))(rows) if axis else rows
