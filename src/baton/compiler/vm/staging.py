"""From a typed module to statements, by running it on what is known at compile time.

Lets, tuples and calls of known functions vanish on the way, so the operators around them meet in one region. A shared
node is computed in the innermost block that encloses all its uses, where it is first needed. Branches and
tail-recursive functions become operators themselves where `structuring` allows it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton import ir
from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import TypeCheckError
from baton.compiler.control import Offload
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.passes.widen_halves import widen_program
from baton.compiler.vm import subgraphs
from baton.compiler.vm.recursion import names, tail_calls
from baton.compiler.vm.statements import Block, Body, Statement
from baton.compiler.vm.structuring import Structures
from baton.compiler.vm.tensors import Fields, Tensors, leaves_of
from baton.ir import Call, Constructor, Expr, Function, GlobalVar, IRModule, Steps, TensorType, TupleType, Type, Var
from baton.ir.scopes import Scope, Scopes

# Inlining stops once the staged nodes number this many times the program's, and some more: it can be exponential.
_GROWTH, _SLACK = 16, 10_000


@dataclass(eq=False)
class _Activation:
    """One staging of a function's body."""

    scopes: Scopes
    parent: _Activation | None  # That of the function that it is written in.
    sizes: dict[Symbol, Size]
    blocks: dict[Scope, Block]
    values: dict[Expr, Any] = field(default_factory=dict)
    # In a loop: the calls that start the next iteration, and the registers of the parameters that they change.
    iterations: set[Call] = field(default_factory=set)
    state: dict[int, Any] = field(default_factory=dict)


@dataclass(eq=False)
class _Known:
    """A function whose code is known. It has a `home` unless it is closed."""

    name: str
    function: Function
    home: tuple[_Activation, Block] | None = None
    may_inline: bool = True
    closure: Var | None = None
    itself: Expr | None = None  # What it calls itself, if it does.


def stage(
    module: IRModule, entries: Mapping[str, Function], structured: bool = True, *, standalone: bool = False
) -> dict[str, Body]:
    """The bodies of `entries`, through which all others are reached. A global among them is never inlined.

    Without `structured`, all branches and loops are left to the machine. With `standalone`, subgraphs are not.
    """
    return _Stager(*widen_program(module, entries), structured, standalone).run()


class _Stager:
    def __init__(self, module: IRModule, entries: Mapping[str, Function], structured: bool, standalone: bool) -> None:
        self._module, self._entries, self._structured, self._standalone = module, entries, structured, standalone
        self._tensors = Tensors()
        self._structures = Structures(self._tensors)
        self._no_loops: set[Function] = set()  # Those that are being staged as one, or could not be.
        self._recursive: set[GlobalVar] = set()
        self._scopes: dict[Function, Scopes] = {}
        self._bodies: dict[Function, Body] = {}
        self._waiting: list[tuple[_Known, Body]] = []
        self._finite: dict[GlobalVar, bool] = {}
        self._allowance = _SLACK
        self._subgraphs: dict[tuple[Any, ...], tuple[subgraphs.Planned, dict[Symbol, Size]]] = {}

    def run(self) -> dict[str, Body]:
        bodies = {name: self._closed_body(_Known(name, function)) for name, function in self._entries.items()}
        while self._waiting:
            ir.drive(self._fill(*self._waiting.pop()))
        return bodies

    def _closed_body(self, known: _Known) -> Body:
        if known.function not in self._bodies:
            self._bodies[known.function] = body = Body(known.name, known.function.params)
            self._waiting.append((known, body))
        return self._bodies[known.function]

    def _enter(self, known: _Known, block: Block, sizes: Mapping[Symbol, Size]) -> _Activation:
        function, parent = known.function, known.home[0] if known.home else None
        if not parent and function not in self._scopes:
            self._scopes[function] = Scopes(function)
            self._allowance += _GROWTH * len(self._scopes[function].home)
        scopes = parent.scopes if parent else self._scopes[function]
        return _Activation(scopes, parent, dict(parent.sizes if parent else sizes), {scopes.inner[function][0]: block})

    def _fill(self, known: _Known, body: Body) -> Steps[None]:
        activation, sizes = self._enter(known, body.block, {}), dict[Symbol, Size]()
        for param in known.function.params:
            body.params.append(register := self._tensors.register(param.checked_type, param.name_hint, sizes))
            activation.values[param] = self._tensors.unpack(body.block, register, param.checked_type, sizes)
        activation.sizes.update(sizes)
        result = yield self._place(body.block, (yield self._result(known, activation, body.block)))
        body.block.append(Statement("return", [], [result]))

    def _result(self, known: _Known, activation: _Activation, block: Block) -> Steps[Any]:
        """What a function gives, once its parameters have their values."""
        function = known.function
        if not is_subgraph(function):
            return (yield self._value(function.body, activation))
        name = known.name if known.name in self._module else str(function.attrs.get("global_symbol", known.name))
        args = [leaf for param in function.params for leaf in leaves_of(activation.values[param])]
        given = [getattr(arg, "known_type", None) for arg in args]
        if (key := (name, function, *given)) not in self._subgraphs:
            self._subgraphs[key] = subgraphs.plan(self._module, name, function, given)
        planned, sizes = self._subgraphs[key]
        types = [TensorType([dims.substitute(n, sizes) for n in out.shape], out.dtype) for out in planned.outputs]
        if self._standalone:
            results = self._tensors.control(block, Offload((), TupleType(types), 0, planned)(ir.Tuple(args)))
        else:
            results = self._tensors.subgraph(block, planned, args, types)
        return _nested(function.body.checked_type, iter(results))

    def _value(self, node: Expr, activation: _Activation) -> Steps[Any]:
        if isinstance(node, ir.Constant | Constructor):
            return node
        if isinstance(node, GlobalVar):
            finite, itself = (yield self._is_finite(node)), node if node in self._recursive else None
            may_inline = finite and not itself and node.name_hint not in self._entries
            return _Known(node.name_hint, self._module[node], may_inline=may_inline, itself=itself)
        home = activation.scopes.home[node]
        while node not in activation.values and (isinstance(node, Var) or home not in activation.blocks):
            if not activation.parent:
                raise TypeCheckError(f"%{getattr(node, 'name_hint', '')} is used outside its scope, or is bound twice")
            activation = activation.parent
        if node not in activation.values:
            self._allowance -= 1
            block = activation.blocks[home]
            value = yield self._evaluate(node, activation, block)
            activation.values[node] = self._tensors.conform(block, value, node.checked_type)
        return activation.values[node]

    def _is_finite(self, name: GlobalVar) -> Steps[bool]:
        """Whether no chain of calls from it can reach a function twice, but for functions that call themselves."""
        if name not in self._finite:
            self._finite[name] = False
            for node in ir.post_order(self._module[name]):
                if names(node, name):
                    self._recursive.add(name)
                elif isinstance(node, GlobalVar) and not (yield self._is_finite(node)):
                    return False
            self._finite[name] = True
        return self._finite[name]

    def _evaluate(self, node: Expr, activation: _Activation, block: Block) -> Steps[Any]:
        match node:
            case Function():
                closed = node.attrs.get("Primitive") and not ir.free_vars(node)
                return _Known("fn", node, None if closed else (activation, block))
            case ir.Let():
                value = yield self._value(node.value, activation)
                if isinstance(node.value, Function):
                    value.name = node.var.name_hint
                    if node.var in ir.post_order(node.value.body, activation.values):
                        value.may_inline, value.itself = False, node.var
                activation.values[node.var] = self._tensors.conform(block, value, node.var.checked_type)
                return (yield self._value(node.body, activation))
            case ir.If():
                return (yield self._if(node, activation, block))
            case ir.Match():
                return (yield self._match(node, activation, block))
        values = []
        for child in node.children:
            values.append((yield self._value(child, activation)))
        match node:
            case Call(op=ir.Op()):
                return self._tensors.operator(block, node, values, node.attrs.substitute(activation.sizes))
            case Call() if node in activation.iterations:
                following = Fields(tuple(values[1 + position] for position in activation.state))
                return self._structures.again(Fields(tuple(activation.state.values())), following)
            case Call():
                return (yield self._call(values[0], values[1:], node.checked_type, activation, block))
            case ir.Tuple():
                return Fields(tuple(values))
            case ir.TupleGetItem():
                return values[0].items[node.index]
        op = {ir.RefCreate: "ref", ir.RefRead: "read", ir.RefWrite: "write"}[type(node)]
        return (yield self._emit(block, op, values, node.checked_type))

    def _call(self, callee: Any, args: Sequence[Any], result: Type, caller: _Activation, block: Block) -> Steps[Any]:
        if isinstance(callee, Constructor):
            return (yield self._emit(block, "construct", args, result, callee.tag))
        if isinstance(callee, _Known) and callee.may_inline and self._allowance > 0:
            activation = self._enter(callee, block, caller.sizes)
            for param, arg in zip(callee.function.params, args, strict=True):
                activation.values[param] = value = self._tensors.conform(block, arg, param.checked_type)
                _bind_sizes(param.checked_type, value, activation.sizes)
            return (yield self._result(callee, activation, block))
        if isinstance(callee, _Known) and (looped := (yield self._loop(callee, args, caller, block))) is not None:
            return looped
        if isinstance(callee, _Known) and not callee.home:
            return (yield self._emit(block, "call", args, result, self._closed_body(callee)))
        return (yield self._emit(block, "apply", [callee, *args], result))

    def _loop(self, callee: _Known, args: Sequence[Any], caller: _Activation, block: Block) -> Steps[Any]:
        """The result of a call as a native loop, or None. An attempt that fails leaves only what the call shares."""
        function, body = callee.function, Block()
        if not self._structured or callee.itself is None or function in self._no_loops or self._allowance <= 0:
            return None
        self._no_loops.add(function)
        if not (iterations := tail_calls(function, callee.itself, callee.home[0].values if callee.home else ())):
            return None
        activation, initial = self._enter(callee, body, caller.sizes), []
        activation.iterations = iterations
        for position, (param, arg) in enumerate(zip(function.params, args, strict=True)):
            value = self._tensors.conform(block, arg, param.checked_type)
            _bind_sizes(param.checked_type, value, activation.sizes)
            if any(iteration.args[position] is not param for iteration in iterations):
                initial.append(value)
                if (value := self._structures.state(param.name_hint, value)) is None:
                    return None
                activation.state[position] = value
            activation.values[param] = value
        ending, state = (yield self._value(function.body, activation)), Fields(tuple(activation.state.values()))
        if (result := self._structures.loop(block, Fields(tuple(initial)), state, body, ending)) is not None:
            self._no_loops.remove(function)
        return result

    def _if(self, node: ir.If, activation: _Activation, block: Block) -> Steps[Any]:
        condition = yield self._value(node.cond, activation)
        scopes, branches = activation.scopes.inner[node], (node.true_branch, node.false_branch)
        if (known := self._tensors.known(condition)) is not None:
            taken = 0 if known else 1
            activation.blocks[scopes[taken]] = block
            return (yield self._value(branches[taken], activation))
        arms: list[Block] = [[], []]
        values = yield self._arms(node, branches, arms, activation)
        if self._structured and (value := self._structures.branch(block, condition, arms, values)) is not None:
            return value
        arms[0].insert(0, Statement("test", [], [self._tensors.place(block, condition)]))
        return (yield self._switch(node, values, arms, block))

    def _match(self, node: ir.Match, activation: _Activation, block: Block) -> Steps[Any]:
        data = yield self._value(node.data, activation)
        arms: list[Block] = [[] for _ in node.clauses]
        for clause, arm in zip(node.clauses, arms, strict=True):
            self._destructure(clause.lhs, data, activation, arm)
        message = f"no clause of a match fits its value{f', at {node.span}' if node.span else ''}"
        arms.append([Statement("fail", [Var("nothing")], [], message)])
        values = yield self._arms(node, [clause.rhs for clause in node.clauses], arms, activation)
        return (yield self._switch(node, values, arms, block))

    def _destructure(self, pattern: ir.Pattern, value: Any, activation: _Activation, arm: Block) -> None:
        emit = self._tensors.emit
        match pattern:
            case ir.PatternVar():
                activation.values[pattern.var] = self._tensors.conform(arm, value, pattern.var.checked_type)
            case ir.PatternTuple():
                for index, part in enumerate(pattern.patterns):
                    item = value.items[index] if isinstance(value, Fields) else emit(arm, "field", [value], None, index)
                    self._destructure(part, item, activation, arm)
            case ir.PatternConstructor():
                arm.append(Statement("test_tag", [], [value], pattern.constructor.tag))
                for index, part in enumerate(pattern.patterns):
                    type_ = part.var.checked_type if isinstance(part, ir.PatternVar) else None
                    self._destructure(part, emit(arm, "member", [value], type_, index), activation, arm)

    def _arms(self, node: Expr, branches: Sequence[Expr], arms: list[Block], activation: _Activation) -> Steps[Any]:
        values = []
        for branch, scope, arm in zip(branches, activation.scopes.inner[node], arms, strict=False):
            activation.blocks[scope] = arm
            values.append((yield self._value(branch, activation)))
        return values

    def _switch(self, node: Expr, values: Sequence[Any], arms: list[Block], block: Block) -> Steps[Any]:
        result = self._tensors.register(node.checked_type, "value")
        for value, arm in zip(values, arms, strict=False):
            placed = yield self._place(arm, value)
            arm.append(Statement("move", [result], [placed]))
        block.append(Statement("switch", [result], [], arms=arms))
        return self._tensors.unpack(block, result, node.checked_type)

    def _emit(self, block: Block, op: str, values: Sequence[Any], type_: Type | None, detail: Any = None) -> Steps[Any]:
        operands = []
        for value in values:
            operands.append((yield self._place(block, value)))
        return self._tensors.emit(block, op, operands, type_, detail)

    def _place(self, block: Block, value: Any) -> Steps[Any]:
        """A register that holds `value`."""
        match value:
            case Fields():
                return value.whole or (yield self._emit(block, "tuple", value.items, None))
            case Constructor():
                return self._tensors.emit(block, "closure", [], None, _constructor_body(value))
            case _Known(home=None):
                return self._tensors.emit(block, "closure", [], None, self._closed_body(value))
            case _Known(home=(_, home)):
                if value.closure is None:
                    body = Body(value.name, value.function.params)
                    value.closure = body.own
                    yield self._fill(value, body)
                    home.append(Statement("closure", [body.own], [], body))
                return value.closure
        return self._tensors.place(block, value)


def _nested(type_: Type, leaves: Iterator[Expr]) -> Any:
    return Fields(tuple(_nested(f, leaves) for f in type_.fields)) if isinstance(type_, TupleType) else next(leaves)


def _bind_sizes(declared: Type, value: Any, sizes: dict[Symbol, Size]) -> None:
    if isinstance(declared, TupleType):
        for type_, item in zip(declared.fields, value.items, strict=True):
            _bind_sizes(type_, item, sizes)
    elif isinstance(declared, TensorType):
        pairs = zip(declared.shape, value.tensor_type.shape, strict=True)
        sizes.update((size, actual) for size, actual in pairs if isinstance(size, Symbol))


def _constructor_body(constructor: Constructor) -> Body:
    params, result = [Var(f"field{i}") for i in range(len(constructor.inputs))], Var("value")
    block = [Statement("construct", [result], list(params), constructor.tag), Statement("return", [], [result])]
    return Body(constructor.name_hint, tuple(params), list(params), block=block)
