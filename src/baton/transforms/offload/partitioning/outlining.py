"""Moving each region into a function of its own."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import count

from baton.ir import Call, Constant, Expr, Function, GlobalVar, IRModule, Tuple, TupleGetItem, Var, rebuilt
from baton.transforms.offload.partitioning import sizes
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.regions import Region, Regions, contracted

Publish = Callable[[Region, Function], GlobalVar]


def identifier(text: str) -> str:
    """`text` as a name that C and Relay text both accept."""
    return re.sub(r"[^A-Za-z0-9]|^(?=[0-9])", "_", text)


def add_subgraph(module: IRModule, function: Function, compiler: str, stem: str, number: int = 0) -> GlobalVar:
    """Add `function` for `compiler` to compile, under the first name from `stem_number` on that is free."""
    name = GlobalVar(next(name for n in count(number) if (name := identifier(f"{stem}_{n}")) not in module))
    module[name] = function.with_attrs(
        {"Compiler": compiler, "Primitive": 1, "Inline": 1, "global_symbol": name.name_hint}
    )
    return name


class Outliner:
    """`regions` are those of `graph`, which is the typed body of a function with `params`, and have no cycle."""

    def __init__(self, graph: Dataflow, regions: Regions, params: tuple[Var, ...], *, bind_constants: bool) -> None:
        self._graph, self._regions, self._told = graph, regions, sizes.told_by(params)
        self._members: defaultdict[Region, list[Expr]] = defaultdict(list)
        self._bound: set[Expr] = set()  # What moves into every function that uses it.
        self._plumbing: set[Expr] = set()  # Members that only pack or unpack, as the host can do for itself.
        for node in graph.nodes:
            is_literal = isinstance(node, Tuple) and all(field in self._bound for field in node.fields)
            if bind_constants and (isinstance(node, Constant) or is_literal):
                self._bound.add(node)
            if node in regions:
                self._members[regions[node]].append(node)
                if isinstance(node, Tuple) or (isinstance(node, TupleGetItem) and not self._is_computed_with(node)):
                    self._plumbing.add(node)
        self._find_boundaries()

    def _is_computed_with(self, item: TupleGetItem) -> bool:
        return self._regions.get(item.tuple_value) is self._regions[item] and item.tuple_value not in self._plumbing

    def _find_boundaries(self) -> None:
        graph, region_of = self._graph, self._regions.get
        self._outside = {graph.root}  # The values that the host needs.
        self._inside: set[Expr] = set()  # The members that their region's function computes.
        for node in reversed(graph.nodes):
            if (region := region_of(node)) and node in self._outside and node not in self._plumbing:
                self._inside.add(node)
            for operand in graph.operands(node):
                if node in self._inside and region_of(operand) is region:
                    self._inside.add(operand)
                if not region or region_of(operand) is not region or (node in self._outside and node in self._plumbing):
                    self._outside.add(operand)

        self._inputs: defaultdict[Region, dict[Expr, None]] = defaultdict(dict)
        self._outputs: defaultdict[Region, dict[Expr, None]] = defaultdict(dict)
        for user, operand in graph.edges:
            crosses = region_of(user) is not region_of(operand)
            if crosses and user in self._inside and operand not in self._bound:
                self._inputs[self._regions[user]][operand] = None
            if crosses or (user in self._plumbing and user in self._outside):
                self._export(operand)
        self._export(graph.root)

    def _export(self, node: Expr) -> None:
        if node in self._regions and node not in self._plumbing:
            self._outputs[self._regions[node]][node] = None

    def outline(self, publish: Publish) -> dict[Expr, Expr]:
        """What the host has in place of each node that it still needs. `publish` names each new function."""
        order = contracted(self._graph, self._regions)
        assert order is not None
        done: dict[Expr, Expr] = {}
        for unit in order:
            if not isinstance(unit, Region):
                done[unit] = rebuilt(unit, done)
                continue
            if unit in self._outputs:
                done.update(self._called(unit, done, publish))
            for node in self._members[unit]:
                if node in self._plumbing and node in self._outside:
                    done[node] = rebuilt(node, done)
        return done

    def _called(self, region: Region, done: dict[Expr, Expr], publish: Publish) -> Iterator[tuple[Expr, Expr]]:
        members = [node for node in self._members[region] if node in self._inside]
        inputs = [*self._inputs[region], *self._size_bearers(region, members)]
        prefix = identifier(f"{region.compiler}_{region.number}")
        params = [Var(f"{prefix}_i{n}", node.checked_type, node.span) for n, node in enumerate(inputs)]
        moved: dict[Expr, Expr] = dict(zip(inputs, params, strict=True))
        for node in members:
            moved[node] = rebuilt(node, moved)

        outputs = {_identity(node): node for node in self._outputs[region]}
        results = [moved[node] for node in outputs.values()]
        body = results[0] if len(results) == 1 else Tuple(results)
        name = publish(region, Function(params, body, body.checked_type))
        call = Call(name, [done.get(node, node) for node in inputs], span=results[-1].span)
        call.remember_type(body.checked_type)
        fields: dict[Hashable, Expr] = {
            key: call if len(results) == 1 else TupleGetItem(call, index, node.span)
            for index, (key, node) in enumerate(outputs.items())
        }
        return ((node, fields[_identity(node)]) for node in self._outputs[region])

    def _size_bearers(self, region: Region, members: list[Expr]) -> list[Expr]:
        """Parameters of the host's function that a subgraph takes only to learn sizes from their shapes."""
        if not self._told:
            return []
        lacking = {symbol for node in members for symbol in sizes.needed_by(node)}
        bearers: list[Expr] = []
        lacking -= sizes.told_by(self._inputs[region]).keys()
        for symbol, param in self._told.items():
            if symbol in lacking:
                bearers.append(param)
                lacking -= sizes.told_by([param]).keys()
        return bearers


def _identity(node: Expr) -> Hashable:
    """Two nodes that pick the same field of one tuple are one value."""
    return (node.tuple_value, node.index) if isinstance(node, TupleGetItem) else node
