"""Templates for the heavy operators. Importing one registers it."""

from baton.compiler.kernels import (
    attention,
    columns,
    decode_attention,
    histogram,
    normalization,
    planar,
    product,
    recurrence,
    rounded_attention,
    rows,
    separable,
    sliding,
    trees,
    weight_gradient,
)
from baton.compiler.kernels.product import Config, choose, default_config, knobs, workload
from baton.compiler.kernels.registry import template_for

__all__ = [
    "Config",
    "attention",
    "choose",
    "columns",
    "decode_attention",
    "default_config",
    "histogram",
    "knobs",
    "normalization",
    "planar",
    "product",
    "recurrence",
    "rounded_attention",
    "rows",
    "separable",
    "sliding",
    "template_for",
    "trees",
    "weight_gradient",
    "workload",
]
