"""Tree ensembles: a block of rows goes through a group of trees while those are in the cache."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Range, Work
from baton.ir import loops, te
from baton.ir.loops import Expr, Var
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.trees import AGGREGATES, KEY_DTYPES, LINK, THRESHOLD, TreeEnsemble

_BLOCK, _SCALAR_BLOCK = 256, 4  # Rows. A microcontroller has no cache, and little room for their keys.
_MOST_BLIND_STEPS = 8  # Before it is asked whether every walk has ended. One that has steps on the spot.
_STEPS_BETWEEN_TESTS = 2


@template(TreeEnsemble)
def tree_ensemble(
    k: KernelBuilder, attrs: TreeEnsemble, sink: Sink, data: te.Tensor, *tables: te.Tensor
) -> Iterator[Work]:
    """A step waits for two loads, so the walks of a group take their steps in turn.

    parallel for block in rows:
        keys[block, :] = keys_of(data[block, :])
        for group in roots:
            for row in block:
                at = group                                  # a register for each tree
                while any(column[at]):
                    at = child[at] + (keys[row, column[at]] > threshold[at])
                for leaf in at:
                    totals[row, :] += values[leaf, :]
    """
    walks = _Walks(k, attrs, data, *tables)

    def compute(rows: Range) -> None:
        keys = k.scratch([rows.most, walks.columns], KEY_DTYPES[data.dtype])
        totals = k.scratch([rows.most, attrs.targets], walks.values.dtype)
        lanes = walks.lanes(attrs.targets)
        for row in k.loop(rows.count):
            walks.write_keys(keys, row, rows.first + row)
            for target in k.vectors(attrs.targets, lanes):
                totals[row, target] = AGGREGATES[attrs.aggregate][1]
        for group in k.loop(walks.roots.shape[0]):
            for row in k.loop(rows.count):
                walks.add_leaves(totals, row, group, walks.to_leaves(keys, row, group))
        for row in k.loop(rows.count):
            for target in k.vectors(attrs.targets, lanes):
                sink((rows.first + row, target), totals[row, target])

    fitting = k.target.core.l2_kib * 256 // (estimate(walks.columns) * dtypes.itemsize(data.dtype))  # A quarter of it.
    yield Work(data.shape[0], _SCALAR_BLOCK if k.target.scalar else min(_BLOCK, max(fitting, 16)), compute)


class _Walks:
    def __init__(self, k: KernelBuilder, attrs: TreeEnsemble, data: te.Tensor, *tables: te.Tensor) -> None:
        self._k, self._attrs, self._data = k, attrs, data
        self._nodes, self.roots, self._offsets, self.values = tables
        self.columns = 1 + data.shape[1] * (2 if attrs.negates else 1)

    def lanes(self, width: Size) -> int:
        return min(self._k.target.lanes(self.values.dtype), 1 << (estimate(width) - 1).bit_length())

    def write_keys(self, keys: Memory, row: Size, source: Size) -> None:
        k, features = self._k, self._data.shape[1]
        sign = loops.const(1 << 8 * dtypes.itemsize(keys.dtype) - 1, keys.dtype)
        keys[row, 0] = 0
        for feature in k.vectors(features, k.target.lanes(keys.dtype)):
            x = k.variable(self._data[source, feature])
            bits = x.bitcast(keys.dtype)
            key = k.variable(loops.select(bits > sign, ~bits, bits | sign))
            keys[row, 1 + feature] = loops.select(x.equal(x), key, 0)
            if self._attrs.negates:
                keys[row, 1 + features + feature] = loops.select(x.equal(x), ~key, 0)

    def to_leaves(self, keys: Memory, row: Size, group: Size) -> list[Var]:
        k, nodes, attrs = self._k, self._nodes, self._attrs
        walks = [k.counter(self.roots[group, tree]) for tree in range(dims.evaluate(self.roots.shape[1], {}))]
        mask = (1 << attrs.column_bits) - 1

        def step(count: int) -> None:
            for _ in k.loop(count):
                for at in walks:
                    link = k.variable(nodes[at, LINK])
                    is_above = keys[row, link & mask].astype(nodes.dtype) > nodes[at, THRESHOLD]
                    k.assign(at, (link >> attrs.column_bits).astype("int64") + is_above.astype("int64"))

        blind = min(attrs.usual_depth, _MOST_BLIND_STEPS)
        if attrs.depth <= blind + 1:  # Asking costs as much as a step.
            step(attrs.depth)
        else:
            step(blind)
            with k.while_((reduce(or_, (nodes[at, LINK] for at in walks)) & mask).not_equal(0)):
                step(_STEPS_BETWEEN_TESTS)
        return walks

    def add_leaves(self, totals: Memory, row: Size, group: Size, walks: list[Var]) -> None:
        k, width = self._k, self.values.shape[1]
        leaves = [k.position(self._nodes[at, THRESHOLD]) for at in walks]
        offset = 0 if width == self._attrs.targets else k.position(self._offsets[group])
        for target in k.vectors(width, self.lanes(width)):
            total: Expr = totals[row, offset + target]
            for leaf in leaves:
                total = loops.apply(self._attrs.aggregate, total, self.values[leaf, target])
            totals[row, offset + target] = total
