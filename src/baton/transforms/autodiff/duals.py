"""Dual values: each tensor of floats is paired with a reference, in which its gradient adds up.

A dual function also takes the tape: a reference to a closure that runs the backward pass of all that has happened.
"""

from collections.abc import Callable

from baton import ir
from baton.base.errors import UnsupportedError
from baton.compiler.passes.call_graph import unused_name
from baton.ir import Constructor, Expr, FuncType, GlobalTypeVar, IRModule, TensorType, TupleType, Type, TypeCall, Var
from baton.ops.like import OnesLike, ZerosLike
from baton.transforms.autodiff.trees import is_real

UNIT = TupleType(())
TAPE = ir.RefType(FuncType((), UNIT))

Conversion = Callable[[Expr], Expr]  # Of a tensor, or of its dual.


def lifted(tensor: Expr) -> Expr:
    return ir.Tuple([tensor, ir.RefCreate(ZerosLike()(tensor))]) if is_real(tensor.checked_type) else tensor


def value_of(dual: Expr) -> Expr:
    return dual if isinstance(dual.checked_type, TensorType) else ir.TupleGetItem(dual, 0)


def cell_of(dual: Expr) -> Expr:
    return ir.TupleGetItem(dual, 1)


def total_of(dual: Expr) -> Expr:
    return ZerosLike()(dual) if isinstance(dual.checked_type, TensorType) else ir.RefRead(cell_of(dual))


def seeded(dual: Expr) -> Expr:
    """Adds ones to its gradient, and gives its value."""
    if isinstance(dual.checked_type, TensorType):
        return dual
    return ir.Let(
        Var("seeded", UNIT), ir.RefWrite(cell_of(dual), total_of(dual) + OnesLike()(value_of(dual))), value_of(dual)
    )


class Duals:
    """Adds to `module` the data types that dual values need, and the functions that convert them."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._headers: dict[GlobalTypeVar, GlobalTypeVar] = {}
        self._converters: dict[tuple[Type, Conversion], ir.GlobalVar] = {}

    def type(self, type_: Type) -> Type:
        match type_:
            case TensorType():
                return TupleType([type_, ir.RefType(type_)]) if is_real(type_) else type_
            case FuncType():
                return FuncType([*map(self.type, type_.arg_types), TAPE], self.type(type_.ret_type), type_.type_params)
            case GlobalTypeVar():
                return self._header(type_)
        return type_.map(self.type)

    def constructor(self, constructor: Constructor) -> Constructor:
        position = self._module[constructor.belong_to].constructors.index(constructor)
        dual: Constructor = self._module[self._header(constructor.belong_to)].constructors[position]
        return dual

    def _header(self, header: GlobalTypeVar) -> GlobalTypeVar:
        if header in self._headers or not self._changes(header):
            return self._headers.setdefault(header, header)
        suffix, taken, data = "_dual", {each.name_hint for each in self._module.type_definitions}, self._module[header]
        while header.name_hint + suffix in taken:
            suffix += "_"
        dual = self._headers[header] = GlobalTypeVar(header.name_hint + suffix)
        cases = [Constructor(case.name_hint + suffix, map(self.type, case.inputs), dual) for case in data.constructors]
        self._module[dual] = ir.TypeData(dual, data.type_vars, cases)
        return dual

    def _changes(self, header: GlobalTypeVar) -> bool:
        """A list does not: it is a list of duals."""
        waiting: list[Type] = [header]
        seen: set[Type] = set()
        while waiting:
            if is_real(type_ := waiting.pop()) or isinstance(type_, FuncType):
                return True
            waiting += type_.children
            if isinstance(type_, GlobalTypeVar) and type_ not in seen:
                seen.add(type_)
                waiting += [field for case in self._module[type_].constructors for field in case.inputs]
        return False

    def converted(self, value: Expr, type_: Type, conversion: Conversion) -> Expr:
        """With `conversion` applied to each tensor. `type_` is the side that is not dual."""
        match type_:
            case TensorType():
                return conversion(value)
            case TupleType():
                fields = enumerate(type_.fields)
                return ir.Tuple(self.converted(ir.TupleGetItem(value, i), field, conversion) for i, field in fields)
            case TypeCall():
                return self._converter(type_, conversion)(value)
        raise UnsupportedError(
            f"a value of type {type_} has no gradient: the parameters and the result must be made of tensors, tuples "
            "and data types"
        )

    def _converter(self, type_: TypeCall, conversion: Conversion) -> ir.GlobalVar:
        if (type_, conversion) in self._converters:
            return self._converters[type_, conversion]
        assert isinstance(type_.func, GlobalTypeVar)
        data, lifts = self._module[type_.func], conversion is lifted
        name = self._converters[type_, conversion] = reserved(self._module, f"{conversion.__name__}_{type_.func}")
        source, target = (type_, self.type(type_))[:: 1 if lifts else -1]
        clauses = []
        for case in data.constructors:
            types = [field.substitute(dict(zip(data.type_vars, type_.args, strict=True))) for field in case.inputs]
            fields = [Var("field", field if lifts else self.type(field)) for field in types]
            old, new = (case, self.constructor(case))[:: 1 if lifts else -1]
            built = new(*(self.converted(*pair, conversion) for pair in zip(fields, types, strict=True)))
            clauses.append(ir.Clause(ir.PatternConstructor(old, map(ir.PatternVar, fields)), built))
        param = Var("value", source)
        self._module[name] = ir.Function([param], ir.Match(param, clauses), target)
        return name


def reserved(module: IRModule, hint: str) -> ir.GlobalVar:
    """A new name in `module`, for a function that may call itself."""
    module[name := ir.GlobalVar(unused_name(module, hint))] = ir.Function([], ir.Tuple(()))
    return name
