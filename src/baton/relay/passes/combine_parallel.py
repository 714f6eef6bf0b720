"""Computing several layers that read the same data as one larger layer, with the elementwise operators after them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from baton import ir
from baton.compiler.passes.matching import is_static
from baton.ir import Attrs, Call, Expr, TupleGetItem, is_operator_call, located
from baton.ir.patterns.graph import Graph
from baton.ir.scopes import Scopes
from baton.ops.base import replaced
from baton.ops.convolution import BiasAdd, Conv2D
from baton.ops.elementwise import Elementwise
from baton.ops.layouts import Layout
from baton.ops.matmul import BatchMatmul, Dense
from baton.ops.shape import ExpandDims, Repeat, Squeeze
from baton.ops.slicing import Split, StridedSlice, concatenate, stack


class Combiner:
    """How the layers of one operator are put together."""

    operator: type[Attrs]

    def key(self, layer: Call) -> Hashable | None:
        """What layers must agree on to be combined; None for one that cannot be."""
        raise NotImplementedError

    def combine(self, layers: Sequence[Call]) -> Expr:
        raise NotImplementedError

    def join(self, operands: Sequence[Expr], calls: Sequence[Call], layers: Sequence[Call]) -> Expr | None:
        """One operand, such as a bias, in place of those of `calls`, which follow `layers`. None if there is none."""
        raise NotImplementedError

    def separate(self, combined: Expr, layers: Sequence[Call]) -> list[Call]:
        raise NotImplementedError


class _SideBySide(Combiner):
    """The channels of one layer follow those of another. Axes count from the end, as broadcasting does."""

    repeats_operands = False  # Whether an operand with one value for all channels is worth stretching.

    def axes(self, layer: Call) -> tuple[int, int]:
        """Where the output channels are, in the result and in the weight."""
        raise NotImplementedError

    def sized(self, attrs: Attrs, channels: int | None) -> Attrs:
        return attrs

    def _width(self, layer: Call) -> int:
        weight = layer.args[1].tensor_type
        return weight.concrete_shape[self.axes(layer)[1]]

    def key(self, layer: Call) -> Hashable | None:
        weight = layer.args[1].tensor_type
        if not is_static(layer.args[1]):
            return None
        return self.sized(layer.attrs, None), weight.dtype, replaced(weight.shape, self.axes(layer)[1], 0)

    def combine(self, layers: Sequence[Call]) -> Expr:
        weight = concatenate([layer.args[1] for layer in layers], self.axes(layers[0])[1])
        return self.sized(layers[0].attrs, sum(map(self._width, layers)))(layers[0].args[0], weight)

    def join(self, operands: Sequence[Expr], calls: Sequence[Call], layers: Sequence[Call]) -> Expr | None:
        axis, attrs, rank = self.axes(layers[0])[0], calls[0].attrs, calls[0].tensor_type.rank
        if isinstance(attrs, BiasAdd):
            if attrs.axis % rank != axis % rank or calls[0].args[1] is not operands[0]:
                return None
            axis = -1
        parts = []
        for operand, layer in zip(operands, layers, strict=True):
            if self.repeats_operands and operand.tensor_type.shape[-1:] in ((), (1,)):
                operand = operand if operand.tensor_type.rank else ExpandDims(-1)(operand)
                operand = Repeat(self._width(layer), operand.tensor_type.rank - 1)(operand)
            if operand.tensor_type.rank < -axis or operand.tensor_type.shape[axis] != self._width(layer):
                return None
            parts.append(operand)
        axis %= parts[0].tensor_type.rank
        alike = len({(part.tensor_type.dtype, replaced(part.tensor_type.shape, axis, 0)) for part in parts}) == 1
        return concatenate(parts, axis) if alike else None

    def separate(self, combined: Expr, layers: Sequence[Call]) -> list[Call]:
        axis, start = self.axes(layers[0])[0] % combined.tensor_type.rank, 0
        parts = []
        for width in map(self._width, layers):
            part = StridedSlice((*[0] * axis, start), (*[-1] * axis, width), (1,) * (axis + 1), slice_mode="size")
            parts.append(part(combined))
            start += width
        return parts


class Convolutions(_SideBySide):
    operator = Conv2D

    def key(self, layer: Call) -> Hashable | None:
        layouts = [Layout(layer.attrs[name]) for name in ("kernel_layout", "data_layout", "out_layout")]
        return super().key(layer) if layer.attrs.groups == 1 and not any(x.is_split for x in layouts) else None

    def axes(self, layer: Call) -> tuple[int, int]:
        return layer.attrs.result_layout.index("C") - 4, layer.attrs.kernel_layout.index("O")

    def sized(self, attrs: Attrs, channels: int | None) -> Attrs:
        # The weight's shape says as much as kernel_size, so layers need not agree on giving it.
        return attrs.replace(channels=channels, kernel_size=attrs["kernel_size"] if channels else None)


class DenseLayers(_SideBySide):
    operator, repeats_operands = Dense, True

    def axes(self, layer: Call) -> tuple[int, int]:
        return -1, 0

    def sized(self, attrs: Attrs, channels: int | None) -> Attrs:
        return attrs.replace(units=channels)


class BatchProducts(_SideBySide):
    operator = BatchMatmul

    def axes(self, layer: Call) -> tuple[int, int]:
        return -1, layer.args[1].tensor_type.rank - 1 - layer.attrs.transpose_b


class DenseBatch(Combiner):
    """Dense layers of one size become the batch of a matrix product."""

    operator = Dense

    def key(self, layer: Call) -> Hashable | None:
        data, weight = layer.args
        fits = data.tensor_type.rank == 2 and is_static(weight)
        return (layer.attrs.out_dtype, weight.checked_type) if fits else None

    def combine(self, layers: Sequence[Call]) -> Expr:
        return BatchMatmul(layers[0].attrs.out_dtype)(*(stack([layer.args[i] for layer in layers]) for i in (0, 1)))

    def join(self, operands: Sequence[Expr], calls: Sequence[Call], layers: Sequence[Call]) -> Expr | None:
        missing = 2 - operands[0].tensor_type.rank
        if missing < 0 or isinstance(calls[0].attrs, BiasAdd) or len({x.checked_type for x in operands}) > 1:
            return None
        return stack([ExpandDims(0, missing)(x) if missing else x for x in operands])

    def separate(self, combined: Expr, layers: Sequence[Call]) -> list[Call]:
        parts = Split(len(layers))(combined)
        return [Squeeze((0,))(TupleGetItem(parts, index)) for index in range(len(layers))]


class _Timing:
    """Which operands are there as soon as a layer's data is. Using those early makes no cycle and leaves no scope."""

    def __init__(self, graph: Graph, operator: type[Attrs]) -> None:
        # For each node, the position of the last let variable that it needs, and that of the last other barrier.
        self._needs: dict[Expr, tuple[int, int]] = {}
        bound = {node.var for node in graph.position if isinstance(node, ir.Let)}
        for node, position in graph.position.items():
            variable, barrier = map(max, zip((-1, -1), *(self._needs[x] for x in node.children), strict=True))
            movable = is_operator_call(node) or isinstance(node, ir.Tuple | TupleGetItem) or not node.children
            if not movable or (isinstance(node, Call) and isinstance(node.attrs, operator)):
                barrier = position
            self._needs[node] = position if node in bound else variable, barrier

    def is_ready(self, operand: Expr, data: Expr) -> bool:
        return all(a <= b for a, b in zip(self._needs[operand], self._needs[data], strict=True))


def _groups(graph: Graph, combiner: Combiner, timing: _Timing) -> list[list[Call]]:
    homes = Scopes(graph.root).home
    groups = defaultdict(list)
    for node in graph.position:
        if isinstance(node, Call) and isinstance(node.attrs, combiner.operator):
            data, weight = node.args
            if timing.is_ready(weight, data) and (key := combiner.key(node)) is not None:
                groups[data, homes[node], key].append(node)
    return list(groups.values())


def _followers(ends: Sequence[Call], graph: Graph) -> tuple[list[Call], int] | None:
    """The only user of each of `ends`, if they are all one elementwise operator, and which argument `ends` are."""
    users = [graph.users[end][0] for end in ends if len(graph.users[end]) == 1]
    calls = [user for user in users if isinstance(user, Call) and isinstance(user.attrs, Elementwise | BiasAdd)]
    if len(calls) < len(ends):
        return None
    kinds = {(call.attrs, call.args.index(end)) for call, end in zip(calls, ends, strict=True)}
    return (calls, kinds.pop()[1]) if len(kinds) == 1 else None


def _combined(layers: list[Call], graph: Graph, combiner: Combiner, timing: _Timing) -> dict[Expr, Expr]:
    """What replaces the last combined node of each branch, in terms of the old graph."""
    with located(layers[0].span):
        ends, combined = layers, combiner.combine(layers)
    while found := _followers(ends, graph):
        calls, side = found
        others = [[call.args[index] for call in calls] for index in range(len(calls[0].args)) if index != side]
        if not all(is_static(x) and timing.is_ready(x, layers[0].args[0]) for operands in others for x in operands):
            break
        with located(calls[0].span):
            args = [joined for operands in others if (joined := combiner.join(operands, calls, layers))]
            if len(args) < len(others):
                break
            ends, combined = calls, calls[0].attrs(*args[:side], combined, *args[side:])
    with located(ends[0].span):
        parts = combiner.separate(combined, layers)
    return {end: Call(x.op, x.args, x.attrs, span=end.span) for end, x in zip(ends, parts, strict=True)}


def combine_parallel(body: Expr, combiner: Combiner, min_branches: int) -> Expr:
    graph = Graph(body)
    timing = _Timing(graph, combiner.operator)
    replacements: dict[Expr, Expr] = {}
    for layers in _groups(graph, combiner, timing):
        if len(layers) >= max(min_branches, 2):
            replacements |= _combined(layers, graph, combiner, timing)
    done: dict[Expr, Expr] = {}

    def rebuild(node: Expr) -> ir.Steps[Expr]:
        if node not in done:
            new, children = replacements.get(node, node), []
            for child in new.children:
                children.append((yield rebuild(child)))
            done[node] = new.with_children(children)
        return done[node]

    return ir.drive(rebuild(body)) if replacements else body
