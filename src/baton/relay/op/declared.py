"""Operators that a program declares for itself. Each needs a compute, or a pass that replaces it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from baton import te
from baton.base.dims import broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import BatonError, OpError, UnsupportedError
from baton.ir import Call, DictAttrs, Expr, Fusion, Op, TensorType, Tuple, TupleType, Type
from baton.ops.base import Operator, common_dtype, type_of
from baton.relay.op.strategy import Implemented, is_implemented

Relation = Callable[[Sequence[Any], Any], Type | None]

_RESULT = "baton.result"  # The attribute of a call that gives just one of its operator's results: which.
_RELATIONS: dict[str, Relation] = {
    "Identity": lambda types, _: types[0],
    "Broadcast": lambda types, _: TensorType(broadcast_shapes(*(t.shape for t in types)), common_dtype(*types)),
}


class _Declared(Operator):
    relation: ClassVar[list[Relation]]
    entries: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def adopt(cls, attrs: Any) -> Self:
        return cls(tuple(dict(attrs or {}).items()))

    def keys(self) -> list[str]:
        return [name for name, _ in self.entries]

    def explicit(self) -> dict[str, Any]:
        return dict(self.entries)

    def __getitem__(self, name: str) -> Any:
        return dict(self.entries)[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(DictAttrs(vars(self).get("entries")), name)

    def _ruled(self, types: Sequence[Type]) -> Type | None:
        """The type that its rule gives, if it has one."""
        if not self.relation and not is_implemented(self.op):
            raise OpError("it has no type rule", fix="give it one with add_type_rel")
        if self.relation and (result := self.relation[-1](types, DictAttrs(self.entries))) is None:
            raise OpError("its type rule gives no type for these inputs")
        return result if self.relation else None

    def _implemented(self, types: Sequence[Type]) -> Implemented:
        return Implemented(self.op, DictAttrs(self.entries), types, self._ruled(types))

    def infer(self, *types: Type) -> Type:
        whole = self._ruled(types) or self._implemented(types).type
        return whole.children[self[_RESULT]] if _RESULT in self.explicit() else whole

    def expand(self, *args: Expr) -> Expr | None:
        """A kernel has one result, so there is a call for each."""
        if not is_implemented(self.op):
            raise UnsupportedError(
                f"{self.op.name} is only declared; register a rule that legalizes it to other operators, or a compute"
            )
        if not isinstance(type_ := self.infer(*(arg.checked_type for arg in args)), TupleType):
            return None
        return Tuple([type(self)((*self.entries, (_RESULT, number)))(*args) for number in range(len(type_.fields))])

    def compute(self, *inputs: te.Tensor) -> te.Tensor:
        return self._implemented(list(map(type_of, inputs))).tensor(inputs, self.explicit().get(_RESULT, 0))

    def reference(self, *inputs: Array) -> Array:
        return self._implemented(list(map(type_of, inputs))).run(inputs)[int(self.explicit().get(_RESULT, 0))]


class DeclaredOp(Op):
    definition: type[_Declared]

    def set_num_inputs(self, n: int) -> None:
        self.definition.inputs = {f"input {i}": Type for i in range(n)}

    def add_argument(self, name: str, type: str, description: str) -> None:
        """Name the next input."""
        names = list(self.definition.inputs)
        position = next((i for i, old in enumerate(names) if old == f"input {i}"), len(names))
        self.definition.inputs = dict.fromkeys([*names[:position], name, *names[position + 1 :]], Type)

    def add_type_rel(self, rel_name: str, type_rel_func: Relation | None = None) -> None:
        """`type_rel_func(arg_types, attrs)` gives the result's type. "Identity" and "Broadcast" need none."""
        if type_rel_func is None and rel_name not in _RELATIONS:
            raise BatonError(
                f"there is no type relation named {rel_name!r}; give a function, or use {' or '.join(_RELATIONS)}"
            )
        self.definition.relation.append(type_rel_func or _RELATIONS[rel_name])

    def set_support_level(self, level: int) -> None:
        vars(self)["support_level"] = level

    def set_attrs_type_key(self, key: str) -> None:
        vars(self)["attrs_type_key"] = key


def register(op_name: str, describe: str = "") -> None:
    """Declare an operator. `get(op_name)` then gives the object on which to set its inputs and type rule."""
    if op_name in Op.registry:
        raise BatonError(f"there is already an operator named {op_name!r}")
    definition: Any = type(
        op_name, (_Declared,), {"__doc__": describe, "is_built_in": False, "inputs": {}, "relation": []}
    )
    definition.op = DeclaredOp(
        op_name, definition, Fusion.OPAQUE, lambda *args, **attrs: Call(definition.op, args, attrs)
    )
    Op.registry[op_name] = definition.op
