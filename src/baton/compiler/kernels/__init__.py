"""Templates for the heavy operators. Importing one registers it."""

from baton.compiler.kernels import attention, product, recurrence, rows, sliding, tally, weight_gradient
from baton.compiler.kernels.product import Config, choose, default_config, knobs, workload
from baton.compiler.kernels.registry import template_for

__all__ = [
    "Config",
    "attention",
    "choose",
    "default_config",
    "knobs",
    "product",
    "recurrence",
    "rows",
    "sliding",
    "tally",
    "template_for",
    "weight_gradient",
    "workload",
]
