"""Giving each matrix product and convolution the algorithm that suits its shapes and the target."""

from baton import kernels
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul
from baton.ops.recurrence import Recurrence
from baton.passes.configs import chosen
from baton.passes.expand import expand_operator
from baton.passes.simplify import SHAPE_RULES
from baton.target import Target


def choose_algorithms(body: Expr, target: Target, exact: bool) -> Expr:
    @rule(BatchMatmul, Convolution)
    def prepare(call: Call) -> Expr:
        if target.scalar:
            return kernels.scalar.prepare(call)
        return kernels.prepare(call, target, exact, chosen(call, target, exact))

    @rule(Recurrence)
    def pack_weights(call: Call) -> Expr | None:
        return kernels.recurrence.pack_weights(call, target)

    return rewrite(body, Rules(*SHAPE_RULES, expand_operator, prepare, pack_weights))
