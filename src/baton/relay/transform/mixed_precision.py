"""Which operators `ToMixedPrecision` narrows.

A rule takes a call and the narrow type, and returns a category, the type to accumulate in, and the result's type.
Register one at a level above 10 to replace Baton's.
"""

from collections.abc import Callable, Iterable
from typing import Any

from baton.ir import Call, Op
from baton.ops.annotation import Annotation
from baton.ops.base import Movement
from baton.ops.binary import Comparison
from baton.ops.convolution import Filtering
from baton.ops.pooling import Pool
from baton.ops.resize import Resize, Scaling
from baton.ops.shape import Reshaping
from baton.relay.op.op import register_mixed_precision_conversion
from baton.relay.passes.mixed_precision import Category, fits

__all__ = [
    "DEFAULT_ALWAYS_LIST",
    "DEFAULT_FOLLOW_LIST",
    "DEFAULT_NEVER_LIST",
    "MIXED_PRECISION_ALWAYS",
    "MIXED_PRECISION_FOLLOW",
    "MIXED_PRECISION_NEVER",
    "generic_always_op",
    "generic_follow_op",
    "generic_never_op",
    "get_generic_out_dtypes",
    "register_func_to_op_list",
    "register_mixed_precision_conversion",
]

Rule = Callable[[Call, str], list[Any]]

MIXED_PRECISION_ALWAYS, MIXED_PRECISION_FOLLOW, MIXED_PRECISION_NEVER = map(int, Category)


def _operators(*families: type, names: str = "") -> list[str]:
    members = [name for name, op in Op.registry.items() if issubclass(op.definition, families)]
    return sorted({*members, *(Op.get(name).name for name in names.split())})


# Products of matrices, where the time goes. Baton's kernels keep their sums in float32 whatever the operands are.
DEFAULT_ALWAYS_LIST = _operators(Filtering, names="nn.dense nn.matmul nn.batch_matmul nn.contrib_dense_pack")

# Operators that move, pick or bound values, and the arithmetic between layers.
DEFAULT_FOLLOW_LIST = _operators(
    *(Annotation, Comparison, Movement, Pool, Reshaping, Resize, Scaling),
    names="""
    copy layout_transform split stack tile repeat reverse slice_like reshape_like broadcast_to_like
    gather gather_nd nn.mirror_pad nn.dilate nn.dropout
    nn.depth_to_space nn.space_to_depth nn.space_to_batch_nd nn.batch_to_space_nd
    dyn.reshape dyn.squeeze dyn.expand_dims dyn.tile dyn.broadcast_to dyn.strided_slice
    zeros ones zeros_like ones_like shape_of ndarray_size
    where clip maximum minimum max min argmax argmin abs negative sign
    nn.global_max_pool1d nn.global_max_pool2d nn.global_max_pool3d
    nn.adaptive_max_pool1d nn.adaptive_max_pool2d nn.adaptive_max_pool3d
    add subtract multiply divide sqrt nn.bias_add nn.batch_norm
    nn.relu nn.leaky_relu nn.prelu baton.gelu sigmoid tanh fast_tanh
    """,
)

# All others: exponentials, long sums, rounding, and whatever works on coordinates.
DEFAULT_NEVER_LIST = sorted(
    {name for name, op in Op.registry.items() if op.definition.is_built_in}
    - {*DEFAULT_ALWAYS_LIST, *DEFAULT_FOLLOW_LIST}
)


def register_func_to_op_list(list_ops: Iterable[str]) -> Callable[[Rule], Rule]:
    """A decorator that makes a function the rule of all these operators."""

    def register(rule: Rule) -> Rule:
        for name in list_ops:
            register_mixed_precision_conversion(name, rule)
        return rule

    return register


def get_generic_out_dtypes(call_node: Call, mixed_precision_type: str) -> list[str]:
    """The type to accumulate in, and the result's."""
    return [mixed_precision_type, mixed_precision_type]


@register_func_to_op_list(DEFAULT_ALWAYS_LIST)
def generic_always_op(call_node: Call, mixed_precision_type: str) -> list[Any]:
    return [MIXED_PRECISION_ALWAYS, *get_generic_out_dtypes(call_node, mixed_precision_type)]


@register_func_to_op_list(DEFAULT_FOLLOW_LIST)
def generic_follow_op(call_node: Call, mixed_precision_type: str) -> list[Any]:
    """A `clip` whose bounds the narrow type cannot hold keeps its types."""
    numbers = [float(call_node.attrs[name]) for name in ("a_min", "a_max") if name in vars(call_node.attrs)]
    category = MIXED_PRECISION_NEVER if numbers and not fits(numbers, mixed_precision_type) else MIXED_PRECISION_FOLLOW
    return [category, *get_generic_out_dtypes(call_node, mixed_precision_type)]


@register_func_to_op_list(DEFAULT_NEVER_LIST)
def generic_never_op(call_node: Call, mixed_precision_type: str) -> list[Any]:
    return [MIXED_PRECISION_NEVER, *get_generic_out_dtypes(call_node, mixed_precision_type)]
