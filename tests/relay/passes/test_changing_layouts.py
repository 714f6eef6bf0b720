"""ConvertLayout, AlterOpLayout and Legalize: the transforms that they leave, and the values."""

import random

import numpy as np
import pytest
from compiler.passes.graphs import calls, operators, random_inputs, var, weight
from support import assert_close, check_against_interpreter

from baton import BatonError, ir, relay
from baton.ops import interpreter
from baton.relay import nn, transform
from baton.relay.testing.temp_op_attr import TempOpAttr
from baton.relay.transform.infer_layout_utils import InferCorrectLayoutOutput

NHWC = {"nn.conv2d": ["NHWC", "default"]}
BLOCKED = {"nn.conv2d": ["NCHW4c", "OIHW4o"]}


def conv(x, channels=8, layout="NCHW", **options):
    inputs = relay.transform.InferTypeLocal(x).shape[layout.index("C")] // options.get("groups", 1)
    kernel = ir.Constant(weight(channels, inputs, 3, 3).value / (3 * inputs))
    return nn.conv2d(x, kernel, padding=1, data_layout=layout, **options)


def changed(expr, step):
    """The body that the pass makes of `expr`, having checked its values, its type, and that the input is as it was."""
    module = ir.infer_types(ir.IRModule({"main": ir.Function(ir.free_vars(expr), expr)}))
    before, inputs = module["main"], random_inputs(expr)
    result = step(module)
    assert module["main"] is before
    assert result["main"].checked_type == before.checked_type
    assert relay.analysis.well_formed(result["main"])
    for pair in zip(interpreter.run(result, inputs).values(), interpreter.run(module, inputs).values(), strict=True):
        assert_close(*pair, 1e-3 if pair[1].dtype.kind == "f" else None)
    return result["main"].body


def converted(expr, layouts=NHWC):
    return changed(expr, transform.ConvertLayout(layouts))


def transforms(expr):
    """Those of anything but constants."""
    found = [call for call in calls(expr) if call.op.name == "layout_transform"]
    computed = [call for call in found if ir.free_vars(call)]
    return [(call.attrs.src_layout, call.attrs.dst_layout) for call in computed]


def vectors(size, count):
    return [ir.Constant(np.abs(weight(count, size).value[i]) + 0.5) for i in range(count)]


def size(x, axis):
    return int(x.checked_type.shape[axis])


def widths(axis, pair):
    return [pair if i == axis else (0, 0) for i in range(4)]


# Each takes a tensor of rank 4, its layout, and the axis to work on.
LAYERS = {
    "relu": lambda x, layout, axis: nn.relu(x),
    "scalar": lambda x, layout, axis: x * 0.5,
    "broadcast": lambda x, layout, axis: x + weight(size(x, axis), *[1] * (3 - axis)),
    "where": lambda x, layout, axis: relay.where(x > 0.1, x, relay.zeros_like(x)),
    "bias_add": lambda x, layout, axis: nn.bias_add(x, *vectors(size(x, axis), 1), axis),
    "prelu": lambda x, layout, axis: nn.prelu(x, *vectors(size(x, axis), 1), axis),
    "batch_norm": lambda x, layout, axis: nn.batch_norm(x, *vectors(size(x, axis), 4), axis)[0],
    "layer_norm": lambda x, layout, axis: nn.layer_norm(x, *vectors(size(x, axis), 2), axis, epsilon=0.1),
    "instance_norm": lambda x, layout, axis: nn.instance_norm(x, *vectors(size(x, axis), 2), axis, epsilon=0.1),
    "group_norm": lambda x, layout, axis: nn.group_norm(x, *vectors(size(x, axis), 2), 1, axis, epsilon=0.1),
    "l2_normalize": lambda x, layout, axis: nn.l2_normalize(x, 0.1, [axis]),
    "lrn": lambda x, layout, axis: nn.lrn(x, 3, axis),
    "softmax": lambda x, layout, axis: nn.softmax(x, axis - 4),
    "max_pool": lambda x, layout, axis: nn.max_pool2d(x, 3, padding=1, layout=layout),
    "gate": lambda x, layout, axis: x * nn.global_avg_pool2d(x, layout),
    "adaptive_pool": lambda x, layout, axis: nn.adaptive_avg_pool2d(x, (3, 4), layout, layout),
    "resize": lambda x, layout, axis: relay.image.resize2d(x, (4, 5), layout=layout),
    "upsampling": lambda x, layout, axis: nn.upsampling(x, 2, 1, layout),
    "pad": lambda x, layout, axis: nn.pad(x, widths(axis, (1, 3)), 0.5),
    "mirror_pad": lambda x, layout, axis: nn.mirror_pad(x, widths(axis, (1, 0))),
    "concatenate": lambda x, layout, axis: relay.concatenate([x, nn.relu(x)], axis),
    "split": lambda x, layout, axis: relay.split(relay.concatenate([x, -x], axis), 2, axis)[1],
    "cut": lambda x, layout, axis: relay.concatenate(relay.split(x, [size(x, axis) // 2], axis), axis),
    "slice": lambda x, layout, axis: relay.strided_slice(x, [size(x, axis) // 2], [99], axes=[axis]),
    "leading_slice": lambda x, layout, axis: relay.strided_slice(
        x, [0] * (axis + 1), [-1] * axis + [4], slice_mode="size"
    ),
    "backwards": lambda x, layout, axis: relay.strided_slice(x, [0] * axis + [-1], [99] * axis, [1] * axis + [-2]),
    "slice_like": lambda x, layout, axis: relay.slice_like(relay.concatenate([x, x], axis), x, [axis]),
    "mean": lambda x, layout, axis: x - relay.mean(x, [axis], keepdims=True),
    "variance": lambda x, layout, axis: x * relay.variance(x, [axis], keepdims=True, exclude=True),
    "reverse": lambda x, layout, axis: relay.reverse(x, axis),
    "repeat": lambda x, layout, axis: relay.repeat(x, 2, axis),
    "cumsum": lambda x, layout, axis: relay.cumsum(x, axis),
    "topk": lambda x, layout, axis: relay.topk(x, 1, axis)[0],
    "dropout": lambda x, layout, axis: nn.dropout(relay.annotation.stop_fusion(x)),
}
BY_BLOCKS = """broadcast bias_add prelu batch_norm l2_normalize max_pool gate resize concatenate split cut slice
    leading_slice slice_like mean variance"""
ENDINGS = [
    lambda x, axis: x,
    lambda x, axis: relay.sum(x, [axis]),
    lambda x, axis: relay.max(x, [axis, (axis + 1) % 4]),
    lambda x, axis: relay.squeeze(relay.min(x, [axis], keepdims=True)),
    lambda x, axis: relay.transpose(x, np.roll(range(4), axis).tolist()),
    lambda x, axis: ir.Tuple([nn.batch_flatten(x), x]),
]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layout_flows_through(name):
    for axis in 1, 2, 3:
        result = converted(conv(LAYERS[name](conv(var(2, 4, 6, 5)), "NCHW", axis)))
        assert transforms(result) == [("NCHW", "NHWC"), ("NHWC", "NCHW")]


@pytest.mark.parametrize("name", BY_BLOCKS.split())
def test_a_split_layout_flows_through(name):
    result = converted(conv(LAYERS[name](conv(var(2, 4, 6, 5)), "NCHW", 1)), BLOCKED)
    assert transforms(result) == [("NCHW", "NCHW4c"), ("NCHW4c", "NCHW")]


@pytest.mark.parametrize("seed", range(80))
def test_random_chains_keep_their_values(seed):
    rng = random.Random(seed)
    layout = rng.choice(["NCHW", "NHWC"])
    x = conv(var(*({"N": 2, "C": 4, "H": 4, "W": 6}[letter] for letter in layout)), layout=layout)
    for _ in range(rng.randint(2, 6)):
        if rng.random() < 0.2:
            x = conv(x, rng.choice([4, 6, 8]), layout)
        x = LAYERS[rng.choice(list(LAYERS))](x, layout, rng.randrange(4))
    x = rng.choice(ENDINGS)(x, rng.randrange(4))
    if rng.random() < 0.3:
        x = transform.ToANormalForm()(ir.IRModule.from_expr(x))["main"].body
    data = rng.choice(["NCHW", "NHWC", "HWNC", "CWHN", "NCHW4c", "NHWC2c", "NCHW1c", "NCHW2n2c", "NC2cHW2c"])
    once = converted(x, {"nn.conv2d": [data, rng.choice(["default", "OHWI", "OIHW2i2o"])]})
    assert "layout_transform" in operators(once) or (data == layout == "NCHW")
    again = rng.choice(["NHWC", "NCHW2c"])  # This time from a layout that may be split.
    converted(once, {"nn.conv2d": [again], "nn.contrib_conv2d_NCHWc": [again], "nn.max_pool2d": ["NCHW"]})


@pytest.mark.parametrize("layouts", [NHWC, BLOCKED])
@pytest.mark.parametrize("axes", [[1], [2, 3], [1, 2], [3, 1], None])
def test_positions_are_counted_in_the_old_order(axes, layouts):
    converted(relay.argmax(conv(var(2, 4, 6, 5)), axes), layouts)


def test_converted_models_compile():
    y = LAYERS["gate"](LAYERS["batch_norm"](conv(var(1, 4, 6, 5)), "NCHW", 1), "NCHW", 1)
    result = converted(nn.max_pool2d(y, 2), BLOCKED)
    check_against_interpreter(result, random_inputs(result))


def test_users_share_a_transform():
    x = var(1, 4, 6, 5)
    y = conv(x) + conv(x, 1)
    result = converted(ir.Tuple([nn.batch_flatten(y), relay.reshape(y, -1)]))
    assert transforms(result) == [("NCHW", "NHWC"), ("NHWC", "NCHW")]


def test_default_kernel_layouts():
    x = var(1, 4, 6, 5)
    kernels = [converted(y).args[0].attrs.kernel_layout for y in (conv(x), conv(x, 4, groups=4), conv(x, groups=2))]
    assert kernels == ["HWIO", "HWOI", "HWIO"]
    volume = nn.conv3d(var(1, 2, 3, 4, 5), weight(3, 2, 1, 2, 2))
    assert converted(volume, {"nn.conv3d": ["NDHWC", "default"]}).args[0].attrs.kernel_layout == "DHWIO"
    spread = nn.conv2d_transpose(x, weight(4, 3, 2, 2))
    assert converted(spread, {"nn.conv2d_transpose": ["NHWC", "default"]}).args[0].attrs.kernel_layout == "HWIO"


def test_blocks_that_do_not_divide_leave_the_operator():
    result = converted(conv(conv(var(1, 3, 6, 5))), BLOCKED)
    assert [name for name in operators(result) if "conv" in name] == ["nn.conv2d", "nn.contrib_conv2d_NCHWc"]


def test_skipped_layers():
    with transform.LayoutConfig(skip_layers=[1]):
        result = converted(conv(conv(conv(var(1, 4, 6, 5)))))
    assert [c.attrs.data_layout for c in calls(result) if c.op.name == "nn.conv2d"] == ["NHWC", "NCHW", "NHWC"]


def test_symbolic_batch():
    assert len(transforms(converted(nn.softmax(conv(var(relay.Any(), 4, 6, 5)) + weight(8, 1, 1)), BLOCKED))) == 2


def test_layouts_flow_through_lets_and_stop_at_branches_and_calls():
    x, v, t, p = var(1, 8, 6, 5), ir.Var("v"), ir.Var("t"), var(1, 8, 6, 5, name="p")
    inner = ir.Function([p], nn.relu(conv(p)))
    branches = ir.If(relay.sum(v) > ir.const(0.0), nn.relu(ir.TupleGetItem(t, 1)), inner(v))
    result = converted(ir.Let(v, conv(x), ir.Let(t, relay.split(v, [0], 1).astuple(), branches)))
    assert [c.checked_type.shape for c in calls(result) if c.op.name == "nn.relu"] == [(1, 6, 5, 8)] * 2


def test_spans_survive():
    with ir.located(first := ir.Span(ir.SourceName("conv"), 1, 1, 1, 1)):
        y = conv(var(1, 4, 6, 5))
    with ir.located(second := ir.Span(ir.SourceName("softmax"), 2, 2, 1, 1)):
        y = nn.softmax(y)
    spans = {call.op.name: call.span for call in calls(converted(y))}
    assert (spans["nn.conv2d"], spans["nn.softmax"]) == (first, second)


def test_a_deep_shared_graph():
    y = conv(var(1, 4, 2, 2))
    for _ in range(2000):
        y = y + y
    assert len(calls(transform.ConvertLayout(NHWC)(ir.IRModule.from_expr(y))["main"])) == 2004


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ("NHWC", "takes a dictionary"),
        ({"nn.conv2d": "NHWC"}, "nn.conv2d needs a list"),
        ({"nn.conv2d": ["default"]}, "starts with its data's layout"),
        ({"nn.conv2d": ["NWC"]}, "nn.conv2d cannot take .* not orderings of the same axes"),
        ({"nn.conv2d": ["NHWC", "hwio"]}, "'hwio' is not a layout"),
    ],
)
def test_bad_layouts(layouts, message):
    with pytest.raises(BatonError, match=message):
        converted(conv(var(1, 4, 6, 5)), layouts)


def test_a_rule_for_converting():
    def rule(attrs, inputs, tinfos, desired):
        assert (tinfos[0].shape, tinfos[1].dtype) == ((1, 4, 6, 5), "float32")
        return nn.conv2d(*inputs, **{**attrs, "data_layout": desired[0], "kernel_layout": "IHWO"})

    with TempOpAttr("nn.conv2d", "FTVMConvertOpLayout", rule):
        assert converted(conv(var(1, 4, 6, 5))).args[0].args[1].attrs.dst_layout == "IHWO"


def test_a_rule_for_inferring():
    def rule(attrs, new, old, types):
        layout = (new or old)[0]
        axis = layout.index_of(old[0][attrs.axis])
        return InferCorrectLayoutOutput([layout, ""], [layout], attrs.replace(axis=axis))

    y = nn.relu(relay.take(conv(var(1, 4, 6, 5)), ir.const([2, 0]), axis=1))
    with TempOpAttr("take", "FInferCorrectLayout", rule):
        assert operators(converted(y))[-3:] == ["take", "nn.relu", "layout_transform"]


def test_altering():
    def blocked(attrs, inputs, tinfos, out_type):
        data, kernel = inputs
        layouts = {"data_layout": "NCHW4c", "kernel_layout": "OIHW4i4o"}
        return nn.contrib_conv2d_nchwc(data, -(-kernel), **{**attrs, **layouts})  # noqa: B002

    def same(attrs, inputs, tinfos, out_type):
        return nn.max_pool2d(*inputs, **attrs)

    y = conv(nn.max_pool2d(conv(var(1, 4, 6, 5)), 2))
    assert transforms(changed(y, transform.AlterOpLayout())) == []
    with TempOpAttr("nn.conv2d", "FTVMAlterOpLayout", blocked), TempOpAttr("nn.max_pool2d", "FTVMAlterOpLayout", same):
        assert transforms(changed(y, transform.AlterOpLayout())) == [("NCHW", "NCHW4c"), ("NCHW4c", "NCHW")]
        with pytest.raises(BatonError, match="choose blocks that divide"):
            changed(conv(var(1, 4, 6, 5), 6), transform.AlterOpLayout())


def test_altering_dense_packs_its_weight():
    def packed(attrs, inputs, tinfos, out_type):
        return nn.contrib_dense_pack(*inputs, "NC4n", out_dtype=out_type.dtype)

    with TempOpAttr("nn.dense", "FTVMAlterOpLayout", packed):
        result = changed(nn.dense(var(2, 5), weight(8, 5)), transform.AlterOpLayout())
    assert result.args[1].checked_type.shape == (2, 5, 4)


def test_legalizing_applies_a_rule_once_everywhere():
    def rule(attrs, inputs, types):
        assert [type_.shape for type_ in types] == [(3,), (3,)]
        return nn.relu(relay.maximum(inputs[0], ir.const(0.0)))

    p, f = var(3, name="p"), ir.Var("f")
    program = ir.Let(f, ir.Function([p], nn.relu(p)), nn.relu(f(var(3))))
    with TempOpAttr("nn.relu", "FMyRules", rule):
        assert operators(changed(program, transform.Legalize())) == ["nn.relu"] * 2
        assert operators(changed(program, transform.Legalize("FMyRules"))) == ["maximum", "nn.relu"] * 2


def test_a_legalizing_rule_may_decline_but_not_return_just_anything():
    y = nn.relu(var(3))
    with TempOpAttr("nn.relu", "FTVMLegalize", lambda *_: None):
        assert changed(y, transform.Legalize()) is y
    with TempOpAttr("nn.relu", "FTVMLegalize", lambda *_: 1), pytest.raises(BatonError, match="relu returned int"):
        changed(y, transform.Legalize())
