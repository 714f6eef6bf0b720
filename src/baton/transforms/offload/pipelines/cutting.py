"""Cutting a program into stages, each a module of its own, between which only tensors pass."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from baton import ir
from baton.base import dims
from baton.base.dims import Symbol
from baton.base.errors import UnsupportedError
from baton.compiler.passes.bindings import evaluation_order, fresh, let_values
from baton.compiler.passes.call_graph import reached_from
from baton.ir import (
    Call,
    Expr,
    Function,
    IRModule,
    Let,
    TensorType,
    Tuple,
    TupleGetItem,
    TupleType,
    Var,
    is_operator_call,
)
from baton.ir.scales import INTEGER_ONLY, SCALES
from baton.ir.scopes import Scopes, has_scopes
from baton.ir.signature import OUTPUT_NAMES
from baton.ir.types import is_data


@dataclass(frozen=True)
class Piece:
    """One stage. A parameter that is not in `feeds` is the whole program's input of that name."""

    module: IRModule
    feeds: dict[str, tuple[int, int]]  # An earlier stage, and the position among its outputs.


class Flow:
    """The typed module's `main` as a sequence of steps: the calls, ifs and matches outside any branch or closure.

    Lets are dissolved. Constants, tuples and functions are no steps: each stage that uses one gets its own.
    """

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.main: Function = module["main"]
        self.steps: list[Expr] = []  # In order of evaluation.
        self._fields: dict[tuple[Expr, int], Expr] = {}
        functions = reached_from(module, self.main)
        if any(name.name_hint == "main" for name in functions):
            raise UnsupportedError("a program whose main calls itself cannot be cut into stages")
        if any(isinstance(node, ir.RefCreate) for node in ir.post_order(Tuple([self.main, *functions.values()]))):
            raise UnsupportedError("a program with references cannot be cut into stages, which share no state")
        self.result = self._dissolve(self.main.body)

    def field(self, whole: Expr, index: int) -> Expr:
        """One node for each field, so that it crosses a cut once."""
        if isinstance(whole, Tuple):
            return whole.fields[index]
        return self._fields.setdefault((whole, index), TupleGetItem(whole, index, whole.span))

    def placed(self, also: Container[Expr] = ()) -> list[Expr]:
        """The steps that belong to one stage: those that the result needs, and that depend on an input or on `also`.

        What is computed from constants alone is a constant too, and the compiler folds it wherever it is used.
        """
        varying: set[Expr] = set(self.main.params)
        for node in ir.post_order(self.result):
            if node in also or not varying.isdisjoint(node.children):
                varying.add(node)
        return [step for step in self.steps if step in varying]

    def _dissolve(self, body: Expr) -> Expr:
        nodes = evaluation_order(body)
        scopes = Scopes(body) if has_scopes(nodes) else None
        values = let_values(nodes)
        if scopes:
            lets = (node for node in nodes if isinstance(node, Let) and scopes.home[node] is scopes.top)
            values = {let.var: let.value for let in lets if let.var in values}
        recursive: dict[Expr, Var] = {}
        done: dict[Expr, Expr] = {}
        for node in nodes:
            if isinstance(node, Var) and node in values:
                if values[node] not in done:
                    recursive[values[node]] = node
                elif (value := done[values[node]]).checked_type == node.checked_type:
                    done[node] = value
                else:  # Its annotation settles a size.
                    done[node] = Let(variable := fresh(node), value, variable)
                    done[node].remember_type(node.checked_type)
                    self.steps += [done[node]] if is_data(node.checked_type) else []
            elif isinstance(node, Let) and node.var in values:
                done[node] = done[node.body]
            elif scopes and scopes.home[node] is not scopes.top:
                done[node] = ir.rebuilt(node, done)
            elif isinstance(node, TupleGetItem):
                done[node] = self.field(done[node.tuple_value], node.index)
            else:
                done[node] = ir.rebuilt(node, done)
                self.steps += [done[node]] if isinstance(node, Call | ir.If | ir.Match | Let) else []
            if node in recursive:
                done[recursive[node]] = Let(recursive[node], done[node], recursive[node])
        return done[body]


def cut(flow: Flow, stage_of: Mapping[Expr, int], stages: int) -> list[Piece]:
    """`stage_of` holds the placed steps, none in an earlier stage than one that it uses.

    As in Relay, each use of an earlier stage's tensor is an input of its own, `data_n_<k>`, and a stage's outputs are
    in order of first use. The last stage gives the program's result.
    """
    cutter = _Cutter(flow, stage_of, stages)
    for stage in range(stages):
        cutter.fill(stage)
    return [cutter.piece(stage) for stage in range(stages)]


class _Cutter:
    def __init__(self, flow: Flow, stage_of: Mapping[Expr, int], stages: int) -> None:
        self._flow, self._last = flow, stages - 1
        self._owner = dict(stage_of)
        for node in ir.post_order(flow.result):
            if isinstance(node, TupleGetItem) and node.tuple_value in self._owner:
                self._owner[node] = self._owner[node.tuple_value]
        self._members: list[list[Expr]] = [[] for _ in range(stages)]
        for step in filter(stage_of.__contains__, flow.steps):
            self._members[stage_of[step]].append(step)
        self._copies: list[dict[Expr, Expr]] = [{} for _ in range(stages)]
        self._feeds: list[dict[Var, tuple[int, int]]] = [{} for _ in range(stages)]
        self._outputs: list[dict[Expr, int]] = [{} for _ in range(stages)]
        self._size_bearers: list[list[Expr]] = [[] for _ in range(stages)]
        self._measured_by: dict[Symbol, Expr] = {}
        for tensor in (*flow.main.params, *self._owner):
            for symbol in _plain_sizes(tensor):
                self._measured_by.setdefault(symbol, tensor)
        taken = {param.name_hint for param in flow.main.params}
        self._names = (name for k in count() if (name := f"data_n_{k}") not in taken)

    def fill(self, stage: int) -> None:
        """Copy the stage's steps, which tells the earlier stages what they must give."""
        roots = [self._copy(step, stage) for step in self._members[stage]]
        if stage == self._last:
            self._result = self._copy(self._flow.result, stage)
            roots.append(self._result)
        # A size such as `batch * seq` does not tell `seq`, so the stage also takes a tensor that does.
        nodes = ir.post_order(Tuple(roots))
        known = {symbol for param in ir.free_vars(Tuple(roots)) for symbol in _plain_sizes(param)}
        needed = {symbol for node in nodes for symbol in _symbols(node)}
        for symbol, tensor in self._measured_by.items():
            if symbol in needed and symbol not in known and self._owner.get(tensor, -1) < stage:
                self._size_bearers[stage].append(self._copy(tensor, stage))
                known.update(_plain_sizes(tensor))

    def piece(self, stage: int) -> Piece:
        main, module = self._flow.main, self._flow.module
        if stage == self._last:
            body, attrs = self._result, dict(main.attrs)
        else:
            outputs = [self._copy(tensor, stage) for tensor in self._outputs[stage]]
            body = outputs[0] if len(outputs) == 1 else Tuple(outputs)
            attrs = {
                key: value for key, value in main.attrs.items() if key not in (OUTPUT_NAMES, INTEGER_ONLY, *SCALES)
            }
        function = Function(ir.free_vars(Tuple([body, *self._size_bearers[stage]])), body, attrs=attrs)
        part = IRModule(reached_from(module, function), module.type_definitions, module.attrs)
        part["main"] = function
        return Piece(part, {param.name_hint: source for param, source in self._feeds[stage].items()})

    def _copy(self, root: Expr, stage: int) -> Expr:
        return ir.drive(self._copying(root, stage))

    def _copying(self, node: Expr, stage: int) -> ir.Steps[Expr]:
        if (owner := self._owner.get(node, stage)) < stage:
            return self._receive(node, owner, stage)
        copies = self._copies[stage]
        if node not in copies:
            children = []
            for child in node.children:
                children.append((yield self._copying(child, stage)))
            copies[node] = node.with_children(children)
        return copies[node]

    def _receive(self, value: Expr, owner: int, stage: int) -> Expr:
        if not is_data(type_ := value.checked_type):
            raise UnsupportedError(
                f"stage {stage} needs a {type_} from stage {owner}, and only tensors can cross a cut"
            )
        if isinstance(type_, TupleType):
            return Tuple([self._receive(self._flow.field(value, i), owner, stage) for i in range(len(type_.fields))])
        param = Var(next(self._names), type_, value.span)
        self._feeds[stage][param] = owner, self._outputs[owner].setdefault(value, len(self._outputs[owner]))
        return param


def _plain_sizes(node: Expr) -> list[Symbol]:
    shape = node.known_type.shape if isinstance(node.known_type, TensorType) else ()
    return [size for size in shape if isinstance(size, Symbol)]


def _symbols(node: Expr) -> Iterator[Symbol]:
    if isinstance(node.known_type, TensorType):
        yield from (symbol for size in node.known_type.shape for symbol in dims.symbols(size))
    if is_operator_call(node):
        yield from node.attrs.symbols()
