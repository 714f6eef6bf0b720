"""Every matrix product and convolution, as one operator: `result[M, N] = left[M, K] @ weights[K, N]`.

    geometry        which elements the rows and the steps along K are: a matrix product, a convolution
    algorithm       the loops around the register tile: direct, depthwise, Winograd, paired
    weight format   how the weights lie in memory, and how they get into registers
    micro-kernel    the instruction of the register tile

`choice` picks the last three for each `Layer`, by their cost in cycles. A transposed convolution is one convolution for
each phase of its stride. Attention, recurrent layers and weight gradients put `tile` and `blocking` to their own use.
"""

from baton.compiler.kernels.product import algorithms, microkernels, weight_formats
from baton.compiler.kernels.product.choice import Config, choose, default_config, knobs, workload
from baton.compiler.kernels.product.operator import Product

__all__ = [
    "Config",
    "Product",
    "algorithms",
    "choose",
    "default_config",
    "knobs",
    "microkernels",
    "weight_formats",
    "workload",
]
