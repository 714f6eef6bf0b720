"""Type inference, for what a node cannot work out as it is built: unannotated variables, globals, generic code."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from baton.base.errors import BatonError, LimitError, OpError, TypeCheckError
from baton.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from baton.ir.coverage import sketch, unmatched_cases
from baton.ir.diagnostics import type_error
from baton.ir.expr import Call, Expr, GlobalVar, Op, Tuple, TupleGetItem, Var
from baton.ir.functional import BOOL, Function, If, Let, RefCreate, RefRead, RefWrite
from baton.ir.module import IRModule
from baton.ir.traversal import Steps, drive, free_vars, post_order
from baton.ir.types import FuncType, IncompleteType, RefType, TensorType, TupleType, Type, describe
from baton.ir.unify import Solver, join


def infer_types(module: IRModule) -> IRModule:
    """A module in which every node has its type. Nodes that already had theirs are kept."""
    setting = _setting(module)
    earlier = {id(each): each for each in (vars(f).get("_typed_in") for f in module.functions.values())}
    if not all(each == setting for each in earlier.values()):
        module = _infer(module)
    return vouch_for_types(module)


def vouch_for_types(module: IRModule) -> IRModule:
    """Spare `module` the next inference: for a pass that was given a typed module, and has changed no type."""
    setting = _setting(module)
    for name, function in module.functions.items():
        name.remember_type(function.checked_type)
        vars(function)["_typed_in"] = setting  # Passes ask again and again, mostly of a module that is typed.
    return module


def _setting(module: IRModule) -> tuple[object, ...]:
    """All that a function's types can depend on, besides the function."""
    return {name: function.known_type for name, function in module.functions.items()}, dict(module.type_definitions)


def _infer(module: IRModule) -> IRModule:
    for name, function in module.functions.items():
        if free := free_vars(function):
            raise TypeCheckError(f"@{name.name_hint} uses %{free[0].name_hint}, which is not one of its parameters")
    inference = _Inference(module)
    for name in module.functions:
        drive(inference.visit_global(name))
    inference.finish()
    return module.map_functions(inference.rebuild)


def explain_missing_type(expr: Expr) -> TypeCheckError:
    node = next(node for node in post_order(expr) if node.known_type is None)
    if isinstance(node, Call) and isinstance(node.op, Op):
        types = [arg.checked_type for arg in node.args]
        try:
            node.attrs.check(*types)
        except BatonError as error:
            return type_error(node, error, types)
    try:
        node._derive_type()
    except LimitError as error:
        return type_error(node, error)
    return type_error(node, OpError("this expression has no type yet", fix="run InferType on its module"))


class _Inference:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._solver = Solver()
        self._types: dict[Expr, Type] = {}
        self._type_args: dict[Expr, list[Type]] = {}
        self._rebuilt: dict[Expr, Expr] = {}
        self._guesses: list[Callable[[], None]] = []  # What to assume where nothing else decides.

    def visit_global(self, name: GlobalVar) -> Steps[None]:
        """Callees go first, so that a generic function's type is whole before it is instantiated."""
        if name in self._types:
            return
        function: Function = self._module[name]
        self._types[name] = self._signature(function)
        nodes = post_order(function)
        binders: defaultdict[Expr, list[Let | Match]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, GlobalVar):
                yield self.visit_global(node)
            elif isinstance(node, Let | Match):
                binders[node.value if isinstance(node, Let) else node.data].append(node)
        for node in nodes:
            if node not in self._types:
                self._types[node] = self._at(node, self._visit)
            for binder in binders.get(node, ()):  # Now, so that the code that follows finds its variables typed.
                self._at(binder, self._bind)
            self._solver.solve()
        self._at(function, lambda _: self._solver.unify(self._types[name], self._types[function], "the function"))
        self._solver.solve()

    def finish(self) -> None:
        while self._guesses:
            self._guesses.pop(0)()
            self._solver.solve()
        # A type argument that nothing constrains, as in the length of `Nil`, may be any type.
        for type_ in [type_ for type_args in self._type_args.values() for type_ in type_args]:
            for hole in self._solver.holes(type_):
                self._solver.unify(hole, TupleType(()), "a type argument")
        self._solver.solve()

    def _at(self, node: Expr, step: Callable[..., Type | None]) -> Type:
        try:
            return step(node) or IncompleteType()
        except TypeCheckError:
            raise
        except BatonError as error:
            types = [self._solver.resolve(self._types[child]) for child in node.children if child in self._types]
            raise type_error(node, error, types) from None

    def _variable(self, variable: Var) -> Type:
        return self._types.setdefault(variable, variable.type_annotation or IncompleteType())

    def _signature(self, function: Function) -> FuncType:
        return FuncType(
            map(self._variable, function.params), function.ret_type or IncompleteType(), function.type_params
        )

    def _bind(self, node: Let | Match) -> None:
        if isinstance(node, Let):
            self._solver.unify(self._variable(node.var), self._types[node.value], f"the value of %{node.var.name_hint}")
        else:
            for clause in node.clauses:
                self._match(clause.lhs, self._types[node.data])

    def _match(self, pattern: Pattern, type_: Type) -> None:
        match pattern:
            case PatternVar():
                self._solver.unify(self._variable(pattern.var), type_, f"%{pattern.var.name_hint}")
                return
            case PatternTuple():
                whole: Type = TupleType(IncompleteType() for _ in pattern.patterns)
                fields = whole.children
            case PatternConstructor():
                generic = self._constructor(pattern.constructor)
                *fields, whole = generic.instantiate([IncompleteType() for _ in generic.type_params]).children
                if len(fields) != len(pattern.patterns):
                    name = pattern.constructor.name_hint
                    raise OpError(f"{name} has {len(fields)} fields, and the pattern has {len(pattern.patterns)}")
            case _:
                return
        self._solver.unify(whole, type_, "the matched value")
        for part, field in zip(pattern.patterns, fields, strict=True):
            self._match(part, field)

    def _constructor(self, constructor: Constructor) -> FuncType:
        data = self._module[constructor.belong_to]
        return FuncType(constructor.inputs, constructor.belong_to(*data.type_vars), data.type_vars)

    def _visit(self, node: Expr) -> Type:
        unify, types = self._solver.unify, [self._types[child] for child in node.children]
        match node:
            case Var():
                return self._variable(node)
            case Constructor():
                return self._constructor(node)
            case Op():
                raise OpError(f"the operator {node.name} is not a value", fix="wrap it in a function")
            case Call(op=Op()):
                return self._eventually(node, self._operator)
            case Call():
                return self._eventually(node, self._call)
            case Tuple():
                return TupleType(types)
            case TupleGetItem():
                return self._eventually(node, self._field)
            case Function():
                if node.ret_type:
                    unify(node.ret_type, types[-1], "the function's result")
                return FuncType(types[:-1], node.ret_type or types[-1], node.type_params)
            case Let():
                return types[-1]
            case If():
                unify(BOOL, types[0], "the condition")
                return self._either(types[1:], "the else branch")
            case Match():
                if node.complete and (missed := unmatched_cases(node, self._module)):
                    raise OpError(
                        f"the match has no clause for {', '.join(map(sketch, missed[:5]))}",
                        fix="add one, or allow that with complete=False (`match?` in text)",
                    )
                return self._either([self._types[clause.rhs] for clause in node.clauses], "each clause")
            case RefCreate():
                return RefType(types[0])
            case RefRead():
                unify(RefType(value := IncompleteType()), types[0], "the reference")
                return value
            case RefWrite():
                unify(RefType(types[1]), types[0], "the reference")
                return TupleType(())
        return node.checked_type

    def _either(self, types: list[Type], role: str) -> Type:
        # A generic function gives way to one that is not.
        types = sorted(types, key=lambda type_: bool(getattr(self._solver.head(type_), "type_params", ())))
        result = types[0] if types else IncompleteType()
        for other in types[1:]:
            self._solver.unify(result, other, role)
            if not getattr(self._solver.head(other), "type_params", ()):
                result = join(self._solver.resolve(result), self._solver.resolve(other))
        return result

    def _eventually(self, node: Expr, rule: Callable[..., tuple[Type | None, list[Type]]]) -> Type:
        """The type that `rule` gives `node`. If it names holes instead, it is asked again when one is filled."""
        type_, holes = rule(node)
        if type_:
            return type_
        result, pending = IncompleteType(), True

        def retry(_: Expr) -> None:
            nonlocal pending
            if pending:
                type_, holes = rule(node)
                if type_:
                    pending = False
                    self._solver.unify(result, type_, "the result")
                wait(holes)

        def wait(holes: list[Type]) -> None:
            for hole in holes[:1]:  # The first input comes first, and it alone can supply the others' types.
                self._solver.after(hole, partial(self._at, node, retry))

        wait(holes)
        return result

    def _operator(self, call: Call) -> tuple[Type | None, list[Type]]:
        solver = self._solver
        if call.known_type and all(arg.known_type is solver.head(self._types[arg]) for arg in call.args):
            return call.known_type, []
        types = [solver.resolve(self._types[arg]) for arg in call.args]
        if types and isinstance(types[0], TensorType):
            for type_, supplied in zip(types[1:], call.attrs.parameter_types(types[0]), strict=False):
                if not type_.is_complete:
                    solver.unify(type_, supplied, "the parameter")
        if holes := [hole for type_ in types for hole in solver.holes(type_)]:
            return None, holes
        return call.attrs.check(*map(solver.resolve, types)), []

    def _call(self, call: Call) -> tuple[Type | None, list[Type]]:
        solver, args = self._solver, [self._types[arg] for arg in call.args]
        callee = solver.resolve(self._types[call.op])
        if isinstance(callee, IncompleteType):
            guess = FuncType(args, IncompleteType())
            self._guesses.append(lambda: solver.unify(callee, guess, "") if solver.head(callee) is callee else None)
            return None, [callee]
        if not isinstance(callee, FuncType):
            raise OpError(f"a value of type {describe(callee)} cannot be called")
        if len(args) != len(callee.arg_types):
            raise OpError(f"the function takes {len(callee.arg_types)} arguments, and was given {len(args)}")
        given = list(call.type_args[: len(callee.type_params)])
        self._type_args[call] = given + [IncompleteType() for _ in callee.type_params[len(given) :]]
        callee = callee.instantiate(self._type_args[call])
        for position, (expected, found) in enumerate(zip(callee.arg_types, args, strict=True), 1):
            solver.unify(expected, found, f"argument {position}")
        return callee.ret_type, []

    def _field(self, node: TupleGetItem) -> tuple[Type | None, list[Type]]:
        whole = self._solver.head(self._types[node.tuple_value])
        if isinstance(whole, IncompleteType):
            return None, [whole]
        if not isinstance(whole, TupleType) or not 0 <= node.index < len(whole.fields):
            raise OpError(f"a value of type {describe(self._solver.resolve(whole))} has no field {node.index}")
        return whole.fields[node.index], []

    def rebuild(self, function: Function) -> Function:
        for node in post_order(function, self._rebuilt):
            type_ = self._solver.resolve(self._types[node])
            if not type_.is_complete:
                known = "" if isinstance(type_, IncompleteType) else f" beyond {type_}"
                raise type_error(node, OpError(f"its type cannot be inferred{known}", fix="annotate it"))
            self._rebuilt[node] = self._typed(node, type_)
        result = self._rebuilt[function]
        assert isinstance(result, Function)
        return result

    def _typed(self, node: Expr, type_: Type) -> Expr:
        children = [self._rebuilt[child] for child in node.children]
        new = node.with_children(children)
        match new, type_:
            case Var(), _ if new.known_type is None:
                return Var(new.vid, type_, new.span)
            case Function(), FuncType() if new.ret_type != type_.ret_type:
                new = Function(new.params, new.body, type_.ret_type, new.type_params, new.attrs, new.span)
            case Call(), _ if self._type_args.get(node):
                new = Call(new.op, new.args, new.attrs, map(self._solver.resolve, self._type_args[node]), new.span)
        if new.known_type not in (None, type_) and not isinstance(new, GlobalVar | Constructor):
            new = copy.copy(new)  # Another module holds it with the type that it has there.
        new.remember_type(type_)
        return new
