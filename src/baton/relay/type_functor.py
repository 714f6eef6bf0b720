"""Visitors for types."""

import re
from typing import Any

from baton import ir
from baton.base.errors import BatonError

__all__ = ["TypeFunctor", "TypeMutator", "TypeVisitor"]


class TypeFunctor:
    """`visit` calls the method for a type's kind, such as `visit_tensor_type`."""

    def visit(self, typ: ir.Type | ir.TypeData) -> Any:
        if not isinstance(typ, ir.Type | ir.TypeData):
            raise BatonError(f"only a type can be visited, not {type(typ).__name__}")
        return getattr(self, "visit" + re.sub("[A-Z]", r"_\g<0>", type(typ).__name__).lower())(typ)

    def _default(self, typ: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no method for a {type(typ).__name__}")

    def _dispatch(self, typ: Any) -> Any:
        return self._default(typ)

    visit_func_type = visit_global_type_var = visit_incomplete_type = visit_ref_type = visit_tensor_type = _dispatch
    visit_tuple_type = visit_type_call = visit_type_data = visit_type_relation = visit_type_var = _dispatch


class TypeVisitor(TypeFunctor):
    def _default(self, typ: Any) -> Any:
        parts = (typ.header, *typ.type_vars) if isinstance(typ, ir.TypeData) else typ.children
        for part in (*getattr(typ, "type_params", ()), *getattr(typ, "type_constraints", ()), *parts):
            self.visit(part)


class TypeMutator(TypeFunctor):
    def _default(self, typ: Any) -> Any:
        if isinstance(typ, ir.TypeData):
            return ir.TypeData(self.visit(typ.header), map(self.visit, typ.type_vars), typ.constructors)
        if isinstance(typ, ir.FuncType):
            params, constraints = list(map(self.visit, typ.type_params)), list(map(self.visit, typ.type_constraints))
            return ir.FuncType(map(self.visit, typ.arg_types), self.visit(typ.ret_type), params, constraints)
        return typ.map(self.visit)
