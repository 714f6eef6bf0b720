"""Distributions with one outcome. `test_sampling.py` has the others."""

import numpy as np
from frontends.onnx.case import case, tensor

CASES = [
    case(
        "y = RandomUniform<shape=[2, 3], low=2.0, high=2.0>() z = RandomUniformLike<high=0.0>(x)", until=21, x=tensor(3)
    ),
    case(
        "y = RandomNormal<shape=[2], mean=3.0, scale=1e-9, dtype=11>() z = RandomNormalLike<scale=1e-9>(x) "
        "w = Cast<to=1>(y)",
        until=21,
        x=tensor(("n", 3)),
    ),
    # onnxruntime gives 1 with the chance 1 - p, against the specification, so only the sum can be compared.
    case("b = Bernoulli(p) y = ReduceSum(b)", until=21, p=np.float32([0, 1, 1, 0])),
    case("y = Multinomial<sample_size=3>(x)", until=21, x=np.float32([[-99, 0, -99], [5, -99, -99]])),
]
