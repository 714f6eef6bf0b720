"""Exported models, run by ONNX Runtime, against the interpreter."""

import zlib

import numpy as np
import onnx
import pytest
from compiler.passes.graphs import conv, var, weight
from frontends.onnx.cases import recurrent
from ops.drawing import Draw, all_cases
from support import assert_close, random_array, run_onnxruntime

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import UnsupportedError
from baton.export.onnx import objection, to_onnx
from baton.ops import interpreter
from baton.ops.dynamic import required
from baton.ops.near_zero import Expm1, Log1p
from baton.transforms.offload.backends.onnxruntime import OnnxRuntime

BACKEND = OnnxRuntime()
# Some draw of each of these has to be taken.
COMMON = """
    add subtract multiply divide mod floor_mod floor_divide power maximum minimum where equal not_equal less greater
    logical_and bitwise_xor left_shift right_shift fixed_point_multiply exp log log2 sqrt rsqrt erf tanh sigmoid round
    trunc floor sign abs negative isfinite cast clip copy nn.relu nn.leaky_relu nn.prelu baton.gelu nn.softmax
    nn.log_softmax nn.conv1d nn.conv2d nn.conv3d nn.conv2d_transpose nn.bias_add nn.dense nn.matmul nn.batch_matmul
    einsum baton.attention nn.max_pool1d nn.avg_pool1d nn.global_avg_pool2d nn.global_max_pool2d nn.batch_norm
    nn.layer_norm nn.instance_norm nn.group_norm nn.lrn nn.dropout nn.pad nn.mirror_pad nn.upsampling image.resize2d
    reshape transpose expand_dims squeeze nn.batch_flatten broadcast_to tile repeat concatenate stack split
    strided_slice reverse take gather gather_nd scatter_elements one_hot sum mean prod max min all any variance argmax
    argmin cumsum sort argsort topk zeros full shape_of zeros_like layout_transform nn.depth_to_space
    baton.recurrence adv_index baton.log1p baton.expm1
""".split()  # noqa: SIM905
IGNORES_NAN = {"max", "min", "argmax", "argmin"}  # ONNX leaves it open, and ONNX Runtime passes over it.


def check(expr, inputs, tolerance=None):
    module = ir.IRModule.from_expr(expr)
    model = to_onnx(module)
    onnx.checker.check_model(model)
    actual, expected = run_onnxruntime(model, inputs), interpreter.run(module, inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)
    return model


def taken_draws(case):
    rng = np.random.default_rng(zlib.crc32(case.operator.encode()))
    usual = next(dtype for dtype in ("float32", "int32", *case.dtypes) if dtype in case.dtypes)
    for number in range(6 if case.operator in COMMON else 2):
        dtype = str(rng.choice(case.dtypes)) if number % 3 == 2 else usual
        draw = Draw(case.operator, rng, dtype, symbolic=case.symbolic and case.draws > 1 and number % 2 == 1)
        expr = case.build(draw)
        if not any(BACKEND.objection(node) for node in ir.post_order(expr) if isinstance(node, ir.Call)):
            inputs = {x.name_hint: draw.inputs[x.name_hint] for x in ir.free_vars(expr)}
            yield expr, {k: np.nan_to_num(x) for k, x in inputs.items()} if case.operator in IGNORES_NAN else inputs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_call_that_is_taken_is_exported_right():
    taken = set()
    for case in all_cases():
        for expr, inputs in taken_draws(case):
            try:
                check(expr, {name: np.asarray(x) for name, x in inputs.items()}, case.tolerance)
            except Exception as error:
                error.add_note(str(ir.IRModule.from_expr(expr)))
                raise
            taken.add(case.operator)
    assert not set(COMMON) - taken


@pytest.mark.parametrize("pool", [relay.nn.max_pool2d, relay.nn.avg_pool2d])
@pytest.mark.parametrize("options", [{"padding": 1}, {"ceil_mode": True}, {"layout": "NHWC", "padding": (0, 1, 1, 0)}])
def test_image_pools(pool, options):
    check(pool(var(2, 6, 8, 7), 3, 2, **options), {"x": random_array(np.random.default_rng(0), (2, 6, 8, 7))})


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_layers_are_exact_over_their_whole_range(dtype):
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(0, 256, (1, 32, 5, 5)).astype(dtype), rng.integers(0, 256, (4, 32, 3, 3)).astype("int8")
    data = var(*x.shape, dtype=dtype)
    convolved = relay.nn.conv2d(data, ir.Constant(kernel), padding=1, out_dtype="int32")
    product = relay.nn.dense(data, ir.Constant(kernel.ravel()[:20].reshape(4, 5)), out_dtype="int32")
    check(ir.Tuple([convolved, product]), {"x": x})


def test_sizes_weights_and_layers_keep_their_names():
    x = var(dims.Symbol("batch"), 8, dims.ANY, 6)
    with ir.located(ir.Span(ir.SourceName("stem/conv </x>"))):
        y = conv(x, 16)
    model = check(relay.reshape(y, (-1, 2)), {"x": random_array(np.random.default_rng(0), (3, 8, 5, 6))})
    [declared] = model.graph.input
    assert [size.dim_param or size.dim_value for size in declared.type.tensor_type.shape.dim] == ["batch", 8, "x[2]", 6]
    assert (model.graph.node[0].name, model.graph.node[0].op_type) == ("stem/conv </x>", "Conv")
    assert [16, 8, 3, 3] in [list(tensor.dims) for tensor in model.graph.initializer]


def test_baton_reads_what_it_writes():
    expr = relay.nn.softmax(relay.nn.dense(relay.nn.batch_flatten(conv(var(2, 3, 4, 4), 5)), weight(7, 80)))
    inputs = {"x": random_array(np.random.default_rng(0), (2, 3, 4, 4))}
    again = interpreter.run(baton.load(check(expr, inputs)), inputs)
    assert_close(again["out0"], interpreter.run(ir.IRModule.from_expr(expr), inputs)["out0"])


@pytest.mark.parametrize("case", [case for case in recurrent.CASES if "DynamicQuantize" not in case.nodes][1:])
def test_a_recurrent_layer_is_written_as_the_one_node_that_it_came_from(case):
    original, inputs = case.build(14)
    model = to_onnx(baton.load(original))
    heavy = [node.op_type for node in model.graph.node if node.op_type in ("MatMul", "RNN", "GRU", "LSTM")]
    assert heavy == [original.graph.node[0].op_type]
    expected = run_onnxruntime(original, inputs)
    for actual in (run_onnxruntime(model, inputs), interpreter.run(baton.load(model), inputs)):
        for name in expected:
            assert_close(actual[name], expected[name])


def test_outputs_may_be_inputs_constants_and_one_another():
    x = var(3, name="Neg")
    check(ir.Tuple([x, weight(2), ir.Tuple([y := -x, y])]), {"Neg": np.float32([1, 2, 3])})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("operator", "function"), [(Log1p, np.log1p), (Expm1, np.expm1)])
def test_small_values_keep_their_digits(operator, function):
    x = np.float32([0, 1e-20, -3e-8, 1e-5, -0.01, 0.9, -1, -2, 30, 1e30, np.inf, -np.inf, np.nan])
    [actual] = run_onnxruntime(to_onnx(ir.IRModule.from_expr(operator()(var(len(x))))), {"x": x}).values()
    np.testing.assert_allclose(actual, function(x), rtol=1e-5)


def test_a_checked_index_is_exported_and_not_offloaded():
    """Each embedding of a PyTorch model has one."""
    index = var(3, dtype="int64")
    checked = required(index, index >= 0, "the index {} is negative")
    spread = required(relay.const(1, "int64"), index >= 0, "an index is negative")
    check(ir.Tuple([relay.take(weight(5, 2), checked, axis=0, mode="fast"), spread]), {"x": np.int64([4, 0, 2])})
    assert "ONNX leaves undefined" in BACKEND.objection(checked)


def test_what_onnx_lacks_is_named():
    with ir.located(ir.Span(ir.SourceName("running"))):
        call = relay.cumprod(var(3))
    assert objection(call) == "ONNX has no counterpart of cumprod"
    with pytest.raises(UnsupportedError, match="cumprod, in 'running': it cannot be written as ONNX"):
        to_onnx(ir.IRModule.from_expr(call))
    assert objection(relay.exp(var(3))) is None


def test_long_chain_is_exported():
    y = var(2)
    for _ in range(3000):
        y = -y
    assert len(to_onnx(ir.IRModule.from_expr(y)).graph.node) == 3001
