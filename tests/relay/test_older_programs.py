"""What programs from Relay's early years count on, in their own spellings."""

import multiprocessing

import numpy as np
import pytest
from support import assert_close

from baton import IRModule, ir, relay
from baton.autotvm.task import TaskExtractEnv, create
from baton.compat._api import nd, tir
from baton.compat._api.autotvm.graph_tuner.utils.traverse_graph import OP2COMPUTE, _expr2graph_impl
from baton.compat._api.relay.image import resize
from baton.compat._api.relay.transform import OptimizeOnExpr
from baton.compat._api.runtime import container
from baton.compat._api.runtime.vm import Executable, VirtualMachine
from baton.meta_schedule.testing import relay_workload
from baton.relay import transform
from baton.relay.analysis import Feature, detect_feature, get_calibration_data
from baton.relay.testing import run_infer_type

X = np.float32([-2, 0.5, 3])
VECTOR = relay.TensorType((3,))


@pytest.mark.parametrize("position", [0, 1])
def test_a_saved_executable_returns_a_field_of_its_tuple_argument(position):
    both = relay.var("both", type_annotation=relay.TupleType([relay.TensorType((2,)), VECTOR]))
    compiled = relay.vm.compile(IRModule.from_expr(relay.TupleGetItem(both, position)), "llvm")
    given = np.tile(X, 4), X  # The first is longer than its type says.
    for executable in (compiled, Executable.load_exec(*compiled.save())):
        assert_close(VirtualMachine(executable, nd.cpu()).run(given).asnumpy(), given[position])


def test_subgraphs_made_by_hand_have_types_at_once_and_are_calibrated():
    module, a, b, x = IRModule(), *(relay.Var(name, VECTOR) for name in ("npu_0_i0", "npu_1_i0", "x"))

    def add(name, param, body):
        function = relay.Function([param], body).with_attr("Compiler", tir.StringImm("npu"))
        function = function.with_attr("global_symbol", container.String(name))
        module[handle := relay.GlobalVar(name)] = function.with_attr("Primitive", tir.IntImm("int32", 1))
        return handle

    first, second = add("npu_0", a, relay.Tuple([-a, a * a])), add("npu_1", b, relay.abs(b))
    assert module[second].checked_type == relay.FuncType([VECTOR], VECTOR)
    plain = relay.Function([x], relay.abs(x), attrs={"Compiler": "npu", "global_symbol": "npu_1", "Primitive": 1})
    ir.assert_structural_equal(module[second], plain)
    module["main"] = relay.Function([x], second(relay.TupleGetItem(first(x), 0)))
    data = get_calibration_data(module, {"x": X})
    seen = [[each.asnumpy() for each in data[name][side]] for name in (first, second) for side in ("inputs", "outputs")]
    np.testing.assert_equal(seen, [[X], [-X, X * X], [-X], [abs(X)]])
    assert module.functions.items()[1] == (second, module[second])


@pytest.mark.parametrize("mode", ["higher_order", "first_order"])
def test_a_gradient_without_a_module_is_differentiated_again(mode):
    def slope(body):
        v = relay.Var("v", VECTOR)
        pair = run_infer_type(transform.gradient(run_infer_type(relay.Function([v], body(v))), mode=mode))
        assert pair.checked_type.ret_type == relay.TupleType([VECTOR, relay.TupleType([VECTOR])])
        return pair

    once = slope(lambda v: v * v * v)
    twice = slope(lambda v: relay.TupleGetItem(relay.TupleGetItem(once(v), 1), 0))
    value, [change] = relay.create_executor().evaluate(twice)(nd.array(X))
    np.testing.assert_allclose([value.asnumpy(), change.asnumpy()], [3 * X**2, 6 * X])


def test_passes_run_on_a_bare_expression():
    name = relay.Var("name")
    listed = relay.Function([], relay.Let(name, relay.const(5), relay.op.multiply(name, name)))
    for step, has_lets in ((transform.ToGraphNormalForm(), False), (transform.ToANormalForm(), True)):
        listed = OptimizeOnExpr(listed, step)
        assert (Feature.fLet in detect_feature(listed)) == has_lets
        assert relay.create_executor(ctx=nd.context("llvm", 0)).evaluate(listed)().asnumpy() == 25


def test_fields_are_equal_if_their_tuples_and_positions_are():
    tuples = relay.Var("p"), relay.Var("p")
    cases = [(whole, position) for whole in tuples for position in (0, 3)]
    for left in cases:
        for right in cases:
            pair = relay.TupleGetItem(*left), relay.TupleGetItem(*right)
            assert ir.structural_equal(*pair) == (len(set(map(ir.structural_hash, pair))) == 1) == (left == right)


def test_a_picture_is_prepared_with_a_constant_of_doubles_and_the_older_resize():
    picture = relay.var("picture", relay.TensorType((1, 1, 2, 3), "float32"))
    larger = resize(picture, (1, 3), "NHWC", "bilinear", "align_corners")
    scaled = relay.divide(larger, relay.Constant(nd.array(np.array([1.0, 2.0, 4.0]))).astype("float32"))
    result = relay.create_executor().evaluate(relay.Function([picture], scaled))(np.stack([X, 3 * X])[None, None])
    assert_close(result.asnumpy()[0, 0], np.float32([X, 2 * X, 3 * X]) / np.float32([1, 2, 4]))


@pytest.mark.parametrize("spelling", ["dense", ir.Op.get("nn.dense")])
def test_listing_a_graph_leaves_a_task_for_each_layer(spelling):
    y = relay.var("x", shape=(1, 2))
    for shape in ((3, 2), (3, 3), (3, 3)):
        y = relay.nn.dense(y, relay.var("weight", shape=shape))
    env = TaskExtractEnv.get(allow_duplicate=True)
    env.reset(OP2COMPUTE["dense"])
    with env:
        _expr2graph_impl(y, [spelling], {}, nodes := [])
    workloads = [create(*task, target="llvm", template_key="direct").workload for task in env.task_collection]
    assert [workload[2][1] for workload in workloads] == [(3, 2), (3, 3), (3, 3)]
    assert [node["workloads"] for node in nodes if node["op"] in [spelling]] == [[each] for each in workloads]


def test_a_network_is_made_in_a_pool_of_processes():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        [(module, raw, data)] = pool.map(relay_workload._get_network, [("squeezenet", [1, 3, 32, 32])])
    assert {param.name_hint for param in module["main"].params} == {data[0], *relay.load_param_dict(raw)}
