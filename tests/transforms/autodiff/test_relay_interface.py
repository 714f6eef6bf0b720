"""`gradient` and its companions in `relay`."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.relay import transform
from baton.relay.testing import check_grad, count_ops
from baton.topi.testing import conv2d_backward_weight_python, pool_grad_nchw

X = np.array([0.5, -1.5, 2], np.float32)


def function_of(build, dtype="float32"):
    x = relay.var("x", shape=(3,), dtype=dtype)
    return relay.Function([x], build(x))


def slope(function, **options):
    return relay.create_executor().evaluate(transform.gradient(function, **options))(X)[1][0].numpy()


@pytest.fixture
def register():
    names = []

    def register(name, rule):
        names.append(name)
        relay.op.register_gradient(name)(rule)

    yield register
    for name in names:
        relay.op.get(name).reset_attr("FPrimalGradient")


def test_a_registered_gradient_takes_the_place_of_the_built_in_one(register):
    function = function_of(lambda x: relay.round(x) * x)
    np.testing.assert_array_equal(slope(function), [1, -2, 2])
    register("round", lambda call, grad: [grad])
    np.testing.assert_array_equal(slope(function), [1.5, -3.5, 4])


def test_a_registered_gradient_of_an_operator_that_gives_a_tuple(register):
    register("split", lambda call, grad: [relay.concatenate(grad, call.attrs.axis) * 10])
    np.testing.assert_array_equal(slope(function_of(lambda x: relay.split(x, 3)[1])), [0, 10, 0])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda call, grad: grad, "must give a list"),
        (lambda call, grad: [grad, grad], "gives 2 values for 1 inputs"),
        (lambda call, grad: [1.0], "must give a tensor"),
        (lambda call, grad: [relay.sum(grad)], r"gives float32 for an input of type Tensor\[\(3\)"),
    ],
)
def test_a_faulty_registered_gradient_is_named(register, rule, message):
    register("exp", rule)
    with pytest.raises(baton.BatonError, match=f"exp: its gradient {message}"):
        transform.gradient(function_of(relay.exp))


def test_an_operator_without_a_gradient_is_named_only_if_one_passes_through_it():
    with pytest.raises(baton.BatonError, match="reinterpret has no gradient"):
        transform.gradient(function_of(lambda x: relay.reinterpret(x, "float32")))
    beside = function_of(lambda x: relay.where(relay.reinterpret(x, "float32") > 0, x, -x))
    np.testing.assert_array_equal(slope(beside), np.sign(X))


def test_bad_arguments():
    with pytest.raises(baton.BatonError, match="mode is 'forward'"):
        transform.gradient(function_of(relay.exp), mode="forward")
    with pytest.raises(baton.BatonError, match="takes a function"):
        transform.gradient(relay.var("x"))
    with pytest.raises(baton.BatonError, match="mod must be a module, not str"):
        transform.gradient(function_of(relay.exp), "first_order")
    with pytest.raises(baton.BatonError, match="the function uses %y, which is not one of its parameters"):
        transform.gradient(function_of(lambda x: x * relay.var("y", shape=())))
    with pytest.raises(baton.BatonError, match="registered for exp must be a function, not 11"):
        relay.op.register_gradient("exp", 11)
    with pytest.raises(baton.BatonError, match="expected the name of an operator"):
        relay.op.register_gradient(relay.op.get("exp"), lambda call, grad: [grad])


def test_check_grad_tells_a_wrong_gradient(register):
    function = function_of(relay.tanh, "float64")
    check_grad(function, scale=1)
    register("tanh", lambda call, grad: [grad * (1 - call)])
    with pytest.raises(AssertionError, match="the gradient for %x"):
        check_grad(function, scale=1)


def test_first_order_gradient_pass_leaves_what_is_called():
    module = ir.IRModule({"square": function_of(lambda x: x * x)})
    module["main"] = function_of(module.get_global_var("square"))
    result = transform.FirstOrderGradient()(module)
    np.testing.assert_array_equal(relay.create_executor(mod=result).evaluate()(X)[1][0].numpy(), 2 * X)
    assert result["square"].ret_type == ir.TensorType((3,))


def test_lazy_gradient_init_spares_zeros_and_ones():
    function = function_of(lambda x: relay.zeros_like(x) * x + relay.ones((3,), "float32") * relay.exp(x))
    assert count_ops(transform.LazyGradientInit()(ir.IRModule.from_expr(function))["main"]) == {"exp": 1}
    lazy = transform.LazyGradientInit()(ir.IRModule.from_expr(transform.gradient(function)))
    np.testing.assert_allclose(relay.create_executor(mod=lazy).evaluate()(X)[1][0].numpy(), np.exp(X), rtol=1e-6)


def test_the_standard_library_has_gradient_cells():
    (module := ir.IRModule()).import_from_std("gradient.rly")
    text = """#[version = "0.0.5"]
    def @main(%x: float32) {
      let %sum = @AddGradCell(fn (%a: float32, %b: float32) { %a + %b }, One(fn () { 1f }), Raw(%x));
      @FromGradCell(@MultiplyGradCell(fn (%a: float32, %b: float32) { %a * %b }, %sum, Raw(%x)))
    }"""
    assert relay.create_executor(mod=relay.parse(text, init_module=module)).evaluate()(np.float32(3)).numpy() == 12


@pytest.mark.parametrize(
    ("name", "mode", "build"),
    [
        ("grad_first_order", "first_order", lambda x, w, t: relay.sum((d := relay.tanh(relay.nn.dense(x, w)) - t) * d)),
        ("grad_higher_order", "higher_order", lambda x, y: relay.sigmoid(x) * y),
    ],
)
def test_the_gradients_that_tvm_wrote(test_data, name, mode, build):
    stem = test_data / "relay/interop" / name
    theirs, arrays = baton.load(stem.with_suffix(".relay")), np.load(stem.with_suffix(".npz"))
    params = theirs["main"].params
    ours = ir.IRModule.from_expr(transform.gradient(relay.Function(params, build(*params)), mode=mode))
    assert ir.infer_types(ours)["main"].checked_type == theirs["main"].checked_type
    for module in ours, theirs:
        model = baton.compile(module, threads=1)
        assert not hasattr(model._artifact, "routines"), "it is one native call"
        for output, actual in model.run({name: arrays[name] for name in model.input_names}).items():
            np.testing.assert_allclose(actual, arrays[output], rtol=1e-4, atol=1e-5)


def test_the_numpy_references_of_topi():
    x, grad = np.float32([[[[1, 4, 2], [3, 0, 5]]]]), np.float32([[[[10, 20]]]])
    window = (2, 2), (1, 1), (0, 0, 0, 0)
    np.testing.assert_array_equal(pool_grad_nchw(x, grad, *window, "max", False), [[[[0, 10, 0], [0, 0, 20]]]])
    np.testing.assert_array_equal(pool_grad_nchw(x, grad, *window, "avg", False), [[[[2.5, 7.5, 5]] * 2]])
    np.testing.assert_array_equal(conv2d_backward_weight_python(grad, x, *window), [[[[90, 80], [30, 100]]]])
