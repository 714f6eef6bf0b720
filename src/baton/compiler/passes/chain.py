"""Chaining groups that can share one parallel loop, so that a range of rows goes through all of them in one cache.

    relu(x @ a) as one group, and its result @ b as another  ->  keep(relu(x @ a)) @ b as one

A value in the middle that is needed elsewhere too becomes another result of the chain. The links before a window
compute its halo as well, so that neighbouring tasks repeat a few lines.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from baton import ir
from baton.base import dims
from baton.base.dims import Size
from baton.base.target import Target
from baton.compiler import kernels
from baton.compiler.kernels.estimates import estimate, typical
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.kernels.work import Halo, Range
from baton.compiler.passes.fuse import is_anchor, read_elsewhere
from baton.ir import Call, Constant, Expr, Function, Fusion, Var, operator
from baton.ir.te.kernel import KernelBuilder
from baton.ops.base import flops_of
from baton.ops.shape import Reshape
from baton.ops.unary import Copy

BLOCK_ROWS = "BlockRows"  # The attribute of a chain: how many rows of its last stage make a task.

_MOST_LINKS = 4
_ENOUGH_TASKS = 8
_CACHED_ROWS, _STREAMED_ROWS = 24, 96  # That pay for reading weights from the L2 cache, and from beyond it.
_BARRIER_CYCLES = 4000
_CACHED_COST = 1 / 8  # Of a result that stays in the L2 caches, against one that does not.
_CYCLES_PER_FLOP = 0.75  # In multiply-adds. A layer before a window is seldom deep enough to reach the peak.


@operator("baton.keep", Fusion.ELEMWISE)
class Keep(Copy):
    """Ends a link of a chain. Its rows are kept in memory for the links that follow."""


def rowwise_of(anchor: Call) -> Rowwise | None:
    template = kernels.template_for(anchor)
    return template.rowwise(anchor) if template else None


@dataclass(frozen=True)
class Stage:
    """What a link computes for a block of the chain's rows."""

    rows: Size  # In all. They are lines, if a window comes before or after it.
    halos: tuple[Halo, ...]  # Of the windows after it, the last first.

    def most(self, block: Size) -> Size:
        return reduce(lambda count, halo: halo.most(count), self.halos, block)

    def range(self, k: KernelBuilder, block: Range) -> Range:
        return reduce(lambda rows, halo: halo.around(k, rows), self.halos, block)


def stages_of(links: Sequence[Rowwise]) -> list[Stage]:
    stages = []
    for number in range(len(links)):
        halos = [link.halo for link in links[number + 1 :] if link.halo]
        head = next((link for link in reversed(links[1 : number + 1]) if link.halo), links[0])
        stages.append(Stage(halos[0].lines if halos else head.rows, tuple(reversed(halos))))
    return stages


@dataclass(frozen=True)
class _Link:
    call: Call
    rowwise: Rowwise
    rows: Size  # Along the last axis of its heavy operator's result.
    inputs: Size  # The same for its first input.
    flops: int
    source: Expr | None  # The argument that the heavy operator reads as it lies.
    in_place: frozenset[Expr]  # The arguments that are read only where the result is being written.

    @staticmethod
    def of(node: Expr) -> _Link | None:
        if not isinstance(node, Call) or not isinstance(group := node.op, Function) or not node.tensor_type.size:
            return None
        calls = [each for each in ir.post_order(group.body) if isinstance(each, Call)]
        anchor, elsewhere = next(filter(is_anchor, calls), None), read_elsewhere(group.body)
        if not anchor or not (rowwise := rowwise_of(anchor)) or anchor in elsewhere:
            return None
        data, given = anchor.args[0], dict[Expr, Expr](zip(group.params, node.args, strict=True))
        rows, inputs = (dims.product(each.tensor_type.shape[:-1]) for each in (anchor, data))
        while isinstance(data, Call) and isinstance(data.attrs, Reshape):
            [data] = data.args
        alone = sum(each.children.count(data) for each in ir.post_order(group.body)) == 1
        source = given.get(data) if (rowwise.is_local or rowwise.halo) and alone else None
        in_place = (x for p, x in given.items() if p not in elsewhere and p.tensor_type.size == node.tensor_type.size)
        flops = sum(estimate(flops_of(x)) for x in calls)
        return _Link(node, rowwise, rows, inputs, flops, source, frozenset(in_place))


class _Planner:
    def __init__(self, nodes: list[Expr], target: Target) -> None:
        self._target, self._order = target, {node: position for position, node in enumerate(nodes)}
        self._users = ir.users_of(nodes)

    def results(self, chain: list[_Link]) -> list[Call]:
        calls = [link.call for link in chain]
        return [call for call in calls if call is calls[-1] or not {*self._users[call]} <= {*calls}]

    def _can_share_a_loop(self, chain: list[_Link], stages: list[Stage]) -> bool:
        """Tasks overlap before a window, so nothing from there may be a result, or be read in another stage."""
        members = {link.call: stage for link, stage in zip(chain, stages, strict=True)}
        for (before, link), stage in zip(pairwise(chain), stages[1:], strict=True):
            others = [x for x in link.call.args if x is not link.source and not isinstance(x, Constant | Var)]
            inside, outside = [x for x in others if x in members], [x for x in others if x not in members]
            # What comes before the chain cannot depend on it.
            if link.inputs != before.rows or any(self._order[x] > self._order[chain[0].call] for x in outside):
                return False
            if not all(x in link.in_place and members[x] == stage for x in inside):
                return False
        is_aligned = all(link.rowwise.rows in (members[link.call].rows, link.rows) for link in chain)
        return is_aligned and not any(members[call].halos for call in self.results(chain))

    def block(self, chain: list[_Link]) -> int | None:
        """Rows of the last stage for a task, if the chain has enough of them, and they stay in the L2 cache."""
        target, stages = self._target, stages_of([link.rowwise for link in chain])
        if not self._can_share_a_loop(chain, stages):
            return None
        rows, unit = typical(chain[-1].rows), estimate(chain[-1].rows // stages[-1].rows)

        def kept_bytes(block: int) -> int:
            pairs = zip(chain[:-1], stages, strict=False)
            return sum(estimate(link.call.tensor_type.bytes // stage.rows * stage.most(block)) for link, stage in pairs)

        weight_bytes = sum(link.rowwise.weight_bytes for link in chain)
        fewest = _CACHED_ROWS if weight_bytes <= target.l2_bytes // 2 else _STREAMED_ROWS
        share = min(rows // _ENOUGH_TASKS, target.l1_bytes * unit // kept_bytes(1))
        block = -(-max(fewest, share // _CACHED_ROWS * _CACHED_ROWS) // unit)
        while stages[0].halos and (block + 1) * unit * _ENOUGH_TASKS <= rows:  # The larger, the less is done twice.
            if kept_bytes(block + 1) > target.l2_bytes // 2:
                break
            block += 1
        fits = kept_bytes(block) <= target.l2_bytes * 3 // 4
        return block if fits and block * unit * (_ENOUGH_TASKS - 1) <= rows else None

    def cycles(self, chain: list[_Link]) -> float:
        """What a chain costs besides its links' own work: a barrier, its results in memory, and its halos."""
        target, stages = self._target, stages_of([link.rowwise for link in chain])
        if (block := self.block(chain) if chain[1:] else 1) is None:
            return math.inf
        sizes = [estimate(call.tensor_type.bytes) for call in self.results(chain)]
        storing = sum(size * (1 if size > target.l2_bytes else _CACHED_COST) for size in sizes) / target.core.bandwidth
        halos = ((link, stage) for link, stage in zip(chain, stages, strict=True) if stage.halos)
        shares = (
            (link, estimate(stage.most(block)) / estimate(stage.most(2 * block) - stage.most(block)))
            for link, stage in halos
        )
        repeated = sum(link.flops * (share - 1) for link, share in shares)
        return _BARRIER_CYCLES + storing + repeated * target.fma_cycles / target.lanes("float32") * _CYCLES_PER_FLOP

    def cut(self, path: list[_Link]) -> list[list[_Link]]:
        """The cheapest way to cut a path into chains."""
        best: list[tuple[float, int]] = [(0, 0)]  # For the links before each place: their cost, and the last cut.
        for stop in range(1, len(path) + 1):
            starts = range(max(stop - _MOST_LINKS, 0), stop)
            best.append(min((best[start][0] + self.cycles(path[start:stop]), start) for start in starts))
        chains, stop = [], len(path)
        while stop:
            chains.append(path[best[stop][1] : stop])
            stop = best[stop][1]
        return chains


def chain_groups(body: Expr, target: Target) -> Expr:
    nodes = [] if target.scalar else ir.post_order(body, enter_functions=False)
    planner = _Planner(nodes, target)
    paths: dict[Expr | None, list[_Link]] = {}  # By the last member.
    for link in filter(None, map(_Link.of, nodes)):
        follows = link.source in paths and planner.block([paths[link.source][-1], link])
        paths[link.call] = path = paths.pop(link.source) if follows else []
        path.append(link)
    chains = [chain for path in paths.values() for chain in planner.cut(path) if chain[1:]]
    return _rebuilt(nodes, chains, planner) if chains else body


def _rebuilt(nodes: list[Expr], chains: list[list[_Link]], planner: _Planner) -> Expr:
    starts: dict[Expr, list[_Link]] = {chain[0].call: chain for chain in chains}
    done: dict[Expr, Expr] = {}
    members = {link.call for chain in chains for link in chain}
    for node in nodes:
        if chain := starts.get(node):
            results = planner.results(chain)
            function, args = _merged([link.call for link in chain], results)
            whole = Call(function.with_attr(BLOCK_ROWS, planner.block(chain)), [done.get(x, x) for x in args])
            done.update({call: ir.TupleGetItem(whole, i) if results[1:] else whole for i, call in enumerate(results)})
        elif node not in members:
            done[node] = ir.rebuilt(node, done)
    return done[nodes[-1]]


def _merged(calls: list[Call], results: list[Call]) -> tuple[Function, list[Expr]]:
    inner: dict[Expr, Expr] = {}
    params: dict[Expr, Var] = {}
    for call in calls:
        assert isinstance(call.op, Function)
        for arg in call.args:
            if arg not in inner:
                inner[arg] = params[arg] = Var(f"p{len(params)}", arg.checked_type)
        value = ir.substitute(call.op.body, dict(zip(call.op.params, map(inner.__getitem__, call.args), strict=True)))
        inner[call] = value if call is calls[-1] else Keep()(value)
    values = [inner[call] for call in results]
    body = ir.Tuple(values) if values[1:] else values[0]
    return Function(params.values(), body, attrs={"Primitive": 1}), list(params)
