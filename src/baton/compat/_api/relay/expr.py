"""What `tvm.relay.expr` has had besides the expressions that it has today."""

from baton.ir import Expr as ExprWithOp
from baton.ir import Expr as RelayExpr
from baton.ir import Function
