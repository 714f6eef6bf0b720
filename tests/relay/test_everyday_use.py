"""What programs do around a network: binding, profiling, copying, and the usual mistakes."""

import copy
import json
import pickle

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import BatonError, OpenSizeError
from baton.compiler import driver
from baton.ir.patterns import rewriting
from baton.relay import dataflow_pattern as patterns
from baton.relay import transform
from baton.relay.backend import debug_executor, graph_executor
from baton.relay.frontend import common
from baton.runtime import ndarray
from baton.te.targets import Target

X = np.arange(6, dtype="float32").reshape(2, 3)
x, w = relay.var("x", shape=(2, 3)), relay.var("w", shape=(2, 3))
SUM = relay.Function([x, w], x + w)
n = dims.Symbol("n")


def evaluate(kind, expr, *args):
    return relay.create_executor(kind, ir.IRModule.from_expr(expr)).evaluate()(*args)


@pytest.fixture(scope="module")
def library():
    return relay.build(SUM, "llvm", params={"w": X})


@pytest.mark.parametrize("kind", ["debug", "graph"])
def test_float_functions_of_integers_drop_the_fraction(kind):
    values = np.array([1, 2, 8, 10, 1000, 46340**2, 46340**2 - 1, 2**29], "int32")
    i = relay.var("i", shape=values.shape, dtype="int32")
    names = "sqrt", "log", "log2", "log10", "sin"
    results = evaluate(kind, relay.Tuple([getattr(relay, name)(i) for name in names]), values)
    for name, result in zip(names, results, strict=True):
        assert result.dtype == "int32"
        np.testing.assert_array_equal(result.numpy(), np.trunc(getattr(np, name)(values.astype(float))), name)


@pytest.mark.parametrize("kind", ["debug", "graph"])
def test_truth_values_subtract_and_divide_as_zero_and_one(kind):
    a, b = (relay.var(name, shape=(4,), dtype="bool") for name in "ab")
    left, right = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    assert evaluate(kind, a - b, left, right).numpy().tolist() == [False, True, True, False]
    assert evaluate(kind, a / b, left, np.ones(4, bool)).numpy().tolist() == left.tolist()
    with pytest.raises(BatonError, match="divided by zero"):
        evaluate(kind, a / b, left, right)


def test_a_bound_value_keeps_its_own_type_where_the_result_stays_the_same():
    row = relay.bind_params_by_name(SUM, {"w": X[1]})
    np.testing.assert_array_equal(evaluate("debug", row, X).numpy(), X + X[1])
    indices = relay.var("indices", shape=(2,))  # Left as float32, which `take` rejects.
    picked = relay.bind_params_by_name(relay.Function([x, indices], relay.take(x, indices)), {"indices": [5, 1]})
    assert evaluate("debug", picked, X).numpy().tolist() == [5, 1]
    doubles = relay.bind_params_by_name(SUM, {"w": X.astype("float64")})
    assert doubles.body.args[1].data.dtype == "float32"
    with pytest.raises(BatonError, match=r"'w' has shape \[4, 2, 3\]"):
        relay.bind_params_by_name(SUM, {"w": np.zeros((4, 2, 3), "float32")})


@pytest.mark.parametrize("size", [n, 2 * n + 1, n // 2 * n, dims.maximum(n, 3), dims.ANY, dims.Symbol.fresh("i", n)])
def test_sizes_survive_pickling_and_copying(size):
    for twin in (pickle.loads(pickle.dumps(size)), copy.deepcopy(size), copy.copy(size)):
        assert twin == size and hash(twin) == hash(size)
        assert dims.substitute(twin, {n: 9}) == dims.substitute(size, {n: 9})
    type_ = relay.TensorType((n, 3))
    assert pickle.loads(pickle.dumps(type_)) == copy.deepcopy(type_) == type_


def test_planning_devices_leaves_the_program_without_marks():
    v = relay.var("v", shape=(2, 3))
    v.virtual_device_ = ndarray.cpu(1)
    assert (v.virtual_device_, x.virtual_device_) == (ndarray.cpu(1), ndarray.cpu())
    marked = relay.device_copy(relay.annotation.on_device(v + v, "cpu"), "cpu", "cpu")
    planned = transform.PlanDevices(None)(ir.IRModule.from_expr(marked))
    ir.assert_structural_equal(planned, transform.InferType()(ir.IRModule.from_expr(v + v)))


@pytest.mark.parametrize("build", [baton.compile, relay.vm.compile])
def test_a_fault_in_compiling_open_sizes_is_reported_at_once(build, monkeypatch):
    def broken(*_):
        raise KeyError("a fault")

    monkeypatch.setattr(driver, "optimize", broken)
    with pytest.raises(KeyError, match="a fault"):
        build(ir.IRModule.from_expr(relay.exp(relay.var("v", shape=(n,)))))


@pytest.mark.parametrize("use", [range, lambda size: size < 4, lambda size: relay.TensorType([size]).concrete_shape])
def test_a_step_that_needs_a_fixed_size_waits_for_the_input(use, monkeypatch):
    with pytest.raises(OpenSizeError, match="not known until the model runs"):
        use(n)

    def demanding(main, *rest, optimize=driver.optimize):
        use(main.params[0].checked_type.shape[0])
        return optimize(main, *rest)

    monkeypatch.setattr(driver, "optimize", demanding)
    model = baton.compile(ir.IRModule.from_expr(-relay.var("v", shape=(n,))))
    np.testing.assert_array_equal(model.run({"v": X[1]})["out0"], -X[1])


def test_the_debug_executor_times_each_kernel(library, capsys):
    executor = debug_executor.create(library.get_graph_json(), library.lib, ndarray.cpu())
    executor.run(x=X)
    np.testing.assert_array_equal(executor.get_output(0).numpy(), 2 * X)
    [kernel] = [node["name"] for node in json.loads(library.get_graph_json())["nodes"] if node["op"] != "null"]
    assert kernel in capsys.readouterr().out
    report = executor.profile(x=X)
    assert [row["Name"] for row in json.loads(report.json())["calls"]] == [kernel]
    assert report.csv().splitlines()[1].startswith(f"{kernel},")


def test_a_run_with_only_misspelt_inputs_warns(library):
    executor = graph_executor.GraphModule(library["default"](ndarray.cpu()))
    executor.set_input(np.int64(0), X)
    with pytest.warns(UserWarning, match="'X' is ignored: the model has no such input"):
        executor.run(X=X)


def test_an_importer_asks_for_shapes_and_values():
    product = relay.nn.dense(x, relay.var("weight"), units=5)
    assert common.infer_shape(product) == (2, 5)
    assert common.infer_type(product).args[1].checked_type.shape == (5, 3)
    np.testing.assert_array_equal(common.infer_value(x * w, {"x": X, "w": X, "other": 0}).numpy(), X * X)


def test_division_becomes_multiplication_only_where_the_reciprocal_exists():
    quotients = relay.Tuple([x / 4.0, x / relay.const([1.0, 0.0, 2.0]), x.astype("int32") / 4])
    fields = transform.DivToMul()(ir.IRModule.from_expr(quotients))["main"].body.fields
    assert [call.op.name for call in fields] == ["multiply", "divide", "divide"]
    assert fields[0].args[1].data.numpy() == 0.25


def test_batching_joins_parallel_layers():
    branches = relay.Tuple(relay.nn.dense(x, relay.const(X + i)) for i in range(3))
    with transform.PassContext(opt_level=4):
        main = transform.BatchingOps()(ir.IRModule.from_expr(branches))["main"]
    assert "nn.dense" not in relay.analysis.list_op_freqs(ir.IRModule.from_expr(main))
    for i, result in enumerate(evaluate("debug", main, X)):
        np.testing.assert_array_equal(result.numpy(), X @ (X + i).T)


def test_arrays_pass_through_dlpack_capsules():
    array = ndarray.array(X)
    assert np.shares_memory(ndarray.from_dlpack(array.to_dlpack()), array)


def test_a_mutator_needs_no_call_of_the_base_initializer():
    class Swap(relay.ExprMutator):
        def __init__(self):
            self.seen = 0

        def visit_var(self, var):
            self.seen += 1
            return w

    swap = Swap()
    assert swap.visit(x + x).args == (w, w) and swap.seen == 1


class Doubling(patterns.DFPatternCallback):
    pattern = patterns.is_op("negative")(patterns.wildcard())

    def callback(self, pre, post, node_map):
        return -post


def test_a_rewrite_that_doubles_the_graph_is_stopped(monkeypatch):
    monkeypatch.setattr(rewriting, "_SPARE_NODES", 100)
    with pytest.raises(BatonError, match="Doubling still changed the graph"):
        patterns.rewrite(Doubling(), -x)


class Forgetful(relay.ExprMutator):
    def visit_var(self, var):
        pass


MISTAKES = {
    "goes in a list": lambda: relay.Function(x, x),
    "parameter must be a variable": lambda: relay.Function([x + w], x),
    "ret_type must be a type": lambda: relay.Function([x], x, "float32"),
    "let binds must be a variable": lambda: relay.Let(x + w, x, x),
    "must be a string": lambda: relay.var(3),
    "same length": lambda: relay.const([[1], [1, 2]]),
    "int32, which cannot hold 0.5": lambda: x.astype("int32") * 0.5,
    "uint8, which cannot hold 256": lambda: x.astype("uint8") + 256,
    "'flot' is not an element type": lambda: relay.cast(x, "flot"),
    "from_expr takes one alone": lambda: ir.IRModule(SUM),
    r'such as mod\["main"\], not IRModule': lambda: relay.analysis.free_vars(ir.IRModule()),
    "bound in a function": lambda: relay.bind_params_by_name(ir.IRModule(), {}),
    "unpack it": lambda: relay.build((ir.IRModule(), {})),
    "by keyword": lambda: relay.build(SUM, "llvm", {"w": X}),
    "dict from names": lambda: relay.build(SUM, params=[X]),
    "which are strings": lambda: relay.build(SUM, params={w: X}),
    "expected a device": lambda: relay.create_executor("graph", SUM, "llvm"),
    "comes first": lambda: relay.create_executor(ir.IRModule()),
    "in that order": lambda: graph_executor.create(None, None, None),
    "cannot be read": lambda: Target("{"),
    "no array has the shape": lambda: ndarray.empty((-1, 2)),
    "list of passes": lambda: transform.Sequential(transform.InferType()),
    "whole number": lambda: transform.PassContext(opt_level="3"),
    "not classes": lambda: transform.PassContext(instruments=[transform.instrument.PassTimingInstrument]),
    "must return a Function": lambda: transform.function_pass(lambda f, *_: f.body, 0)(ir.IRModule({"main": SUM})),
    "Forgetful.visit_var must return": lambda: Forgetful().visit(SUM),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(BatonError, match=message):
        MISTAKES[message]()
