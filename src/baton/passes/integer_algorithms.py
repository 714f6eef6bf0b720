"""Giving each product of 8-bit operands the template that suits its shapes and the target."""

from baton import ir
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.kernels.integer import prepare_integers
from baton.ops.binary import Add, Subtract
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul
from baton.passes.expand import expand_operator
from baton.passes.matching import operands
from baton.passes.simplify import SHAPE_RULES, drop_neutral_operand
from baton.target import Target


@rule(Add)
def merge_offsets(call: Call) -> Expr | None:
    """The bias takes in the term of the zero point."""
    for difference, bias in operands(call, Add) if call.tensor_type.dtype == "int32" else ():
        match difference, bias:
            case Call(attrs=Subtract(), args=[sums, Constant() as term]), Constant():
                return sums + (bias - term) if sums.checked_type == call.checked_type else None
    return None


def choose_integer_algorithms(body: Expr, target: Target) -> Expr:
    @rule(BatchMatmul, Convolution)
    def prepare(call: Call) -> Expr | None:
        return prepare_integers(call, target)

    if not any(isinstance(node, Call) and _is_integer_product(node) for node in ir.post_order(body)):
        return body
    return rewrite(body, Rules(*SHAPE_RULES, expand_operator, drop_neutral_operand, merge_offsets, prepare))


def _is_integer_product(call: Call) -> bool:
    return isinstance(call.attrs, BatchMatmul | Convolution) and call.tensor_type.dtype == "int32"
