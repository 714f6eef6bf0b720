"""Computing the columns of a wide concatenation side by side, as exporters of tabular models write them one by one.

    concatenate(x[:, 0:1] * a, x[:, 1:2] * b, ...) -> x * concatenate(a, b, ...)

The elementwise calls that serve only the concatenation are sorted into batches, one for each operator at each depth.
A batch is one call, on its members' operands gathered along the last axis. Every value is computed as it was before.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from baton import ir
from baton.base import dims
from baton.base.errors import OpenSizeError
from baton.compiler.passes.fold_constants import fold_call
from baton.compiler.passes.lift_attributes import plain_cut
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.unify_sizes import unify_sizes
from baton.ir import Call, Constant, Expr, Rules, Tuple, located, rewrite, rule
from baton.ops.base import axis_of, fields_of
from baton.ops.columns import Join, SliceAt, slice_at
from baton.ops.elementwise import Elementwise
from baton.ops.indexing import Take
from baton.ops.shape import Reshape, reshape
from baton.ops.slicing import Concatenate, StridedSlice

_FEW_PARTS = 16  # A concatenation of no more than these fuses with its neighbours at little cost.
_NARROW = 16  # The average width up to which parts count as columns.
_MOST_PARTS = 64  # Of one kernel, whose compile time grows faster than they do.
_MOST_SYMBOLIC_SIZES = 32


class _Column(NamedTuple):
    table: Expr
    position: int  # On the last axis.


def _has_width(node: Expr) -> bool:
    return dims.is_fixed(node.tensor_type.shape[-1:])


def _width(table: Expr) -> int:
    return dims.evaluate(dims.product(table.tensor_type.shape[-1:]), {})


def _columns(table: Expr) -> list[_Column]:
    return [_Column(table, position) for position in range(_width(table))]


def _joins_columns(node: Expr) -> bool:
    if not isinstance(node, Call) or not is_call(node, Concatenate) or not isinstance(node.args[0], Tuple):
        return False
    parts, (*rows, width) = node.args[0].fields, node.tensor_type.shape
    return (
        axis_of(node.attrs.axis, len(rows) + 1) == len(rows)
        and len(parts) > _FEW_PARTS
        and all(_has_width(part) and _width(part) and part.tensor_type.shape[:-1] == tuple(rows) for part in parts)
        and dims.nonnegative(_NARROW * len(parts) - width)
    )


def _picked(node: Expr, squeezed: bool) -> tuple[Expr, list[int]] | None:
    """The table from which `node` takes columns that are known ahead, and their positions."""
    match node:
        case Call(attrs=SliceAt(axis=axis, length=length), args=[table, Constant(start)]):
            positions = list(range(int(start), int(start) + length))
        case Call(attrs=StridedSlice(), args=[table]) if cut := plain_cut(node):
            axis, positions = cut[0], list(range(cut[1], cut[1] + cut[2]))
        case Call(attrs=Take(axis=int(axis), batch_dims=0), args=[table, Constant(indices)]) if indices.ndim < 2:
            positions = indices.ravel().tolist()
        case _:
            return None
    *rows, width = table.tensor_type.shape
    fits = isinstance(width, int) and all(0 <= position < width for position in positions)
    is_last = axis_of(axis, len(rows) + 1) == len(rows) == node.tensor_type.rank - (0 if squeezed else 1)
    return (table, positions) if fits and is_last else None


class _Merger:
    """Members have the shape `(*rows, width)`. A squeezed one has the shape `rows`, and stands for one column."""

    def __init__(self, root: Call, done: Mapping[Expr, Expr]) -> None:
        self._root, self._done, self._rows = root, done, root.tensor_type.shape[:-1]
        self._merged: dict[Expr, list[_Column]] = {}
        self._leaves: dict[tuple[Expr, bool], list[_Column]] = {}
        self._tables: dict[Expr, int] = {}  # In one order for all batches, so that they can share a concatenation.

    def _is_squeezed(self, node: Expr) -> bool:
        return node.tensor_type.rank == len(self._rows)

    def _count(self, node: Expr) -> int:
        """How many whole columns `node` is; 0 if it has another shape."""
        shape = node.tensor_type.shape
        return 1 if shape == self._rows else _width(node) if shape[:-1] == self._rows and _has_width(node) else 0

    def _members(self, uses: Mapping[Expr, int]) -> list[Call]:
        """The calls that nothing but the root and other members use."""
        members: list[Call] = []
        seen: Counter[Expr] = Counter()
        waiting = list(self._root.args[0].children) if uses[self._root.args[0]] == 1 else []
        while waiting:
            seen[node := waiting.pop()] += 1
            if seen[node] < uses[node] or not isinstance(node, Call) or not self._count(node):
                continue
            if is_call(node, Elementwise) and (self._is_squeezed(node) or all(map(_has_width, node.args))):
                members.append(node)
                waiting += [x for x in node.args if x.tensor_type.rank == node.tensor_type.rank]
            elif is_call(node, Reshape) and self._count(node.args[0]) == self._count(node):
                members.append(node)
                waiting += node.args
        return members

    def _read(self, node: Expr, squeezed: bool) -> list[_Column]:
        if node in self._merged:
            return self._merged[node]
        if (node, squeezed) not in self._leaves:
            self._leaves[node, squeezed] = self._leaf(self._done[node], squeezed)
        return self._leaves[node, squeezed]

    def _leaf(self, node: Expr, squeezed: bool) -> list[_Column]:
        picked = _picked(node, squeezed)
        if picked and _width(picked[0]) <= _NARROW * _width(self._root):  # A table may be copied whole.
            return [_Column(picked[0], position) for position in picked[1]]
        shape = node.tensor_type.shape
        return _columns(reshape(node, (*shape, 1)) if squeezed or not shape else node)

    def _gathered(self, columns: Sequence[_Column]) -> Expr:
        order = {table: self._tables.setdefault(table, len(self._tables)) for table, _ in columns}
        tables = sorted(order, key=order.__getitem__)
        starts = dict(zip(tables, accumulate(map(_width, tables), initial=0), strict=False))
        positions = [starts[table] + position for table, position in columns]
        axis, first = tables[0].tensor_type.rank - 1, positions[0]
        whole = Join(axis)(Tuple(tables)) if len(tables) > 1 else tables[0]
        if positions != list(range(first, first + len(positions))):
            return Take(axis)(whole, Constant(np.array(positions, np.int32)))
        return whole if len(positions) == _width(whole) else slice_at(whole, axis, first, len(positions))

    def _merge_level(self, calls: Sequence[Call]) -> None:
        batches: defaultdict[Hashable, dict[Call, list[list[_Column]]]] = defaultdict(dict)
        for call in calls:
            operands = [self._read(x, self._is_squeezed(call)) for x in call.args]
            width = max(map(len, operands))
            types = [columns[0].table.tensor_type for columns in operands]
            key = call.attrs, *((type_.shape[:-1], type_.dtype) for type_ in types)
            batches[key][call] = [columns * (width // len(columns)) for columns in operands]
        for batch in batches.values():
            first, sides = next(iter(batch)), zip(*batch.values(), strict=True)
            with located(first.span):
                table = first.attrs(*(self._gathered([x for columns in side for x in columns]) for side in sides))
            results = iter(_columns(table))
            self._merged.update((call, list(islice(results, len(operands[0])))) for call, operands in batch.items())

    def merge(self, uses: Mapping[Expr, int], order: Mapping[Expr, int]) -> Expr:
        depths: dict[Expr, int] = {}
        levels: defaultdict[int, list[Call]] = defaultdict(list)
        for call in sorted(self._members(uses), key=order.__getitem__):
            depths[call] = max(depths.get(x, 0) for x in call.args) + (1 if is_call(call, Elementwise) else 0)
            levels[depths[call]].append(call)
        for depth in sorted(levels):
            self._merge_level([call for call in levels[depth] if is_call(call, Elementwise)])
            for call in levels[depth]:
                if is_call(call, Reshape):
                    self._merged[call] = self._read(call.args[0], self._is_squeezed(call.args[0]))
        return self._gathered([column for part in self._root.args[0].children for column in self._read(part, False)])


@rule(Concatenate)
def wait_for_sizes(call: Call) -> None:
    """concatenate(parts of many symbolic sizes) -> OpenSizeError

    Each part starts at the sum of the sizes before it. Compiling for each shape is quicker than with such sums.
    """
    sizes = {part.tensor_type.shape[call.attrs.axis] for part in fields_of(call.args[0])}
    if sum(isinstance(size, dims.Dim) for size in sizes) > _MOST_SYMBOLIC_SIZES:
        raise OpenSizeError(f"a concatenation has parts of more than {_MOST_SYMBOLIC_SIZES} different symbolic sizes")


@rule(Concatenate, Join)
def nest_wide_concatenation(call: Call) -> Expr | None:
    """concatenate(parts) -> join([join(parts[0:64]), join(parts[64:128]), ...])"""
    parts = call.args[0].children
    if len(parts) <= _MOST_PARTS:
        return None
    join = Join(axis_of(call.attrs.axis, call.tensor_type.rank))
    return join(Tuple(join(Tuple(parts[i : i + _MOST_PARTS])) for i in range(0, len(parts), _MOST_PARTS)))


def merge_columns(body: Expr) -> Expr:
    body = unify_sizes(body)
    nodes = ir.post_order(body, enter_functions=False)
    if any(map(_joins_columns, nodes)):
        uses = ir.use_counts(nodes)
        order = {node: position for position, node in enumerate(nodes)}
        done: dict[Expr, Expr] = {}
        for node in nodes:
            if isinstance(node, Call) and _joins_columns(node):
                with located(node.span):
                    done[node] = _Merger(node, done).merge(uses, order)
            else:
                done[node] = ir.rebuilt(node, done)
        body = done[body]
    return rewrite(body, Rules(fold_call, wait_for_sizes, nest_wide_concatenation))
