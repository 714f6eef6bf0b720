"""Giving each matrix product and convolution the algorithm that suits its shapes and the target."""

from baton.compiler import kernels
from baton.compiler.options import Options
from baton.compiler.passes.embeddings import share_embeddings
from baton.compiler.passes.expand import expand_operator
from baton.compiler.passes.high_products import shrink
from baton.compiler.passes.simplify import SHAPE_RULES
from baton.compiler.passes.zero_points import merge_offsets
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.attention import Attention
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul
from baton.ops.recurrence import Recurrence


def choose_algorithms(body: Expr, options: Options) -> Expr:
    target = options.target

    @rule(BatchMatmul, Convolution)
    def choose(call: Call) -> Expr:
        """matmul(x, w), conv(x, w) -> product(x, pack(w))"""
        return kernels.choose(call, target, options.precision, options.config(call))

    @rule(Recurrence)
    def pack_weights(call: Call) -> Expr | None:
        """recurrence(x, w) -> recurrence(x, pack(w))"""
        return kernels.recurrence.pack_weights(call, target, options.precision)

    @rule(Attention)
    def round_attention(call: Call) -> Expr | None:
        """attention(q, k, v) -> attention(q, k, v, rounded=True)"""
        return kernels.rounded_attention.choose(call, target) if options.precision == "fast" else None

    body = share_embeddings(body, options)
    choices = (choose, pack_weights, round_attention, *[shrink] * ("dsp" in target.features))
    return rewrite(body, Rules(*SHAPE_RULES, expand_operator, merge_offsets, *choices))
