"""Continuation-passing style: a function takes one more argument, and hands its result to that."""

from __future__ import annotations

from baton import ir
from baton.base.errors import TypeCheckError, UnsupportedError
from baton.compiler.passes.a_normal_form import to_a_normal_form
from baton.compiler.passes.bindings import is_sealed, unchained
from baton.compiler.passes.call_graph import unused_name
from baton.compiler.passes.eta_expand import eta_expand
from baton.ir import Call, Expr, Function, FuncType, GlobalVar, IRModule, Let, Steps, Type, TypeVar, Var
from baton.ir.scopes import bodies


def to_cps(function: Function, module: IRModule) -> Function:
    """Its last type parameter is the type of the final answer. `module` gains a `name_cps` for each global it uses."""
    converted: dict[GlobalVar, GlobalVar] = {}
    waiting: list[GlobalVar] = []

    def convert(source: Function) -> Function:
        source_in_form = to_a_normal_form(eta_expand(source, module, constructors=True, global_vars=False))
        assert isinstance(source_in_form, Function)
        converter = _Converter(module, converted, waiting)
        result = ir.drive(converter.function(source_in_form))
        type_params = (*source.type_params, converter.answer)
        return Function(result.params, result.body, converter.answer, type_params, result.attrs, source.span)

    result = convert(function)
    while waiting:
        name = waiting.pop()
        module[converted[name]] = convert(module[name])
    return result


def un_cps(function: Function) -> Function:
    """The inverse of `to_cps`: call `function` with a continuation that returns what it is given."""
    last = function.params[-1].type_annotation if function.params else None
    if not function.type_params or not isinstance(last, FuncType) or len(last.arg_types) != 1:
        raise TypeCheckError("un_cps takes a function that to_cps made, whose last parameter is a continuation")
    type_params = [TypeVar(param.name_hint, param.kind) for param in function.type_params[:-1]]
    types: dict[Type, Type] = dict(zip(function.type_params, type_params, strict=False))
    result = Var("result", last.arg_types[0].substitute(types))
    params = [Var(p.name_hint, p.checked_type.substitute(types), p.span) for p in function.params[:-1]]
    identity = Function([result], result, result.checked_type)
    call = Call(function, [*params, identity], None, [*type_params, result.checked_type], function.span)
    return Function(params, call, result.checked_type, type_params, function.attrs, function.span)


def _holds_function(type_: Type) -> bool:
    return isinstance(type_, FuncType) or any(map(_holds_function, type_.children))


class _Converter:
    """Converts one function in A-normal form. The closures inside it share its type of answer."""

    def __init__(self, module: IRModule, converted: dict[GlobalVar, GlobalVar], waiting: list[GlobalVar]) -> None:
        self.answer = TypeVar("answer")
        self._module, self._converted, self._waiting = module, converted, waiting
        self._variables: dict[Var, Var] = {}

    def function(self, source: Function) -> Steps[Function]:
        signature = source.checked_type
        assert isinstance(signature, FuncType)
        params = list(map(self._variable, source.params))
        then = Var("k", FuncType([self._type(signature.ret_type)], self.answer))
        if is_sealed(source):
            body, attrs = then(source(*params)), None
        else:
            body, attrs = (yield self._block(source.body, then)), source.attrs
        return Function([*params, then], body, self.answer, source.type_params, attrs, source.span)

    def _type(self, type_: Type) -> Type:
        type_ = type_.map(self._type)
        if not isinstance(type_, FuncType):
            return type_
        return FuncType([*type_.arg_types, FuncType([type_.ret_type], self.answer)], self.answer, type_.type_params)

    def _variable(self, variable: Var) -> Var:
        if variable not in self._variables:
            self._variables[variable] = Var(variable.name_hint, self._type(variable.checked_type), variable.span)
        return self._variables[variable]

    def _atom(self, node: Expr) -> Expr:
        if isinstance(node, ir.Constructor) and any(map(_holds_function, node.inputs)):
            raise UnsupportedError(f"to_cps cannot change the functions that the constructor {node.name_hint} holds")
        if isinstance(node, GlobalVar) and node not in self._converted:
            self._converted[node] = name = GlobalVar(unused_name(self._module, f"{node.name_hint}_cps"))
            self._module[name] = self._module[node]  # Holds the name until the function is converted.
            self._waiting.append(node)
        if isinstance(node, GlobalVar):
            return self._converted[node]
        return self._variable(node) if isinstance(node, Var) else node

    def _block(self, body: Expr, then: Var) -> Steps[Expr]:
        bindings, result = unchained(body)
        rest: Expr = then(self._atom(result))
        for position, (variable, value, span) in enumerate(reversed(bindings)):
            name = self._variable(variable)
            is_call = isinstance(value, Call) and not isinstance(value.op, ir.Op | ir.Constructor)
            if not is_call and not isinstance(value, ir.If | ir.Match):
                rest = Let(name, (yield self._inert(value)), rest, span)
            elif position == 0 and variable is result:
                rest = yield self._transfer(value, then)
            else:
                following = Var("k", FuncType([name.checked_type], self.answer))
                continuation = Function([name], rest, self.answer, span=span)
                rest = Let(following, continuation, (yield self._transfer(value, following)), span)
        return rest

    def _inert(self, node: Expr) -> Steps[Expr]:
        """A value that is had without calling a function."""
        if isinstance(node, Function):
            function: Expr = yield self.function(node)
            return function
        if isinstance(node, Call) and isinstance(node.op, ir.Constructor):
            type_args = map(self._type, node.type_args)
            return Call(self._atom(node.op), map(self._atom, node.args), None, type_args, node.span)
        return node.with_children(list(map(self._atom, node.children))) if node.children else self._atom(node)

    def _transfer(self, node: Expr, then: Var) -> Steps[Expr]:
        """A call or a choice, whose result goes to `then`."""
        if isinstance(node, Call):
            type_args = [*map(self._type, node.type_args), *([self.answer] if isinstance(node.op, GlobalVar) else [])]
            return Call(self._atom(node.op), [*map(self._atom, node.args), then], None, type_args, node.span)
        arms = []
        for body in bodies(node):
            arms.append((yield self._block(body, then)))
        if isinstance(node, ir.If):
            return ir.If(self._atom(node.cond), arms[0], arms[1], node.span)
        assert isinstance(node, ir.Match)
        patterns = [clause.lhs.with_variables(map(self._variable, clause.lhs.variables)) for clause in node.clauses]
        return ir.Match(self._atom(node.data), map(ir.Clause, patterns, arms), node.complete, node.span)
