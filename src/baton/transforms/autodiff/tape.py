"""Reverse mode on any program: it runs on dual values, and leaves on a tape the closures that make its backward pass.

Each run of operators between two other constructs is differentiated as one graph, and leaves one closure.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from baton import ir
from baton.compiler.passes.a_normal_form import to_a_normal_form
from baton.compiler.passes.bindings import Binding, chained, fresh, unchained
from baton.compiler.passes.call_graph import remove_unused_functions
from baton.compiler.passes.eta_expand import eta_expand
from baton.ir import Call, Expr, Function, GlobalVar, IRModule, Steps, TupleType, Type, Var, is_operator_call
from baton.ir.types import is_data
from baton.ops.like import OnesLike, ZerosLike
from baton.transforms.autodiff import duals
from baton.transforms.autodiff.duals import TAPE, UNIT, Duals
from baton.transforms.autodiff.trace import Trace
from baton.transforms.autodiff.trees import Tree, is_real, joined, leaves, mapped, split


def taped(module: IRModule, entry: str, wanted: Collection[int], *, whole: bool) -> Function:
    """The gradient of `module[entry]` for the parameters at `wanted`. `module` gains the functions that it calls."""
    used = remove_unused_functions(module, [entry])

    def normalized(function: Function) -> Function:
        opened = ir.rewrite(eta_expand(function, used, constructors=True, global_vars=False), ir.Rules(_unseal))
        return _normal(opened)

    return _Taper(ir.infer_types(used.map_functions(normalized)), module).entry(entry, wanted, whole)


@ir.rule(Function)
def _unseal(function: Function) -> Expr | None:
    """fn(params, attrs) -> fn(params)"""
    plain = Function(function.params, function.body, function.ret_type, function.type_params, span=function.span)
    return plain if function.attrs else None


def _normal(function: Expr) -> Function:
    result = to_a_normal_form(function)
    assert isinstance(result, Function)
    return result


def _is_arithmetic(binding: Binding) -> bool:
    value = binding.value
    plain = is_operator_call(value) or isinstance(value, ir.Constant | ir.Tuple | ir.TupleGetItem | Var)
    return plain and all(is_data(node.checked_type) for node in (value, *value.children))


def _let(block: list[Binding], value: Expr, type_: Type | None = None) -> Var:
    block.append(Binding(variable := Var("x", type_ or value.known_type, value.span), value, value.span))
    return variable


class _Taper:
    """Reads the functions of `source`, which are in A-normal form, and adds their duals to `target`."""

    def __init__(self, source: IRModule, target: IRModule) -> None:
        self._source, self._target, self._duals = source, target, Duals(target)
        self._uses = Counter(
            part for f in source.functions.values() for node in ir.post_order(f) for part in node.children
        )
        self._globals: dict[GlobalVar, GlobalVar] = {}
        self._tensors: dict[Expr, Tree] = {}  # For the variables that hold nothing but tensors.
        self._cells: dict[Expr, Expr] = {}  # For those tensors whose gradients matter.
        self._others: dict[Expr, Var] = {}  # The duals of all other variables.
        self._waiting: list[GlobalVar] = []

    def entry(self, name: str, wanted: Collection[int], whole: bool) -> Function:
        function: Function = self._source[name]
        params, result_type = list(map(fresh, function.params)), function.body.checked_type
        block: list[Binding] = []
        tape, totals = _let(block, ir.RefCreate(Function([], ir.Tuple(())))), []
        for position, (old, new) in enumerate(zip(function.params, params, strict=True)):
            if position not in wanted and is_data(type_ := new.checked_type):
                self._tensors[old] = split(new)
                continue
            dual = self._receive(old)
            block.append(Binding(dual, self._duals.converted(new, type_ := new.checked_type, duals.lifted), None))
            if position in wanted:
                totals.append(self._duals.converted(dual, type_, duals.total_of))
        result = _let(block, ir.drive(self._block(function.body, tape)), self._duals.type(result_type))
        value = _let(block, self._duals.converted(result, result_type, duals.value_of))
        _let(block, self._seed(result, result_type, whole))
        _let(block, ir.RefRead(tape)())
        while self._waiting:
            waiting = self._waiting.pop()
            self._target[self._globals[waiting]] = _normal(ir.drive(self._function(self._source[waiting])))
        types = TupleType([result_type, TupleType(params[position].checked_type for position in sorted(wanted))])
        return _normal(Function(params, chained(block, ir.Tuple([value, ir.Tuple(totals)])), types))

    def _seed(self, result: Expr, type_: Type, whole: bool) -> Expr:
        while not whole and isinstance(type_, TupleType) and type_.fields:
            result, type_ = ir.TupleGetItem(result, 0), type_.fields[0]
        if is_real(type_):
            return ir.RefWrite(duals.cell_of(result), OnesLike()(duals.value_of(result)))
        return self._duals.converted(result, type_, duals.seeded)

    def _receive(self, variable: Var) -> Var:
        """A variable for the dual of what `variable` holds."""

        def unpacked(dual: Expr, type_: Type) -> Tree:
            if isinstance(type_, TupleType):
                return tuple(unpacked(ir.TupleGetItem(dual, i), field) for i, field in enumerate(type_.fields))
            tensor = duals.value_of(dual)
            self._cells.update({tensor: duals.cell_of(dual)} if is_real(type_) else {})
            return tensor

        dual = Var(variable.name_hint, self._duals.type(variable.checked_type), variable.span)
        if is_data(variable.checked_type):
            self._tensors[variable] = unpacked(dual, variable.checked_type)
        else:
            self._others[variable] = dual
        return dual

    def _dual(self, atom: Expr) -> Expr:
        def paired(tensor: Expr) -> Expr:
            return ir.Tuple([tensor, self._cells[tensor]]) if tensor in self._cells else duals.lifted(tensor)

        if isinstance(atom, GlobalVar):
            if atom not in self._globals:
                self._globals[atom] = duals.reserved(self._target, f"{atom.name_hint}_dual")
                self._waiting.append(atom)
            return self._globals[atom]
        return joined(mapped(self._tensors[atom], paired)) if atom in self._tensors else self._others[atom]

    def _function(self, function: Function) -> Steps[Expr]:
        params, tape = list(map(self._receive, function.params)), Var("tape", TAPE)
        body = yield self._block(function.body, tape)
        result = self._duals.type(function.ret_type or function.body.checked_type)
        return Function([*params, tape], body, result, function.type_params, span=function.span)

    def _block(self, body: Expr, tape: Var) -> Steps[Expr]:
        bindings, result = unchained(body)
        block: list[Binding] = []
        for is_arithmetic, run in groupby(bindings, _is_arithmetic):
            if is_arithmetic:
                self._graph(list(run), block, tape)
                continue
            for variable, value, span in run:
                dual = self._receive(variable)  # First, since a function may call itself.
                block.append(Binding(dual, (yield self._construct(value, tape)), span))
        return chained(block, self._dual(result))

    def _construct(self, node: Expr, tape: Var) -> Steps[Expr]:
        match node:
            case Function():
                function: Expr = yield self._function(node)
                return function
            case ir.If():
                arms = (yield self._block(node.true_branch, tape)), (yield self._block(node.false_branch, tape))
                return ir.If(self._dual(node.cond), *arms, node.span)
            case ir.Match():
                clauses = []
                for clause in node.clauses:
                    clauses.append(ir.Clause(self._pattern(clause.lhs), (yield self._block(clause.rhs, tape))))
                return ir.Match(self._dual(node.data), clauses, node.complete, node.span)
            case Call(op=ir.Op()):  # Only an annotation takes more than tensors.
                return self._dual(node.args[0])
            case Call():
                args, types = list(map(self._dual, node.args)), map(self._duals.type, node.type_args)
                if isinstance(node.op, ir.Constructor):
                    return Call(self._duals.constructor(node.op), args, None, types, node.span)
                return Call(self._dual(node.op), [*args, tape], None, types, node.span)
        return node._rebuild(list(map(self._dual, node.children))) if node.children else self._dual(node)

    def _pattern(self, pattern: ir.Pattern) -> ir.Pattern:
        match pattern:
            case ir.PatternVar():
                return ir.PatternVar(self._receive(pattern.var))
            case ir.PatternTuple():
                return ir.PatternTuple(list(map(self._pattern, pattern.patterns)))
            case ir.PatternConstructor():
                parts = list(map(self._pattern, pattern.patterns))
                return ir.PatternConstructor(self._duals.constructor(pattern.constructor), parts)
        return pattern

    def _graph(self, run: Sequence[Binding], block: list[Binding], tape: Var) -> None:
        uses = Counter(
            operand for _, value, _ in run for operand in ([value] if isinstance(value, Var) else value.children)
        )
        own = {variable for variable, _, _ in run}
        known = {operand: self._tensors[operand] for operand in uses if operand not in own}
        inputs = dict.fromkeys(leaves(tuple(known.values())))
        trace = Trace(known, (tensor for tensor in inputs if tensor in self._cells))
        for variable, value, _ in run:
            trace.bind(variable, value)
        named: dict[Expr, Expr] = {}

        def name(tensor: Expr) -> Expr:
            if tensor in inputs or isinstance(tensor, ir.Constant):
                return tensor
            if tensor not in named:
                named[tensor] = variable = _let(block, tensor)
                if tensor in trace.active:
                    self._cells[variable] = _let(block, ir.RefCreate(ZerosLike()(variable)))
            return named[tensor]

        for variable, _, _ in run:
            if self._uses[variable] > uses[variable] + 1:  # Its let counts as a use.
                self._tensors[variable] = mapped(trace.value(variable), name)
        if outputs := {tensor: self._cells[variable] for tensor, variable in named.items() if variable in self._cells}:
            self._record(trace, outputs, block, tape)

    def _record(self, trace: Trace, outputs: dict[Expr, Expr], block: list[Binding], tape: Var) -> None:
        earlier = _let(block, ir.RefRead(tape))
        backward: list[Binding] = []
        terms = trace.pull_back([(tensor, _let(backward, ir.RefRead(cell))) for tensor, cell in outputs.items()])
        # All the arithmetic comes first, to be one native call. Two inputs may turn out to share a cell.
        for cell, parts in [(self._cells[x], [_let(backward, term) for term in terms[x]]) for x in terms]:
            _let(backward, ir.RefWrite(cell, sum(parts, _let(backward, ir.RefRead(cell)))))
        _let(block, ir.RefWrite(tape, Function([], chained(backward, earlier()), UNIT)))
