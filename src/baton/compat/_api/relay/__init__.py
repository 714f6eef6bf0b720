"""What `tvm.relay` has besides `baton.relay`: older spellings, and TVM's other paths to the same names."""

from baton.compat._api.relay.base import astext, pretty_print
from baton.ir import Expr as ExprWithOp
from baton.ir import Expr as RelayExpr
from baton.ir import Function as BaseFunc
from baton.ir import IRModule as Module
from baton.ir import TypeKind as Kind
