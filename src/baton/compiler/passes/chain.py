"""Chaining groups that can share one parallel loop, so that a range of rows goes through all of them in one cache.

    relu(x @ a) as one group, and its result @ b as another  ->  keep(relu(x @ a)) @ b as one

A value in the middle that is needed elsewhere too becomes another result of the chain.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from baton import ir
from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.target import Target
from baton.compiler import kernels
from baton.compiler.kernels.estimates import estimate, typical
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.passes.fuse import is_anchor, read_elsewhere
from baton.ir import Call, Constant, Expr, Function, Fusion, Var, operator
from baton.ops.shape import Reshape
from baton.ops.unary import Copy

BLOCK_ROWS = "BlockRows"  # The attribute of a chain: how many rows of its first template make a task.

_MOST_LINKS = 4
_ENOUGH_TASKS = 8
_CACHED_ROWS, _STREAMED_ROWS = 24, 96  # That pay for reading weights from the L2 cache, and from beyond it.


@operator("baton.keep", Fusion.ELEMWISE)
class Keep(Copy):
    """Ends a link of a chain. Its rows are kept in memory for the links that follow."""


@dataclass(frozen=True)
class _Link:
    call: Call
    rowwise: Rowwise
    rows: Size  # Along the last axis of its heavy operator's result.
    source: Expr | None  # The argument that the heavy operator reads as it lies.
    in_place: frozenset[Expr]  # The arguments that are read only where the result is being written.

    @staticmethod
    def of(node: Expr) -> _Link | None:
        if not isinstance(node, Call) or not isinstance(group := node.op, Function) or not node.tensor_type.size:
            return None
        calls = [each for each in ir.post_order(group.body) if isinstance(each, Call)]
        anchor = next(filter(is_anchor, calls), None)
        if not anchor or not (template := kernels.template_for(anchor)) or not (rowwise := template.rowwise(anchor)):
            return None
        elsewhere = read_elsewhere(group.body)
        if anchor in elsewhere:
            return None
        data, given = anchor.args[0], dict[Expr, Expr](zip(group.params, node.args, strict=True))
        while isinstance(data, Call) and isinstance(data.attrs, Reshape):
            [data] = data.args
        alone = sum(each.children.count(data) for each in ir.post_order(group.body)) == 1
        in_place = (x for p, x in given.items() if p not in elsewhere and p.tensor_type.size == node.tensor_type.size)
        rows = dims.product(anchor.tensor_type.shape[:-1])
        return _Link(node, rowwise, rows, given.get(data) if rowwise.is_local and alone else None, frozenset(in_place))


def _block(links: list[_Link], target: Target) -> int | None:
    """Rows of the first link for a task, if the chain has enough of them, and they stay in the L2 cache."""
    rows, unit = typical(links[0].rows), estimate(links[0].rows // links[0].rowwise.rows)
    types = [link.call.tensor_type for link in links[:-1]]
    row_bytes = sum(estimate(type_.size // links[0].rows) * dtypes.itemsize(type_.dtype) for type_ in types)
    weight_bytes = sum(link.rowwise.weight_bytes for link in links)
    fewest = _CACHED_ROWS if weight_bytes <= target.l2_bytes // 2 else _STREAMED_ROWS
    block = max(fewest, min(rows // _ENOUGH_TASKS, target.l1_bytes // row_bytes) // _CACHED_ROWS * _CACHED_ROWS)
    block = -(-block // unit)
    fits = block * unit * row_bytes <= target.l2_bytes * 3 // 4
    return block if fits and block * unit * (_ENOUGH_TASKS - 1) <= rows else None


def chain_groups(body: Expr, target: Target) -> Expr:
    nodes = [] if target.scalar else ir.post_order(body, enter_functions=False)
    order = {node: position for position, node in enumerate(nodes)}
    chains: dict[Expr, list[_Link]] = {}  # By the last member.

    def may_follow(link: _Link, chain: list[_Link]) -> bool:
        members = {each.call for each in chain}
        others = [arg for arg in link.call.args if arg is not link.source and not isinstance(arg, Constant | Var)]
        # What comes before the chain cannot depend on it.
        is_ready = all(x in link.in_place if x in members else order[x] < order[chain[0].call] for x in others)
        return (
            is_ready
            and link.rows == chain[0].rows
            and len(chain) < _MOST_LINKS
            and bool(_block([*chain, link], target))
        )

    for link in filter(None, map(_Link.of, nodes)):
        follows = link.source in chains and may_follow(link, chains[link.source])
        chains[link.call] = [*chains.pop(link.source), link] if link.source and follows else [link]
    return _rebuilt(nodes, [chain for chain in chains.values() if len(chain) > 1], target) or body


def _rebuilt(nodes: list[Expr], chains: list[list[_Link]], target: Target) -> Expr | None:
    users: defaultdict[Expr, set[Expr]] = defaultdict(set)
    for node in nodes:
        for child in node.children:
            users[child].add(node)
    starts: dict[Expr, list[_Link]] = {chain[0].call: chain for chain in chains}
    done: dict[Expr, Expr] = {}
    members = {link.call for chain in chains for link in chain}
    for node in nodes:
        if chain := starts.get(node):
            calls = [link.call for link in chain]
            results = [call for call in calls if call is calls[-1] or not users[call] <= {*calls}]
            function, args = _merged(calls, results)
            whole = Call(function.with_attr(BLOCK_ROWS, _block(chain, target)), [done.get(x, x) for x in args])
            done.update({call: ir.TupleGetItem(whole, i) if results[1:] else whole for i, call in enumerate(results)})
        elif node not in members:
            done[node] = node if isinstance(node, Function) else node.with_children([done[x] for x in node.children])
    return done[nodes[-1]] if chains else None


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
    return Function(params.values(), ir.Tuple(values) if values[1:] else values[0], attrs={"Primitive": 1}), list(
        params
    )
