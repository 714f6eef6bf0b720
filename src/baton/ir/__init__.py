"""The graph language, which is Relay: types, expressions, the operator registry, inference and text."""

from baton.ir.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op, Tuple, TupleGetItem, Var, const, var
from baton.ir.functional import Function, If, Let, RefCreate, RefRead, RefWrite
from baton.ir.infer import infer_types
from baton.ir.module import IRModule
from baton.ir.node import DictAttrs, Node
from baton.ir.operator import Attrs, Fusion, operator
from baton.ir.printer import to_text
from baton.ir.rewrite import Rule, Rules, Sharing, rewrite, rule, substitute
from baton.ir.span import SourceName, Span, located
from baton.ir.structure import assert_structural_equal, structural_equal, structural_hash
from baton.ir.traversal import Steps, drive, free_vars, leaves, post_order
from baton.ir.types import (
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

__all__ = [
    "Attrs",
    "Call",
    "Clause",
    "Constant",
    "Constructor",
    "DictAttrs",
    "Expr",
    "FuncType",
    "Function",
    "Fusion",
    "GlobalTypeVar",
    "GlobalVar",
    "IRModule",
    "If",
    "IncompleteType",
    "Let",
    "Match",
    "Node",
    "Op",
    "Pattern",
    "PatternConstructor",
    "PatternTuple",
    "PatternVar",
    "PatternWildcard",
    "RefCreate",
    "RefRead",
    "RefType",
    "RefWrite",
    "Rule",
    "Rules",
    "Sharing",
    "SourceName",
    "Span",
    "Steps",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeData",
    "TypeKind",
    "TypeVar",
    "Var",
    "assert_structural_equal",
    "const",
    "drive",
    "free_vars",
    "infer_types",
    "leaves",
    "located",
    "operator",
    "post_order",
    "rewrite",
    "rule",
    "structural_equal",
    "structural_hash",
    "substitute",
    "to_text",
    "var",
]
