"""Relay's algebraic passes: what they make of a program, and that it computes the same."""

import numpy as np
import pytest
from compiler.passes.graphs import calls, operators, random_inputs, var, weight
from support import assert_close

from baton import ir, relay
from baton.base import dtypes
from baton.ops import interpreter
from baton.relay import nn, transform

c = relay.const


def run(step, expr, inputs=None):
    """The body that `step` makes of `expr`, having checked that it has the same values."""
    before = ir.infer_types(ir.IRModule.from_expr(expr))
    after, inputs = step(before), random_inputs(expr) | (inputs or {})
    assert after["main"].checked_type == before["main"].checked_type
    with np.errstate(all="ignore"):
        for pair in zip(*(interpreter.run(module, inputs).values() for module in (after, before)), strict=True):
            assert_close(*pair)
    return after["main"].body


def simplified(expr, **inputs):
    return operators(run(transform.SimplifyExpr(), expr, inputs))


def positive(*shape):
    return ir.Constant(np.abs(weight(*shape).value) + 0.5)


def conv(x, channels=4, size=3, **options):
    return nn.conv2d(x, weight(channels, x.tensor_type.shape[1], size, size), padding=size // 2, **options)


def test_reshapes_and_transposes_merge():
    x = var(2, 8, 3, 5)
    assert simplified(relay.reverse_reshape(relay.reshape(x, (16, -1)), (-1, 0))) == ["reshape"]
    assert simplified(relay.transpose(relay.layout_transform(x, "NCHW", "NHWC"), (0, 3, 1, 2))) == []
    blocked = relay.layout_transform(relay.transpose(x, (0, 2, 3, 1)), "NHWC", "NCHW4c")
    assert simplified(relay.transpose(blocked, (4, 0, 1, 2, 3))) == ["layout_transform"]


def test_a_layout_that_fills_up_a_block_stays():
    filled = relay.layout_transform(var(1, 3, 2, 2), "NCHW", "NCHW4c")
    assert simplified(relay.layout_transform(filled, "NCHW4c", "NCHW")) == ["layout_transform"] * 2


def test_filled_operands_and_like_operators():
    x = var(2, 3)
    assert simplified(relay.ones_like(x) * x + relay.zeros((3,), "float32")) == []
    assert simplified(relay.full_like(x, c(3)) - x) == ["subtract"]
    assert simplified(x + relay.zeros((4, 2, 3), "float32")) == ["zeros", "add"]
    assert simplified(relay.reshape_like(x, var(6, name="y"))) == ["reshape"]
    assert simplified(relay.cast_like(relay.collapse_sum_like(x, var(3, name="y")), x)) == ["collapse_sum_to"]


def test_a_size_that_is_any_may_be_broadcast():
    x, y = var(relay.Any()), var(relay.Any(), name="y")
    inputs = {"x": np.ones(1, "float32"), "y": np.ones(4, "float32")}
    assert simplified(x + relay.zeros_like(y), **inputs) == ["zeros_like", "add"]


def test_constants_regroup_only_where_that_is_safe():
    x = var(4)
    assert simplified((weight(4) * (x + c(2.0)) + c(1.0)) * c(3.0)) == ["multiply", "add"]
    assert simplified(x + c(12582912.0) + c(-12582912.0)) == ["add", "add"]  # Rounds to a whole number.
    assert simplified(x * c(1e-30) * c(1e-30), x=np.full(4, np.inf, "float32")) == ["multiply"] * 2
    assert simplified(var(4, dtype="float16") * c(300, "float16") * c(0.01, "float16")) == ["multiply"] * 2
    assert simplified((var(4, dtype="int8") + c(100, "int8")) * c(7, "int8") + c(9, "int8")) == ["multiply", "add"]
    assert simplified(c(1.0) / relay.sqrt(x + x), x=np.array([0, -1, np.inf, 2], "float32")) == ["multiply", "rsqrt"]


@pytest.mark.parametrize("first", dtypes.ALL)
def test_merged_casts_give_the_very_same_values(first):
    values = [0, 1, 2, 100.5, 127, 255, 257, 2049, 2**24 + 1, -1, -128, 1.001]
    inputs = {"x": np.array(values).astype("float64" if first in dtypes.FLOATS else "int64")}
    with np.errstate(all="ignore"):
        inputs["x"] = inputs["x"].astype(dtypes.to_numpy(first))
        x = var(len(values), dtype=first)
        starts = [x] if first == "bool" else [x, relay.clip(x, 0, 127)]
        chains = ir.Tuple(start.astype(a).astype(b) for start in starts for a in dtypes.ALL for b in dtypes.ALL)
        before = ir.IRModule.from_expr(chains)
        after = transform.SimplifyExpr()(before)
        for pair in zip(*(interpreter.run(module, inputs).values() for module in (after, before)), strict=True):
            np.testing.assert_array_equal(*map(dtypes.widen, pair))
    assert len(calls(after["main"])) < len(calls(chains))


def test_functions_that_a_partition_made_stay_as_they_are():
    x, y = var(3), var(3, name="y")
    composite = ir.Function([y], y * c(1.0)).with_attr("Composite", "scale")
    assert simplified(composite(x * c(1.0))) == ["multiply"]


def test_simplify_inference_leaves_only_arithmetic():
    x, gamma, beta = var(2, 4, 3), weight(4), positive(4)
    layers = [
        nn.dropout(nn.batch_norm(x, gamma, beta, gamma, beta)[0]),
        nn.batch_norm(x, weight(3), weight(3), weight(3), positive(3), axis=-1, center=False, scale=False)[0],
        nn.layer_norm(x, gamma, beta, axis=1),
        nn.instance_norm(x, gamma, beta),
        nn.group_norm(x, gamma, beta, num_groups=2),
        nn.l2_normalize(x, 1e-3, [1]),
    ]
    assert not [name for name in operators(run(transform.SimplifyInference(), ir.Tuple(layers))) if "nn." in name]


def test_canonical_and_fast_operators():
    x = var(2, 4, 3)
    assert operators(run(transform.CanonicalizeOps(), nn.bias_add(x, weight(4)))) == ["expand_dims", "add"]
    fast = run(transform.FastMath(), nn.softmax(relay.erf(relay.tanh(relay.exp(x))), axis=1))
    assert operators(fast) == ["fast_exp", "fast_tanh", "fast_erf", "nn.fast_softmax"]
    for dtype, copies in [("float64", 2), ("float16", 1)]:
        cast = x.astype(dtype)
        assert operators(run(transform.CanonicalizeCast(), relay.abs(cast) + -cast)).count("cast") == copies


@pytest.mark.parametrize(
    ("layer", "fill", "widths", "folds"),
    [
        (conv, 0, [(0, 0), (0, 0), (1, 2), (0, 1)], True),
        (conv, 1, [(0, 0), (0, 0), (1, 2), (0, 1)], False),
        (conv, 0, [(0, 0), (1, 0), (1, 1), (1, 1)], False),
        (conv, 0, [(0, 0), (0, 0), (-1, 1), (1, 1)], False),
        (lambda x: nn.avg_pool2d(x, (3, 3)), 0, [(0, 0), (0, 0), (1, 2), (0, 1)], True),
        (lambda x: nn.avg_pool2d(x, (3, 3), padding=1), 0, [(0, 0), (0, 0), (1, 1), (1, 1)], False),
        (lambda x: nn.avg_pool2d(x, (2, 2), (3, 3), ceil_mode=True), 0, [(0, 0), (0, 0), (0, 2), (0, 0)], True),
        (lambda x: nn.max_pool2d(x, (3, 3)), -np.inf, [(0, 0), (0, 0), (1, 2), (0, 1)], True),
        (lambda x: nn.max_pool2d(x, (2, 2)), -np.inf, [(0, 0), (0, 0), (2, 0), (0, 0)], False),
        (lambda x: nn.max_pool2d(x, (3, 3)), 0, [(0, 0), (0, 0), (1, 1), (1, 1)], False),
    ],
)
def test_explicit_padding(layer, fill, widths, folds):
    result = run(transform.FoldExplicitPadding(), layer(nn.pad(var(1, 2, 5, 5), widths, float(fill))))
    assert ("nn.pad" not in operators(result)) == folds


def scales_left(expr):
    """How many products of activations remain after both directions."""
    with transform.PassContext(opt_level=3):
        return operators(run(transform.FoldScaleAxis(), expr)).count("multiply")


def test_scales_move_back_through_biases_relus_and_sums():
    x = var(1, 4, 5, 5)
    assert scales_left(nn.relu(nn.bias_add(conv(x), weight(4)) - conv(x, size=1)) * positive(4, 1, 1)) == 0
    assert scales_left((weight(5) - nn.dense(x, weight(5, 5))) * weight(5)) == 0
    assert scales_left(nn.conv2d(x, weight(6, 2, 1, 1), groups=2) * weight(1, 6, 1, 1)) == 0


def test_scales_move_forward_into_every_user():
    y = nn.leaky_relu(var(1, 4, 5, 5) * positive(4, 1, 1)) + weight(4, 1, 1)
    assert scales_left(conv(y) + nn.conv2d(y, weight(4, 1, 1, 1), groups=4)) == 0
    assert scales_left(conv(y) + y) == 1
    assert scales_left(nn.conv2d(y, weight(4, 2, 1, 1), groups=2)) == 1


def test_scales_that_would_change_the_result_stay():
    x, with_zero = var(1, 4, 5, 5), c(np.arange(4.0).reshape(4, 1, 1))
    assert scales_left(nn.relu(conv(x)) * c(-1.0)) == 1
    assert scales_left(conv(x) * c(np.inf)) == 1
    assert scales_left(conv(x * with_zero + weight(4, 1, 1))) == 1
    assert scales_left(conv(x) * weight(5)) == 1
    assert scales_left(nn.conv2d(x, weight(4, 2, 1, 1), groups=4, channels=8) * weight(8, 1, 1)) == 1


def test_parallel_convolutions_combine_with_what_follows():
    x = var(1, 3, 5, 5)
    branches = [nn.relu(nn.bias_add(conv(x, n), weight(n)) * weight(n, 1, 1)) for n in (2, 3, 4)]
    graph = ir.Tuple([*branches, conv(x, size=1)])
    result = operators(run(transform.CombineParallelConv2D(), graph))
    assert [result.count(name) for name in ("nn.conv2d", "nn.relu", "strided_slice")] == [2, 1, 3]
    assert operators(run(transform.CombineParallelConv2D(4), graph)) == operators(graph)


@pytest.mark.parametrize("bias", [(), (1,), (4,), (2, 4), (2, 1), (3, 1, 4)])
@pytest.mark.parametrize("to_batch", [True, False])
def test_parallel_dense_layers(to_batch, bias):
    x = var(2, 3)
    graph = ir.Tuple(relay.tanh(var(*bias, name=f"b{i}") - nn.dense(x, var(4, 3, name=f"w{i}"))) for i in range(3))
    result = operators(run(transform.CombineParallelDense(to_batch=to_batch), graph))
    assert (result.count("nn.batch_matmul"), result.count("nn.dense")) == (to_batch, not to_batch)
    assert result.count("tanh") == (3 if to_batch and len(bias) > 2 else 1)


@pytest.mark.parametrize("transposed", [True, False])
def test_parallel_batch_products(transposed):
    x, shapes = var(2, 3, 4), [(2, n, 4) if transposed else (2, 4, n) for n in (1, 2, 5)]
    graph = ir.Tuple(nn.batch_matmul(x, weight(*shape), transpose_b=transposed) for shape in shapes)
    assert operators(run(transform.CombineParallelBatchMatmul(), graph)).count("nn.batch_matmul") == 1


def test_layers_that_cannot_run_together_stay_apart():
    x, w, v = var(3, 3), weight(3, 3), var(3, 3, name="v")
    first = nn.dense(x, w)
    for graph in [
        nn.dense(x, first),
        ir.If(relay.sum(x) > 0, first, nn.dense(x, -w)),
        first + ir.Let(v, -x, nn.dense(x, v)),
    ]:
        assert operators(run(transform.CombineParallelDense(2), graph)).count("nn.dense") == 2


def test_spans_survive():
    with ir.located(ir.Span(ir.SourceName("layer"))):
        x = var(1, 4, 5, 5)
        padded = nn.pad(x * positive(4, 1, 1), [(0, 0), (0, 0), (1, 1), (1, 1)])
        norms = [nn.batch_norm(conv(padded), *[positive(4)] * 4)[0] for _ in range(3)]
        graph = relay.exp(norms[0] + norms[1] + c(1.0) + c(2.0)) + nn.bias_add(norms[2], weight(4))
    module = ir.IRModule.from_expr(graph)
    for step in every_pass():
        module = step(module)
        assert {str(call.span) for call in calls(module["main"])} == {"layer"}, step


def every_pass():
    plain = "SimplifyInference FoldExplicitPadding BackwardFoldScaleAxis ForwardFoldScaleAxis SimplifyExpr"
    later = "CanonicalizeCast CanonicalizeOps SimplifyExprPostAlterOp FastMath"
    combining = [transform.CombineParallelConv2D(2), transform.CombineParallelDense(2, to_batch=False)]
    first, last = ([getattr(transform, name)() for name in names.split()] for names in (plain, later))
    return [*first, *combining, *last]


def random_program(rng, nodes, length):
    """Every node has the type of the first."""
    shape = nodes[0].tensor_type.shape

    def some(*shape):
        return c(rng.uniform(-0.5 if rng.random() < 0.5 else 0.1, 0.6, shape))

    def operand():
        return some(*[(), (3, 1, 1), (1, 3, 1, 1), (3,)][rng.integers(4)])

    def inside(*extra):
        return random_program(rng, [*nodes, *extra], length // 3)

    steps = [
        lambda a, b: nn.conv2d(a, some(3, 3, 1, 1)),
        lambda a, b: nn.conv2d(a, some(3, 1, 3, 3), groups=3, padding=1),
        lambda a, b: nn.conv2d(nn.pad(a, [(0, 0), (0, 0), (2, 0), (1, 1)]), some(3, 3, 3, 3)),
        lambda a, b: nn.relu(nn.conv2d(a, some(3, 3, 1, 1))) - nn.relu(nn.conv2d(a, some(3, 3, 1, 1))),
        lambda a, b: nn.dense(a, some(3, 3)) + nn.dense(a, relay.tanh(relay.mean(b, axis=[0, 1]))),
        lambda a, b: nn.dense(a, some(3, 3)),
        lambda a, b: a * operand(),
        lambda a, b: operand() * a,
        lambda a, b: a + operand(),
        lambda a, b: operand() - a,
        lambda a, b: a + b,
        lambda a, b: nn.relu(a),
        lambda a, b: nn.bias_add(a, some(3), axis=int(rng.choice([1, -1]))),
        lambda a, b: nn.batch_norm(a, some(3), some(3), some(3), positive(3))[0],
        lambda a, b: relay.transpose(a, [0, *(1 + rng.permutation(3))]),
        lambda a, b: relay.reshape_like(relay.reshape(a, [-1]), b) * relay.ones_like(b),
        lambda a, b: a.astype("float64").astype("float32"),
        lambda a, b: ir.Let(v := var(*shape, name="v"), a, inside(v)),
        lambda a, b: ir.If(c(bool(rng.integers(2))), inside(), inside()),
        lambda a, b: ir.Function([p := var(*shape, name="p")], inside(p))(a),
    ]
    nodes = list(nodes)
    for _ in range(length):
        a, b = (nodes[-min(rng.geometric(0.6), len(nodes))] for _ in range(2))
        nodes.append(steps[rng.integers(len(steps))](a, b))
    return nodes[-1] + nodes[-2] if length else nodes[-1]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_keep_their_values(seed):
    rng, steps = np.random.default_rng(seed), every_pass()
    program = random_program(rng, [var(1, 3, 3, 3)], 20)
    with transform.PassContext(opt_level=4):
        result = run(transform.Sequential([steps[i] for i in rng.permutation(len(steps))]), program)
    assert "nn.batch_norm" not in operators(result)


def test_a_long_chain():
    x = nn.dense(var(2, 2), weight(2, 2))
    for _ in range(1500):
        x = nn.relu(x)
    module = ir.IRModule.from_expr(nn.dense(x * c(2.0), weight(2, 2)))
    for step in every_pass():
        module = step(module)
    assert operators(module["main"])[:3] == ["multiply", "nn.dense", "nn.relu"]
