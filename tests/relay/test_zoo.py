"""The networks of `relay.testing`."""

import numpy as np
import pytest
from support import assert_close

import baton
from baton import ir, relay
from baton.ops import interpreter
from baton.relay import testing

IMAGE = (3, 224, 224)
# Each network, the shape of its result, and its parameters with the statistics of batch norms. The counts for VGG,
# SqueezeNet and MobileNet are the published ones.
NETWORKS = {
    "mlp": (lambda: testing.mlp.get_net(2), (2, 10), 785 * 128 + 129 * 64 + 65 * 10),
    "resnet": (lambda: testing.resnet.get_net(1, 1000, 18), (1, 1000), 11_699_892),
    "resnet-nhwc": (lambda: testing.resnet.get_net(1, 1000, 50, (64, 64, 3), "NHWC"), (1, 1000), 25_595_060),
    "resnet-cifar": (lambda: testing.resnet.get_net(1, 1000, 20, (3, 28, 28)), (1, 1000), 338_276),
    "resnet_3d": (lambda: testing.resnet_3d.get_net(1, 1000, 18), (1, 1000), 33_689_652),
    "mobilenet": (testing.mobilenet.mobile_net, (1, 1000), 4_253_864),
    "mobilenet-nhwc": (lambda: testing.mobilenet.mobile_net(10, (1, 64, 64, 3), layout="NHWC"), (1, 10), 3_239_114),
    "vgg": (lambda: testing.vgg.get_net(1, IMAGE, 1000, "float32", 16), (1, 1000), 138_357_544),
    "squeezenet-1.0": (lambda: testing.squeezenet.get_net(1, IMAGE, 1000, "1.0", "float32"), (1, 1000), 1_248_424),
    "squeezenet-1.1": (lambda: testing.squeezenet.get_net(1, IMAGE, 1000, "1.1", "float32"), (1, 1000), 1_235_496),
    "densenet": (testing.densenet.get_net, (4, 1000), 3_568_808),
    "inception_v3": (lambda: testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"), (1, 1000), 23_869_000),
    "dcgan": (lambda: testing.dcgan.get_net(2), (2, 3, 64, 64), 12_658_176),
    "dqn": (lambda: testing.dqn.get_net(1), (1, 18), 1_693_362),
    "lstm": (lambda: testing.lstm.get_net(3, 4), (1, 4), 3 * 2 * (16 * 4 + 16)),
    "synthetic": (testing.synthetic.get_net, (1, 3, 24, 12), 2 * (12 * 12 + 81) + 5 * 3),
}
SMALL = {
    "mlp": lambda: testing.mlp.get_net(2),
    "resnet": lambda: testing.resnet.resnet([1], 1, [8, 16], 5, (1, 3, 36, 36)),
    "resnet_3d": lambda: testing.resnet.resnet([1], 1, [4, 8], 5, (1, 4, 6, 6, 3), False, "NDHWC"),
    "dcgan": lambda: testing.dcgan.get_net(1, 5, ngf=1),
    "dqn": lambda: testing.dqn.get_net(1, 3, (36, 36, 2), layout="NHWC"),
    "synthetic": testing.synthetic.get_net,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_result_and_number_of_parameters(name):
    build, shape, count = NETWORKS[name]
    main = testing.run_infer_type(build())
    assert main.ret_type == relay.TensorType(shape)
    sizes = [(var.name_hint, var.checked_type.size) for var in main.params if var.name_hint != "data"]
    assert sum(size for _, size in sizes) == count and len(dict(sizes)) == len(sizes)


@pytest.mark.parametrize("name", SMALL)
def test_compiled_network_matches_the_interpreter(name):
    module, params = testing.create_workload(SMALL[name]())
    shape = module["main"].params[0].checked_type.concrete_shape
    inputs = {"data": np.random.default_rng(0).standard_normal(shape, "float32")}
    inputs |= {key: value.numpy() for key, value in params.items()}
    [actual], [expected] = (
        baton.compile(module, threads=2).run(inputs).values(),
        interpreter.run(module, inputs).values(),
    )
    assert_close(actual, expected)


def test_lstm_follows_its_equations():
    net, rng = testing.lstm.get_net(2, 3), np.random.default_rng(0)
    values = [rng.standard_normal(var.checked_type.concrete_shape, "float32") for var in net.params]
    hidden = cell = np.zeros((1, 3), "float32")
    for x, w, b, u, c in values[:5], values[5:]:
        gates = np.split(x @ w.T + b + hidden @ u.T + c, 4, axis=1)
        admit, keep, _, reveal = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = keep * cell + admit * np.tanh(gates[2])
        hidden = reveal * np.tanh(cell)
    assert_close(relay.create_executor("vm").evaluate(net)(*values).numpy(), hidden)


def test_parameters_follow_from_their_names_and_the_seed():
    def draw(seed):
        _, params = testing.create_workload(testing.synthetic.get_net(), seed=seed)
        return {name: value.numpy() for name, value in params.items()}

    first, again, other = draw(1), draw(1), draw(2)
    assert np.array_equal(first["conv_weight"], again["conv_weight"])
    assert not np.array_equal(first["conv_weight"], other["conv_weight"])
    assert 0.25 < abs(first["conv_weight"]).max() <= (3 / 27) ** 0.5
    assert [first[f"batch_norm_{role}"][0] for role in ("gamma", "beta", "moving_mean", "moving_var")] == [1, 0, 0, 1]


def test_what_cannot_be_built_says_why():
    with pytest.raises(baton.BatonError, match="num_layers is 17, and must be one of 18, 34"):
        testing.resnet.get_net(1, 10, 17)
    with pytest.raises(baton.BatonError, match="cannot tell what 'x' is"):
        testing.create_workload(ir.var("x", shape=(2,)))
