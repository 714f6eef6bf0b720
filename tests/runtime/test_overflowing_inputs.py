"""A finite number that the declared type cannot hold is refused, wherever a value is converted."""

import numpy as np
import pytest

import baton
from baton import relay
from baton.base.errors import InputError
from baton.relay.backend.graph_executor import GraphModule
from baton.runtime import ndarray


def module_of(dtype):
    return baton.IRModule.from_expr(relay.copy(relay.var("x", shape=(2,), dtype=dtype)))


def executor(module):
    return GraphModule(relay.build(module, "llvm")["default"](ndarray.Device()))


WAYS = {
    "run": lambda module, x: baton.compile(module).run({"x": x}),
    "params": lambda module, x: baton.compile(module, params={"x": x}),
    "calibration samples": lambda module, x: baton.quantize(module, [{"x": x}]),
    "set_input": lambda module, x: executor(module).set_input("x", x),
    "copyfrom": lambda module, x: executor(module).get_input("x").copyfrom(x),
    "relay params": lambda module, x: relay.build(module, "llvm", params={"x": x}),
    "vm": lambda module, x: relay.create_executor("vm", module).evaluate()(x),
    "interpreter": lambda module, x: relay.create_executor("debug", module).evaluate()(x),
}


@pytest.mark.parametrize("way", WAYS)
def test_value_beyond_the_range_is_refused(way):
    with pytest.raises(InputError, match=r"holds -1e\+39, which is beyond the range of float32"):
        WAYS[way](module_of("float32"), np.array([1, -1e39]))


@pytest.mark.parametrize(
    ("dtype", "value"), [("float16", np.float32(65520)), ("float16", 70000), ("bfloat16", np.float32(3.4e38))]
)
def test_half_precision(dtype, value):
    with pytest.raises(InputError, match=f"beyond the range of {dtype}"):
        baton.compile(module_of(dtype)).run({"x": np.array([value, value])})


@pytest.mark.parametrize("values", [[np.inf, -np.inf], [np.nan, 65519.0], [1e-300, -65504.0]])
def test_what_merely_rounds_or_was_not_finite_passes(values):
    [result] = baton.compile(module_of("float16")).run({"x": np.array(values)}).values()
    np.testing.assert_array_equal(result, np.float16(values))
