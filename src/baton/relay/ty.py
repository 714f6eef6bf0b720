"""Types."""

from baton.base import dims
from baton.ir import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
)
from baton.ir.relations import TypeRelation

__all__ = [
    "Any",
    "FuncType",
    "GlobalTypeVar",
    "IncompleteType",
    "RefType",
    "ShapeVar",
    "TensorType",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeKind",
    "TypeRelation",
    "TypeVar",
    "is_dynamic",
    "scalar_type",
]

Any = dims.Unknown


def ShapeVar(name: str) -> TypeVar:
    return TypeVar(name, TypeKind.ShapeVar)


def scalar_type(dtype: str) -> TensorType:
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    if isinstance(tensor_type, TensorType):
        return any(isinstance(size, dims.Dim) for size in tensor_type.shape)
    return any(map(is_dynamic, tensor_type.children))
