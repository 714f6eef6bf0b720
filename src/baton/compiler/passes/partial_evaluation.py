"""Running a program as far as it goes without its inputs.

Calls are unfolded, and constants, tuples, data types, closures and references are followed. What depends on the inputs
is written, in its order, into a chain of lets. A reference exists in that chain only if it escapes: into a function
that is not unfolded, or into an arm of a run-time choice that writes to it. So a gradient that passes closures through
references comes out as plain operators.

It always ends. A function is not unfolded again under a run-time choice, or when nothing new is known about its
arguments, and all unfolding draws on a finite supply.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from baton import ir
from baton.compiler.passes.a_normal_form import to_a_normal_form
from baton.compiler.passes.bindings import Binding, chained, fresh, is_ours, is_sealed, map_own_functions
from baton.compiler.passes.fold_constants import folded
from baton.compiler.passes.instantiate import binds_sizes, retyped
from baton.compiler.passes.partial_values import (
    Block,
    Cell,
    Closure,
    Frame,
    Record,
    Static,
    Value,
    fingerprint,
    matches,
    type_arguments,
)
from baton.ir import Call, Constant, Expr, Function, IRModule, Steps, Var

# What one global function may spend. Beyond it, calls stay calls.
_RECURSIONS = 4096
_STEPS = 200_000
_STEPS_PER_NODE = 20


def partially_evaluate(module: IRModule) -> IRModule:
    module = ir.infer_types(map_own_functions(module, to_a_normal_form))
    steps = _STEPS + _STEPS_PER_NODE * sum(len(ir.post_order(function)) for function in module.functions.values())
    return map_own_functions(module, lambda function: ir.drive(_Evaluator(module, steps).function(function, Frame())))


class _Evaluator:
    """Works on A-normal form, where every operand is a variable or a global."""

    def __init__(self, module: IRModule, steps: int) -> None:
        self._module = module
        self._steps, self._recursions = steps, _RECURSIONS
        self._writes = self._choices = 0
        self._forking: set[Function] = set()  # Unfolding them has left a run-time choice.
        self._active: defaultdict[Function, list[Block]] = defaultdict(list)  # Where each open unfolding began.
        self._open_calls: set[Hashable] = set()
        self._numbers = itertools.count()

    def function(self, source: Function, captured: Frame) -> Steps[Expr]:
        """While its body is written, the functions that made it count as open: they would make one more like it."""
        frame, block = Frame(captured, captured.types, function=source), Block()
        makers, around = [source], captured
        while around.function and around.parent and not self._active[around.function]:
            makers.append(around.function)
            around = around.parent
        for maker in makers:
            self._active[maker].append(block)
        children = yield self._scope(source.params, source.body, frame, block)
        for maker in makers:
            self._active[maker].pop()
        return retyped(source, children, frame.types)

    def _scope(self, variables: Sequence[Var], body: Expr, frame: Frame, block: Block) -> Steps[list[Expr]]:
        """The residual variables, of which nothing is known, and then the residual body."""
        unknowns = [fresh(variable, lambda type_: type_.substitute(frame.types)) for variable in variables]
        frame.values.update(zip(variables, unknowns, strict=True))
        result = yield self._residual((yield self._chain(body, frame, block)))
        yield self._catch_up(block)
        return [*unknowns, chained(block.bindings, result)]

    def _chain(self, node: Expr, frame: Frame, block: Block) -> Steps[Value]:
        while isinstance(node, ir.Let):
            self._steps -= 1
            frame.values[node.var] = yield self._value(node.value, frame, block)
            node = node.body
        return _atom(node, frame)

    def _value(self, node: Expr, frame: Frame, block: Block) -> Steps[Value]:
        if isinstance(node, Function):
            return node if is_sealed(node) else Closure(node, frame, block)
        if isinstance(node, ir.If | ir.Match):
            chosen: Value = yield self._choose(node, frame, block)
            return chosen
        if not isinstance(node, Call | ir.Tuple) and not node.children:
            return _atom(node, frame)
        operands = [_atom(child, frame) for child in node.children]
        known: Value | None = self._simplify(node, operands, frame, block)
        if known is None and isinstance(node, Call) and not isinstance(node.op, ir.Op):
            known = yield self._unfold(node, operands[0], operands[1:], frame, block)
        if known is not None:
            return known
        children = yield self._residuals(operands)
        yield self._catch_up(block)
        return self._emit(retyped(node, children, frame.types), node, frame, block)

    def _simplify(self, node: Expr, operands: list[Value], frame: Frame, block: Block) -> Value | None:
        match node, operands:
            case ir.Tuple(), _:
                return Record(node, frame, block, operands)
            case ir.TupleGetItem(), [Record(fields=fields)]:
                return fields[node.index]
            case ir.RefCreate(), [contents]:
                return Cell(node, frame, block, contents, contents)
            # A residual function may run at any later time, and an arm may not run at all.
            case ir.RefRead(), [Cell(residual=None) as cell] if cell.home.function is block.function:
                return cell.latest
            case ir.RefWrite(), [Cell(residual=None) as cell, contents] if cell.home is block:
                cell.latest = contents
                self._writes += 1
                return Record(node, frame, block, ())
            case Call(op=ir.Op()), _:
                return _fold(node, operands, frame, block)
            case Call(), [ir.Constructor() as constructor, *fields]:
                return Record(node, frame, block, fields, constructor)
        return None

    def _unfold(self, call: Call, callee: Value, args: list[Value], frame: Frame, block: Block) -> Steps[Value | None]:
        if isinstance(callee, Closure):
            function, captured = callee.source, callee.frame
            if function in self._forking and block is not callee.home:
                return None  # Where the arms of choices join, a copy in each would double the program every time.
        elif isinstance(callee, ir.GlobalVar) and is_ours(self._module[callee]):
            function, captured = self._module[callee], Frame()
        else:
            return None
        arg_types = list(map(frame.type_of, call.args))
        knowledge = callee, self._writes, *map(fingerprint, args)
        active = self._active[function]
        if self._steps <= 0 or binds_sizes(function, arg_types):
            return None
        if active and (active[-1] is not block or knowledge in self._open_calls or self._recursions <= 0):
            return None
        if active:
            self._recursions -= 1
        types = captured.types
        if function.type_params:
            explicit = zip(function.type_params, (t.substitute(frame.types) for t in call.type_args), strict=False)
            types = {**types, **type_arguments(function, ir.FuncType(arg_types, frame.type_of(call))), **dict(explicit)}
        active.append(block)
        self._open_calls.add(knowledge)
        inner = Frame(captured, types, dict(zip(function.params, args, strict=True)), function)
        choices = self._choices
        result: Value = yield self._chain(function.body, inner, block)
        if self._choices > choices:
            self._forking.add(function)
        self._open_calls.discard(knowledge)
        active.pop()
        return result

    def _choose(self, node: ir.If | ir.Match, frame: Frame, block: Block) -> Steps[Value]:
        subject = _atom(node.children[0], frame)
        arms: list[tuple[list[Var], Expr]]
        if isinstance(node, ir.If):
            arms = [([], node.true_branch), ([], node.false_branch)]
            taken = arms[0 if subject.value else 1][1] if isinstance(subject, Constant) else None
        else:
            arms = [(clause.lhs.variables, clause.rhs) for clause in node.clauses]
            answers = ((matches(clause.lhs, subject, frame), clause.rhs) for clause in node.clauses)
            taken = next((body if answer else None for answer, body in answers if answer is not False), None)
        if taken is not None:
            result: Value = yield self._chain(taken, frame, block)
            return result
        self._choices += 1
        children = [(yield self._residual(subject))]
        for variables, body in arms:
            children += yield self._scope(variables, body, frame, Block(block))
        yield self._catch_up(block)
        return self._emit(node.with_children(children), node, frame, block)

    def _name(self, source: Expr, frame: Frame) -> Var:
        return Var(f"x_{next(self._numbers)}", frame.type_of(source), source.span)

    def _emit(self, expr: Expr, source: Expr, frame: Frame, block: Block) -> Var:
        block.bindings.append(Binding(name := self._name(source, frame), expr, source.span))
        return name

    def _residuals(self, values: Sequence[Value]) -> Steps[list[Expr]]:
        exprs = []
        for value in values:
            exprs.append((yield self._residual(value)) if isinstance(value, Static) else value)
        return exprs

    def _residual(self, value: Value) -> Steps[Expr]:
        """An expression for `value`. It is built once, in the block where the value arose."""
        if not isinstance(value, Static):
            return value
        if value.residual is None:
            value.residual = name = self._name(value.source, value.frame)  # First, since a closure may call itself.
            expr = yield self._build(value)
            value.home.bindings.append(Binding(name, expr, value.source.span))
        return value.residual

    def _build(self, value: Static) -> Steps[Expr]:
        span = value.source.span
        if isinstance(value, Closure):
            function: Expr = yield self.function(value.source, value.frame)
            return function
        if isinstance(value, Cell):
            # The latest contents may hold the reference itself, which the first cannot.
            late = isinstance(value.latest, Static) and value.latest is not value.first
            contents = yield self._residual(value.first if late else value.latest)
            value.home.unwritten += [value] if late else []
            return ir.RefCreate(contents, span)
        assert isinstance(value, Record)
        fields = yield self._residuals(value.fields)
        if value.constructor is None:
            return ir.Tuple(fields, span)
        type_ = value.frame.type_of(value.source)
        return Call(value.constructor, fields, None, type_.args if isinstance(type_, ir.TypeCall) else (), span)

    def _catch_up(self, block: Block) -> Steps[None]:
        """Bring the references that have escaped up to date, before anything can look at them."""
        while block.unwritten:
            cell = block.unwritten.pop()
            reference, contents = yield self._residuals([cell, cell.latest])
            write = ir.RefWrite(reference, contents, cell.source.span)
            block.bindings.append(Binding(Var(f"x_{next(self._numbers)}", ir.TupleType(())), write, write.span))


def _atom(node: Expr, frame: Frame) -> Value:
    return frame[node] if isinstance(node, Var) else node


def _fold(call: Call, operands: list[Value], frame: Frame, block: Block) -> Value | None:
    args: list[Expr] = []
    for operand in operands:
        if isinstance(operand, Expr):
            args.append(operand)
        elif isinstance(operand, Record) and all(isinstance(field, Constant) for field in operand.fields):
            args.append(ir.Tuple(field for field in operand.fields if isinstance(field, Constant)))
        else:
            return None
    if not all(isinstance(arg, Constant | ir.Tuple) for arg in args[1:]):
        return None
    result = folded(Call(call.op, args, call.attrs, span=call.span))
    return Record(call, frame, block, result.fields) if isinstance(result, ir.Tuple) else result
