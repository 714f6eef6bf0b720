import pytest
from compiler.passes.graphs import apply, calls, conv, operators, random_inputs, var, weight
from support import check_against_interpreter

from baton import ir
from baton.base import target
from baton.compiler.options import Options
from baton.compiler.passes.channels_last import choose_layouts
from baton.compiler.passes.fold_padding import fold_float_padding
from baton.compiler.passes.fuse import fuse
from baton.compiler.pipeline import optimize
from baton.ops.activation import Relu, Softmax
from baton.ops.convolution import Conv1D
from baton.ops.matmul import matmul
from baton.ops.padding import Pad
from baton.ops.pooling import MaxPool2D
from baton.ops.reduction import Mean, Sum
from baton.ops.shape import Transpose, reshape
from baton.ops.slicing import concatenate, slice_axis
from baton.ops.unary import Exp, Sigmoid, Tanh

IMAGE = var(2, 3, 6, 5)
BETWEEN = {
    "bias and relu": lambda x: Relu()(x + weight(4, 1, 1)),
    "scale along width": lambda x: x * weight(5),
    "residual": lambda x: x + conv(x, 4),
    "gate": lambda x: x * Sigmoid()(Mean((2, 3), keepdims=True)(x)),
    "pool": MaxPool2D(2, 2),
    "pad": lambda x: Pad(((0, 0), (0, 1), (2, 0), (0, 3)))(x, ir.const(1.0)),
    "slice": lambda x: slice_axis(x, 1, 1, 3),
    "concatenation": lambda x: concatenate([x, Tanh()(x)], 1),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_channels_stay_last_between_convolutions(name):
    result = apply(conv(BETWEEN[name](conv(IMAGE, 4)), 2), choose_layouts)
    assert operators(result).count("transpose") == 2
    assert {call.attrs.data_layout for call in calls(result) if call.op.name == "nn.conv2d"} == {"NHWC"}


def test_result_of_one_element_keeps_its_axes():
    assert apply(Sigmoid()(conv(var(1, 3, 1, 1), 1)), choose_layouts).tensor_type.shape == (1, 1, 1, 1)


@pytest.mark.parametrize("join", [lambda a, b: a + b, lambda a, b: concatenate([a, b], 1)], ids=["add", "concatenate"])
def test_transposes_of_three_axes_settle(join):
    signal = var(2, 4, 7)
    joined = join(Conv1D(padding=1)(signal, weight(4, 4, 3)), signal)
    result = apply(Conv1D()(joined, weight(2, joined.tensor_type.shape[1], 1)), choose_layouts)
    transposed = [call.args[0] for call in calls(result) if call.op.name == "transpose"]
    assert [x for x in transposed if x is not signal] == [result.args[0]]
    swapped = join(Transpose((0, 2, 1))(var(2, 7, 4, name="other")), signal)
    check_against_interpreter(swapped, random_inputs(swapped))


def test_graph_without_convolutions_keeps_its_layout():
    expr = Relu()(IMAGE + weight(3, 1, 1))
    assert choose_layouts(expr) is expr


X, W = var(5, 8), weight(8, 8)
PRODUCT, EXP = matmul(X, W), Exp()(X)
GROUPS = {
    "chain": (Tanh()(EXP + X), ["exp add tanh"]),
    "diamond": (Tanh()(EXP) * Relu()(EXP), ["exp tanh nn.relu multiply"]),
    "epilogue": (Relu()(PRODUCT + weight(8)), ["nn.batch_matmul add nn.relu"]),
    "diamond after anchor": (PRODUCT * Sigmoid()(PRODUCT), ["nn.batch_matmul sigmoid multiply"]),
    "two anchors": (matmul(Relu()(PRODUCT), W), ["nn.batch_matmul nn.relu", "nn.batch_matmul"]),
    "path through an anchor": (PRODUCT + Softmax()(PRODUCT), ["nn.batch_matmul", "nn.softmax add"]),
    "reduction": (Tanh()(Sum((1,))(EXP)), ["exp sum tanh"]),
    "output in the middle": (ir.Tuple([PRODUCT, Relu()(PRODUCT)]), ["nn.batch_matmul", "nn.relu"]),
    "broadcast is not recomputed": (X + Exp()(var(8, name="row")), ["exp", "add"]),
    "two positions": (Transpose()(EXP) + Transpose()(Tanh()(EXP)), ["exp", "transpose tanh transpose add"]),
}


@pytest.mark.parametrize("name", GROUPS)
def test_fusion(name):
    expr, expected = GROUPS[name]
    groups = [node for node in ir.post_order(apply(expr, fuse)) if isinstance(node, ir.Function)]
    assert sorted(" ".join(operators(group)) for group in groups) == sorted(expected)
    check_against_interpreter(expr, random_inputs(expr))


def test_spans_survive_every_pass():
    layers = {
        "stem": lambda x: conv(x, 16),
        "scale": lambda x: x * weight(16, 1, 1) + weight(16, 1, 1),
        "activation": Relu(),
        "body": lambda x: conv(x, 16),
        "pool": MaxPool2D(2, 2),
        "head": lambda x: matmul(x, weight(8, 3)),
    }
    y = x = var(1, 3, 16, 16)
    for name, layer in layers.items():
        with ir.located(ir.Span(ir.SourceName(name))):
            y = layer(y)
    result = calls(optimize(ir.Function([x], y), Options(target.host())))
    assert {str(call.span) for call in result} == set(layers)
    heavy = [call for call in result if call.op.fusion >= ir.Fusion.COMM_REDUCE]
    assert sorted(str(call.span) for call in heavy) == ["body", "head", "pool", "stem"]


def test_patches_reach_a_transformer_without_a_transpose():
    tokens = Transpose((0, 2, 1))(reshape(conv(IMAGE, 4), (2, 4, 30)))
    result = apply(tokens + matmul(Softmax()(tokens), weight(4, 4)), choose_layouts)
    assert operators(result).count("transpose") == 1  # That of the image.


def test_padding_before_a_convolution_is_not_copied():
    padded = Pad(((0, 0), (0, 0), (0, 1), (2, 0)))(IMAGE, ir.const(0.0))
    assert "nn.pad" not in operators(apply(conv(padded, 4), fold_float_padding))
