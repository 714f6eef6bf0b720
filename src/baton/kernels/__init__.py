"""Templates for the heavy operators, and the choice among them."""

from baton.kernels import (
    attention,
    direct_conv,
    integer,
    matmul,
    paired,
    recurrence,
    rows,
    scalar,
    sliding,
    tally,
    weight_gradient,
    winograd,
)
from baton.kernels.choice import Config, default_config, knobs, prepare, workload
from baton.kernels.registry import template_for

__all__ = [
    "Config",
    "attention",
    "default_config",
    "direct_conv",
    "integer",
    "knobs",
    "matmul",
    "paired",
    "prepare",
    "recurrence",
    "rows",
    "scalar",
    "sliding",
    "tally",
    "template_for",
    "weight_gradient",
    "winograd",
    "workload",
]
