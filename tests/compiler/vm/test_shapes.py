"""Sizes that are not known until the program runs."""

import numpy as np
import pytest
from compiler.vm.samples import INT, EveryOther, ReversedIfOdd, count, machine, ones_of_shape

import baton
from baton import ir, relay
from baton.base.dims import ANY, Symbol
from baton.ops.shape import Reshape


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_one_compile_serves_every_shape():
    x, y = ir.var("x", shape=(ANY, 2)), ir.var("y", shape=(ANY, ANY))
    executable = relay.vm.compile(ir.Function([x, y], x * y))
    assert "Regions: 1, of which 0" in executable.stats
    vm = relay.vm.VirtualMachine(executable)
    for a, b in [((3, 2), (3, 2)), ((1, 2), (5, 1)), ((0, 2), (0, 2))]:
        np.testing.assert_array_equal(vm.run(ramp(*a), ramp(*b)).numpy(), ramp(*a) * ramp(*b))
    with pytest.raises(baton.BatonError, match=r"do not suit multiply.*x\[0\] = 3.*y\[0\] = 4"):
        vm.run(ramp(3, 2), ramp(4, 2))


def test_a_loop_grows_its_tensor():
    rows = ir.TensorType((ANY,), "int32")
    n, i, so_far, loop = ir.Var("n", INT), ir.Var("i", INT), ir.Var("so_far", rows), ir.Var("loop")
    longer = relay.concatenate([so_far, relay.reshape(i * i, (1,))], 0)
    step = ir.Function([i, so_far], ir.If(i < n, loop(i + 1, longer), so_far), rows)
    program = ir.Function([n], ir.Let(loop, step, loop(ir.const(1), ir.const([0]))))
    assert machine(program).run(6).numpy().tolist() == [0, 1, 4, 9, 16, 25]


def test_a_named_size_reaches_regions_whose_inputs_lack_it():
    n = Symbol("n")
    x, flag = ir.var("x", shape=(n, 2)), ir.var("flag", "bool")
    flat = Reshape((2 * n,))(x + x)
    program = ir.Function([x, flag], ir.If(flag, Reshape((2, n))(flat), Reshape((2, n))(-flat)))
    np.testing.assert_array_equal(machine(program).run(ramp(5, 2), False).numpy(), -2 * ramp(2, 5))


def test_each_call_gives_a_named_size_its_own_value():
    p, x, y = ir.var("p", shape=(n := Symbol("n"),)), ir.var("x", shape=(ANY,)), ir.var("y", shape=(ANY,))
    column = ir.GlobalVar("column")
    body = ir.Tuple([-column(x), -column(y)])
    module = ir.IRModule({column: ir.Function([p], Reshape((n, 1))(p)), "main": ir.Function([x, y], body)})
    assert [field.shape for field in machine(module).run(ramp(2), ramp(5))] == [(2, 1), (5, 1)]
    outputs = baton.compile(module).run({"x": ramp(2), "y": ramp(5)})
    assert [output.shape for output in outputs.values()] == [(2, 1), (5, 1)]


def test_a_shape_comes_from_data():
    sizes = ir.var("sizes", shape=(2,), dtype="int64")
    model = baton.compile(ir.IRModule.from_expr(ones_of_shape(sizes - 1)))
    np.testing.assert_array_equal(model.run({"sizes": [3, 4]})["out0"], np.ones((2, 3)))
    with pytest.raises(baton.BatonError, match=r"\[-1, 3\], and sizes cannot be negative"):
        model.run({"sizes": [0, 4]})
    with pytest.raises(baton.BatonError, match="memory"):
        model.run({"sizes": [2**40, 2**40]})


def test_a_shape_that_follows_from_other_shapes_cuts_no_region():
    x = ir.var("x", shape=(ANY, 3))
    program = ir.Function([x], ones_of_shape(relay.shape_of(x)) + x)
    assert (count(program, "region"), count(program, "measure")) == (1, 0)
    np.testing.assert_array_equal(machine(program).run(ramp(4, 3)).numpy(), ramp(4, 3) + 1)


@pytest.mark.parametrize("reloaded", [False, True])
def test_operators_that_need_fixed_sizes_are_compiled_for_each_shape(reloaded, tmp_path):
    x = ir.var("x", shape=(ANY,))
    model = baton.compile(ir.IRModule.from_expr(ReversedIfOdd()(EveryOther()(x + x)) + 1.0))
    if reloaded:
        model.save(tmp_path / "model.baton")
        model = baton.load_compiled(tmp_path / "model.baton")
    for length, expected in [(4, [1, 5]), (6, [9, 5, 1]), (4, [1, 5])]:
        assert model.run({"x": ramp(length)})["out0"].tolist() == expected


def test_a_declared_size_is_checked_where_a_kernel_relies_on_it():
    x, p = ir.var("x", shape=(ANY,)), ir.var("p", shape=(3,))
    vm = machine(ir.Function([x], ir.Function([p], p + p)(-x)))
    np.testing.assert_array_equal(vm.run(ramp(3)).numpy(), -2 * ramp(3))
    with pytest.raises(baton.BatonError, match=r"has shape \[2\], and the model expects \[3\]"):
        vm.run(ramp(2))


def test_two_symbolic_sizes_broadcast_as_in_numpy():
    x, y = (relay.var(name, shape=(Symbol(f"{name} rows"), 3)) for name in "xy")
    body = x + y
    for _ in range(40):  # The size must not grow with each use.
        body = relay.maximum(body, y) - x
    model = baton.compile(baton.IRModule.from_expr(relay.Function([x, y], body)))
    for rows in [(0, 1), (1, 0), (0, 0), (1, 1), (1, 5), (5, 1), (5, 5)]:
        a, b = np.zeros((rows[0], 3), "float32"), np.arange(3 * rows[1], dtype="float32").reshape(-1, 3)
        np.testing.assert_array_equal(model.run({"x": a, "y": b})["out0"], a + b, strict=True)
    with pytest.raises(baton.BatonError, match="do not suit add"):
        model.run({"x": np.zeros((0, 3)), "y": np.zeros((5, 3))})
