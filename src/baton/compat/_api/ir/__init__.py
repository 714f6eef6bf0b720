"""`tvm.ir`."""

import sys

from baton.compat._api.ir import container, transform
from baton.compat._api.ir.container import Array, Map
from baton.compat._api.ir.nodes import make_node
from baton.compiler.passes.integers.affine import AffineType, TensorAffineType, TupleAffineType
from baton.ir import (
    Attrs,
    Constructor,
    DictAttrs,
    FuncType,
    GlobalTypeVar,
    GlobalVar,
    IncompleteType,
    IRModule,
    Node,
    Op,
    SourceName,
    Span,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    TypeKind,
    TypeVar,
    assert_structural_equal,
    structural_equal,
    structural_hash,
)
from baton.ir import Expr as BaseExpr
from baton.ir import Expr as RelayExpr
from baton.ir import Function as BaseFunc
from baton.ir import RefType as RelayRefType
from baton.ir.relations import EnvFunc, TypeRelation
from baton.ir.te.variables import Range
from baton.meta_schedule.stored import load_json, save_json
from baton.relay.op import register_op_attr
from baton.relay.transform import instrument
from baton.te.tir import PrimExpr

# TVM spreads these names over several modules.
adt = affine_type = attrs = base = expr = function = module = op = tensor_type = type = type_relation = sys.modules[
    __name__
]
