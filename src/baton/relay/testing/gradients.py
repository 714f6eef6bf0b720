"""Checking a gradient against finite differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError
from baton.ops import interpreter
from baton.relay.backend.executors import executor_for
from baton.relay.testing.helpers import enabled_targets, run_infer_type
from baton.relay.transform import gradient

__all__ = ["check_grad"]


def random_input(t: ir.TensorType, scale: float = 1, mean: float = 0, rng: np.random.Generator | None = None) -> Array:
    values = mean + scale * (rng or np.random).standard_normal(t.concrete_shape)
    return np.asarray(values).astype(dtypes.to_numpy(t.dtype))


def check_grad(
    func: ir.Function,
    inputs: Sequence[Any] | None = None,
    test_inputs: Sequence[Any] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Sequence[tuple[Any, Any]] | None = None,
    executor_kind: str = "debug",
) -> None:
    """Assert that the `gradient` of `func` agrees with central differences of step `eps`, which the interpreter takes.

    Without `inputs`, they are normal numbers around `mean`, the same each time. Their `scale` is by default `10 * eps`,
    so that float32 can hold the step. `test_inputs` are those among the `inputs` whose gradients are checked.
    """
    func, rng = run_infer_type(func), np.random.default_rng(0)
    if inputs is None:
        inputs = [random_input(p.tensor_type, 10 * eps if scale is None else scale, mean, rng) for p in func.params]
    checked = [i for i, x in enumerate(inputs) if test_inputs is None or any(x is other for other in test_inputs)]
    if not checked:
        raise ArgumentError("there is nothing to check: test_inputs must be some of the very arrays in inputs")
    backward, found = gradient(func, mode=mode), []
    for target, device in target_devices or enabled_targets():
        found.append(executor_for(executor_kind)(None, device, target).evaluate(backward)(*inputs)[1])
    arrays = [np.array(x, dtypes.to_numpy(p.tensor_type.dtype)) for x, p in zip(inputs, func.params, strict=True)]
    for position in checked:
        expected = _differences(func, arrays, position, eps, whole=mode == "first_order")
        for gradients in found:
            message = f"the gradient for %{func.params[position].name_hint}, against finite differences"
            np.testing.assert_allclose(dtypes.widen(gradients[position].numpy()), expected, rtol, atol, err_msg=message)


def _differences(func: ir.Function, arrays: list[Array], position: int, eps: float, *, whole: bool) -> Array:
    function, x = interpreter.evaluate(func), arrays[position]
    slopes = np.zeros(x.shape)

    def flat(value: Any) -> Array:
        if isinstance(value, tuple):
            return np.concatenate([np.zeros(0), *map(flat, value if whole else value[:1])])
        return np.array(value if value.dtype.name in dtypes.FLOATS else (), np.float64).ravel()

    for index in np.ndindex(x.shape) if x.dtype.name in dtypes.FLOATS else ():
        middle, sides = x[index], []
        for step in eps, -eps:
            x[index] = float(middle) + step
            sides.append((float(x[index]), flat(interpreter.call(function, arrays))))
        x[index] = middle
        (high, above), (low, below) = sides
        slopes[index] = (above - below).sum() / (high - low or 2 * eps)  # The step as it was rounded.
    return slopes
