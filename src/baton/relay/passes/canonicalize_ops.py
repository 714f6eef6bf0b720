"""Writing `nn.bias_add` as the broadcast addition that it is."""

from baton.compiler.passes.matching import with_trailing_axes
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.convolution import BiasAdd


@rule(BiasAdd)
def add_for_bias_add(call: Call) -> Expr | None:
    """bias_add(x, b) -> x + expand_dims(b)"""
    data, bias = call.args
    rank = data.tensor_type.rank
    return data + with_trailing_axes(bias, rank - 1 - call.attrs.axis % rank)


def canonicalize_ops(body: Expr) -> Expr:
    return rewrite(body, Rules(add_for_bias_add))
