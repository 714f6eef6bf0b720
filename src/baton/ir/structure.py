"""Structural equality and hashing.

A program is spelled out as a stream of tokens in which each bound variable, and each computation that is met again,
is a number. Equal streams mean equal programs, up to the names of variables but not up to sharing.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import numpy as np
import xxhash

from baton.base.dims import Dim
from baton.base.errors import StructureError
from baton.ir import adt, expr, types
from baton.ir.functional import Function, If, Let, RefCreate, RefRead, RefWrite
from baton.ir.module import IRModule
from baton.ir.operator import Attrs
from baton.ir.relations import TypeRelation
from baton.runtime.ndarray import NDArray

_COMPUTATIONS = (expr.Call, Function, Let, If, RefCreate, RefRead, RefWrite, adt.Match)
_VARIABLES = (expr.Var, expr.GlobalVar, types.TypeVar, types.GlobalTypeVar, types.IncompleteType)


@dataclass
class _Binding:
    variables: Any


@dataclass
class _Definition:
    """A module's entry. Whether it shares a computation with another makes no difference to either."""

    value: Any


class _Speller:
    def __init__(self, map_free_vars: bool) -> None:
        self._map_free_vars = map_free_vars
        self._numbers: dict[object, int] = {}
        self._computations: dict[expr.Expr, int] = {}
        self._counter = count()
        self._digests: dict[expr.Constant, Hashable] = {}
        self.place: Any = None  # The expression that is being spelled.

    def tokens(self, root: Any) -> Iterator[Hashable]:
        stack = [root]
        while stack:
            item = stack.pop()
            token, *parts = self._open(item)
            stack.extend(reversed(parts))
            yield token

    def _open(self, item: Any) -> tuple[Any, ...]:
        """A token for `item`, and the parts that follow it."""
        if isinstance(item, _VARIABLES):
            key = item.vid if isinstance(item, expr.Var) else item
            if key in self._numbers:
                return (("seen", self._numbers[key]),)
            return ("free", _Binding([item])) if self._map_free_vars else (key,)
        if isinstance(item, expr.Expr):
            return self._expression(item)
        match item:
            case _Binding(variables):
                for variable in variables:
                    self._numbers[variable.vid if isinstance(variable, expr.Var) else variable] = next(self._counter)
                return "bind", [(type(variable).__name__, _detail(variable)) for variable in variables]
            case expr.Id():
                return (("seen", self._numbers[item]) if item in self._numbers else item,)
            case str() | None:
                return (("text", item),)
            case int() | float() | np.number() | np.bool_():  # 1 and 1.0 are one attribute, and NaN equals NaN.
                whole = isinstance(item, int) or float(item).is_integer()
                # In single precision, so that an attribute equals its copy from a constant or from Relay text.
                return (("number", str(int(item) if whole else np.float32(item))),)
            case Dim():
                return (("size", item.key),)
            case tuple() | list():
                return ("items", len(item)), *item
            case types.TensorType():
                return ((item.dtype, *(size.key if isinstance(size, Dim) else size for size in item.shape)),)
            case types.FuncType():
                return "FuncType", _Binding(item.type_params), (*item.children, *item.type_constraints)
            case TypeRelation():
                return ("TypeRelation", item.func.name, item.num_inputs), item.attrs, item.args
            case types.Type():
                return type(item).__name__, item.children
            case Attrs():
                return tuple(item.keys()), *vars(item).values()
            case Mapping():
                return "mapping", sorted(item.items(), key=lambda entry: str(getattr(entry[0], "name_hint", entry[0])))
            case NDArray() | np.ndarray():
                return (_digest(np.asarray(item)),)
        return self._declaration(item)

    def _expression(self, node: expr.Expr) -> tuple[Any, ...]:
        if isinstance(node, _COMPUTATIONS) or (isinstance(node, expr.Tuple) and node.fields):
            if node in self._computations:
                return (("seen", self._computations[node]),)
            self._computations[node], self.place = next(self._counter), node
        match node:
            case expr.Constant():
                if node not in self._digests:
                    self._digests[node] = _digest(node.value)
                return (self._digests[node],)
            case expr.Op():
                return (("operator", node.name),)
            case adt.Constructor():
                return (("constructor", node.belong_to.name_hint, node.name_hint),)
            case expr.Call(op=expr.Op()):
                return "Call", node.op, node.attrs, node.args
            case expr.Call():
                return "Call", node.op, node.attrs or None, node.type_args, node.args
            case Function():
                return "Function", *map(_Binding, (node.type_params, node.params)), node.ret_type, node.attrs, node.body
            case Let():
                return "Let", _Binding([node.var]), node.value, node.body
            case expr.TupleGetItem():
                return ("field", node.index), node.tuple_value
            case adt.Match():
                return ("Match", node.complete), node.data, node.clauses
        return type(node).__name__, node.children

    def _declaration(self, item: Any) -> tuple[Any, ...]:
        match item:
            case IRModule():
                names: list[Any] = [*item.type_definitions, *item.functions]
                names.sort(key=lambda name: name.name_hint)
                return "IRModule", _Binding(names), item.attrs, [_Definition(item[name]) for name in names]
            case _Definition():
                self._computations = {}
                return "definition", item.value
            case adt.TypeData():
                cases = [(case.name_hint, case.inputs) for case in item.constructors]
                return "TypeData", _Binding([item.header, *item.type_vars]), cases
            case adt.Clause():
                return "Clause", item.lhs, item.rhs
            case adt.PatternVar():
                return "PatternVar", _Binding([item.var])
            case adt.Pattern():
                return type(item).__name__, *vars(item).values()
        return (item,)


def _detail(variable: Any) -> Any:
    """What two variables must share for one to stand for the other."""
    if isinstance(variable, expr.Var):
        return variable.type_annotation
    return variable.name_hint if isinstance(variable, expr.GlobalVar | types.GlobalTypeVar) else variable.kind


def _digest(array: Any) -> Hashable:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return "tensor", array.dtype.name, array.shape, xxhash.xxh3_128_hexdigest(data.data)


def _difference(lhs: Any, rhs: Any, map_free_vars: bool) -> tuple[Any, ...] | None:
    left, right = _Speller(map_free_vars), _Speller(map_free_vars)
    for a, b in zip_longest(left.tokens(lhs), right.tokens(rhs)):
        if a != b:
            return (a, left.place), (b, right.place)
    return None


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """With `map_free_vars`, free variables may differ as bound ones may."""
    return _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if sides := _difference(lhs, rhs, map_free_vars):
        lines = [
            f"  {side} has {token!r}" + (f", in or after {_summary(place)}" if place else "")
            for side, (token, place) in zip(("lhs", "rhs"), sides, strict=True)
        ]
        raise StructureError("\n".join(["the two differ in structure:", *lines, f"lhs:\n{lhs}", f"rhs:\n{rhs}"]))


def _summary(node: expr.Expr) -> str:
    return (
        f"a call of {node.op.name}"
        if isinstance(node, expr.Call) and isinstance(node.op, expr.Op)
        else f"a {type(node).__name__}"
    )


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """Equal for equal programs, and the same in every process unless there are free variables that are not mapped."""
    digest = xxhash.xxh3_64()
    for token in _Speller(map_free_vars).tokens(node):
        digest.update((repr(token) if isinstance(token, str | tuple) else hex(hash(token))).encode(errors="replace"))
    return digest.intdigest() >> 1
