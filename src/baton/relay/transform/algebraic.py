"""Passes that simplify and combine tensor operators."""

from collections.abc import Callable
from functools import partial

from baton import ir
from baton.compiler.passes.bindings import is_sealed
from baton.compiler.passes.fold_padding import fold_padding
from baton.ir import Expr, Function, IRModule
from baton.relay.passes import combine_parallel
from baton.relay.passes.canonicalize_cast import canonicalize_casts
from baton.relay.passes.canonicalize_ops import canonicalize_ops
from baton.relay.passes.fast_math import use_fast_math
from baton.relay.passes.fold_scale_axis import fold_scales_backward, fold_scales_forward
from baton.relay.passes.reciprocals import multiply_by_reciprocals
from baton.relay.passes.simplify_expr import simplify_after_layouts, simplify_expressions
from baton.relay.passes.simplify_inference import simplify_inference
from baton.relay.transform.functional import FoldConstant
from baton.relay.transform.manager import FunctionPass, Sequential, on_functions

__all__ = [
    "BackwardFoldScaleAxis",
    "BatchingOps",
    "CanonicalizeCast",
    "CanonicalizeOps",
    "CombineParallelBatchMatmul",
    "CombineParallelConv2D",
    "CombineParallelDense",
    "DivToMul",
    "FastMath",
    "FoldExplicitPadding",
    "FoldScaleAxis",
    "ForwardFoldScaleAxis",
    "SimplifyExpr",
    "SimplifyExprPostAlterOp",
    "SimplifyInference",
]


def _is_reserved(node: Expr) -> bool:
    """Whether `node` is a function whose operators someone counts on finding as they are."""
    return isinstance(node, Function) and (
        "Composite" in node.attrs or "PartitionedFromPattern" in node.attrs or is_sealed(node)
    )


def _on_bodies(name: str, opt_level: int, change: Callable[[Expr], Expr]) -> FunctionPass:
    def run(function: Function, _: IRModule) -> Function:
        reserved = filter(_is_reserved, ir.post_order(function.body))
        names = {node: ir.Var("reserved", node.checked_type) for node in reserved}
        if not names:
            return function.with_body(change(function.body))
        body = change(ir.substitute(function.body, names))
        return function.with_body(ir.substitute(body, {name: node for node, name in names.items()}))

    return on_functions(name, opt_level, run)


def SimplifyExpr() -> FunctionPass:
    """Merge runs of reshapes, transposes, casts and constant operands, and drop the operators that do nothing."""
    return _on_bodies("SimplifyExpr", 0, simplify_expressions)


def SimplifyExprPostAlterOp() -> FunctionPass:
    """The part of `SimplifyExpr` that is safe once layouts are chosen."""
    return _on_bodies("SimplifyExprPostAlterOp", 0, simplify_after_layouts)


def SimplifyInference() -> FunctionPass:
    """Drop dropout, and expand batch, layer, instance, group and L2 normalization."""
    return _on_bodies("SimplifyInference", 0, simplify_inference)


def CanonicalizeOps() -> FunctionPass:
    """Replace `nn.bias_add` by `add`."""
    return _on_bodies("CanonicalizeOps", 3, canonicalize_ops)


def CanonicalizeCast() -> FunctionPass:
    """Repeat a widening cast for each elementwise operator that uses it, so that the two can be fused."""
    return _on_bodies("CanonicalizeCast", 3, canonicalize_casts)


def FastMath() -> FunctionPass:
    """Replace exp, erf, tanh and softmax by their `fast_` namesakes."""
    return _on_bodies("FastMath", 4, use_fast_math)


def FoldExplicitPadding() -> FunctionPass:
    """Fold an `nn.pad` into the convolution or pool that follows it."""
    return _on_bodies("FoldExplicitPadding", 0, fold_padding)


def BackwardFoldScaleAxis() -> FunctionPass:
    """Move a constant factor for each channel into the weights of the layers before it."""
    return _on_bodies("BackwardFoldScaleAxis", 3, fold_scales_backward)


def ForwardFoldScaleAxis() -> FunctionPass:
    """Move a constant factor for each channel into the weights of the layers after it."""
    return _on_bodies("ForwardFoldScaleAxis", 3, fold_scales_forward)


def FoldScaleAxis() -> Sequential:
    """Both directions, and then `FoldConstant`. Like any sequence, it runs those that the opt level allows."""
    return Sequential([BackwardFoldScaleAxis(), ForwardFoldScaleAxis(), FoldConstant()], name="FoldScaleAxis")


def _combining(name: str, combiner: combine_parallel.Combiner, min_branches: int) -> FunctionPass:
    return _on_bodies(name, 4, partial(combine_parallel.combine_parallel, combiner=combiner, min_branches=min_branches))


def CombineParallelConv2D(min_num_branches: int = 3) -> FunctionPass:
    """Compute convolutions that differ only in their output channels, and read the same data, as one."""
    return _combining("CombineParallelConv2D", combine_parallel.Convolutions(), min_num_branches)


def CombineParallelDense(min_num_branches: int = 3, to_batch: bool = True) -> FunctionPass:
    """Compute dense layers that read the same data as a batched product, or without `to_batch` as one wide layer."""
    combiner = combine_parallel.DenseBatch() if to_batch else combine_parallel.DenseLayers()
    return _combining("CombineParallelDense", combiner, min_num_branches)


def CombineParallelBatchMatmul(min_num_branches: int = 3) -> FunctionPass:
    """Compute batched matrix products that have the same first operand as one."""
    return _combining("CombineParallelBatchMatmul", combine_parallel.BatchProducts(), min_num_branches)


def BatchingOps() -> Sequential:
    """The three CombineParallel passes."""
    return Sequential([CombineParallelConv2D(), CombineParallelDense(), CombineParallelBatchMatmul()])


def DivToMul() -> FunctionPass:
    """Turn division by a floating-point constant into multiplication, where the reciprocal is finite."""
    return _on_bodies("DivToMul", 0, multiply_by_reciprocals)
