"""Finding a module's layers and the boundaries of its subgraphs, and naming their tensors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from baton import ir
from baton.compiler.passes.bindings import is_annotation, let_values
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, Steps, TensorType, TupleType, Type, Var
from baton.ir.scopes import Scopes


class Site(NamedTuple):
    """Where a tensor first appears: it is `node`, in the global `function`, or the field of it that `path` leads to."""

    function: GlobalVar
    node: Expr
    path: tuple[int, ...] = ()

    @property
    def type(self) -> TensorType:
        type_: Any = self.node.checked_type
        for index in self.path:
            type_ = type_.fields[index]
        assert isinstance(type_, TensorType)
        return type_


Tree = Any  # The sites of a value: a Site for a tensor, and a list of trees for anything else.
Sides = tuple[list[Site], list[Site]]  # Inputs and outputs.


class Survey:
    """Follows each tensor of a typed module back to its site: through tuples, lets, and functions that run just once.

    So what leaves one subgraph and enters the next is one tensor, and has the name that it had before partitioning.
    """

    def __init__(self, module: IRModule) -> None:
        self.module, self.main = module, module.get_global_var("main")
        self._nodes = {name: ir.post_order(function) for name, function in module.functions.items()}
        self._uses = ir.use_counts(node for nodes in self._nodes.values() for node in nodes)
        self._trees: dict[GlobalVar, dict[Expr, Tree]] = {}
        self._computed: list[Site] = []  # By operators, from the inputs.
        self._variable: set[Expr] = set()
        self._leaving: set[Site] = set()  # Those that are used outside the layer that computes them.
        ir.drive(self._walk(self.main, None))
        inputs = self._sides(self.main)[0]
        self._leaving.update(self._sides(self.main)[1])
        self.layers = [*inputs, *(site for site in self._computed if site in self._leaving)]

        self.boundaries: dict[GlobalVar, Sides] = {}
        for name in dict.fromkeys([*self._trees, *module.functions]):
            if "Compiler" in module[name].attrs:
                ir.drive(self._walk(name, None))
                self.boundaries[name] = self._sides(name)

        self.names: dict[Site, str] = {}
        self._taken: Counter[str] = Counter()
        self._name_layers()
        for name, sides in self.boundaries.items():
            for side, sites in zip(("inputs", "outputs"), sides, strict=True):
                for position, site in enumerate(sites):
                    self._name(site, f"{name.name_hint}.{side}.{position}")

    @property
    def boundary_sites(self) -> list[Site]:
        return list(dict.fromkeys(site for sides in self.boundaries.values() for side in sides for site in side))

    def site_of(self, node: Expr) -> Site | None:
        """None unless `node` is a tensor of the program."""
        tree = next((trees[node] for trees in self._trees.values() if node in trees), None)
        return tree if isinstance(tree, Site) else None

    def _sides(self, name: GlobalVar) -> Sides:
        function, trees = self.module[name], self._trees[name]
        return list(_leaves([trees[param] for param in function.params])), list(_leaves(trees[function.body]))

    def _walk(self, name: GlobalVar, arguments: list[Tree] | None) -> Steps[None]:
        if name in self._trees:
            return
        function, nodes = self.module[name], self._nodes[name]
        trees = self._trees[name] = dict(zip(function.params, arguments or (), strict=False))
        scopes = Scopes(function.body) if name is self.main and not self._uses[name] else None
        aliases: dict[Expr, list[Expr]] = defaultdict(list)
        for variable, value in (values := let_values(nodes)).items():
            aliases[value].append(variable)

        for node in nodes:
            if isinstance(node, Var | GlobalVar) or not self._variable.isdisjoint(node.children):
                self._variable.add(node)
            if node in values:  # It is met before its value, unless that is a variable or is shared.
                trees[node] = trees.get(values[node], [])
            elif isinstance(node, Call) and isinstance(node.op, GlobalVar):
                once = scopes and scopes.home[node] is scopes.top and self._has_one_call(node.op)
                yield self._walk(node.op, [trees[arg] for arg in node.args] if once else None)
                trees[node] = self._trees[node.op][self.module[node.op].body] if once else self._tree(name, node)
            elif node not in trees:
                trees[node] = self._tree(name, node)
            trees.update(dict.fromkeys(aliases.get(node, ()), trees[node]))
        if arguments is None:
            self._leaving.update(_leaves(trees[function.body]))
        for node in nodes:
            if isinstance(node, GlobalVar):
                yield self._walk(node, None)

    def _has_one_call(self, callee: GlobalVar | Function) -> bool:
        """A generic function does not count: it has no tensor where its caller has one."""
        function = self.module[callee] if isinstance(callee, GlobalVar) else callee
        return self._uses[callee] == 1 and not function.type_params

    def _tree(self, name: GlobalVar, node: Expr) -> Tree:
        trees = self._trees[name]
        match node:
            case ir.Tuple():
                return [trees[field] for field in node.fields]
            case ir.TupleGetItem():
                return trees[node.tuple_value][node.index]
            case ir.Let():
                return trees[node.body]
            case Call(op=ir.Op() as op) if is_annotation(op):
                return trees[node.args[0]]
            case Function() if node is self.module[name]:
                return []
        span = node.span if ir.is_operator_call(node) else None
        for child in node.children:
            self._leaving.update(site for site in _leaves(trees[child]) if not span or site.node.span is not span)
        if isinstance(node, Call) and isinstance(node.op, Function) and self._has_one_call(node.op):
            return trees[node.op.body]
        tree = _sites(name, node, node.known_type)
        if ir.is_operator_call(node) and node in self._variable:
            self._computed += _leaves(tree)
        return tree

    def _name_layers(self) -> None:
        """The operators that a node of a model file became share one span object."""
        outputs = Counter(id(site.node.span) for site in self.layers)
        seen: Counter[object] = Counter()
        for site in self.layers:
            node, span, fields = site.node, site.node.span, "".join(f".{index}" for index in site.path)
            if isinstance(node, Var):
                name = node.name_hint + fields
            elif span and not span.line and str(span):
                name = f"{span}:{seen[id(span)]}" if outputs[id(span)] > 1 else str(span)
                seen[id(span)] += 1
            else:
                assert isinstance(node, Call)
                operator = node.attrs.op.name
                name = f"{operator}:{span.line}:{span.column}" if span and span.line else f"{operator}_{seen[operator]}"
                seen[operator] += 1
            self._name(site, name)

    def _name(self, site: Site, wanted: str) -> None:
        if site not in self.names:
            name = wanted
            while self._taken[name]:
                self._taken[wanted] += 1
                name = f"{wanted}#{self._taken[wanted]}"
            self._taken[name], self.names[site] = 1, name


def _sites(function: GlobalVar, node: Expr, type_: Type | None, path: tuple[int, ...] = ()) -> Tree:
    if isinstance(type_, TupleType):
        return [_sites(function, node, field, (*path, index)) for index, field in enumerate(type_.fields)]
    return Site(function, node, path) if isinstance(type_, TensorType) else []


def _leaves(tree: Tree) -> Iterator[Site]:
    yield from [tree] if isinstance(tree, Site) else (leaf for field in tree for leaf in _leaves(field))
