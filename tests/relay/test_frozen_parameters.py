"""A new value for a parameter that was bound at build time is never passed over."""

import numpy as np
import pytest

from baton import BatonError, IRModule, relay
from baton.relay.backend import vm
from baton.relay.backend.graph_executor import GraphModule
from baton.relay.backend.library import load_module
from baton.runtime import ndarray

X, W = np.float32([1, 2, 3]), np.float32([4, 5, 6])
REFUSAL = "'w' was bound to another value"


def product():
    return IRModule.from_expr(relay.var("x", shape=(3,)) * relay.var("w", shape=(3,)))


@pytest.mark.parametrize("kind", ["graph", "aot"])
def test_an_executor_takes_only_the_bound_value(kind, tmp_path):
    built = relay.build(product(), "llvm", executor=kind, params={"w": ndarray.array(W)})
    built.export_library(tmp_path / "model.so")
    for library in (built, load_module(tmp_path / "model.so")):
        executor = GraphModule(library["default"](ndarray.cpu()))
        executor.run(x=X, w=W)
        np.testing.assert_equal(executor.get_output(0).numpy(), X * W)
        with pytest.raises(BatonError, match=REFUSAL):
            executor.set_input(x=X, w=-W)
        with pytest.raises(BatonError, match=REFUSAL):
            executor.load_params(relay.save_param_dict({"w": -W}))


def test_the_virtual_machine_takes_only_the_bound_value():
    executable = vm.compile(product(), "llvm", params={"w": W})
    machine = vm.VirtualMachine(vm.Executable.load_exec(*executable.save()))
    np.testing.assert_equal(machine.run(x=X, w=W).numpy(), X * W)
    with pytest.raises(BatonError, match=REFUSAL):
        machine.run(x=X, w=-W)
