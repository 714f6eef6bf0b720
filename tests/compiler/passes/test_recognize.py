import math

import numpy as np
import pytest
from compiler.passes.graphs import apply, operators, random_inputs, var, weight
from support import check_against_interpreter

from baton import ir
from baton.base.dims import Symbol
from baton.compiler.passes.recognize import recognize_layers
from baton.ops.activation import Softmax
from baton.ops.binary import Power, Where
from baton.ops.matmul import matmul
from baton.ops.reduction import Max, Mean, Sum
from baton.ops.shape import BroadcastTo, reshape, swap_last_axes
from baton.ops.unary import Erf, Exp, IsNan, Log, Rsqrt, Sqrt, Tanh

X, OTHER = var(Symbol("n"), 8, 8), var(Symbol("n"), 8, 8, name="other")
ROW_MEAN, CHANNEL_MEAN = Mean((-1,), keepdims=True), Mean((1,), keepdims=True)


def standardize(mean=ROW_MEAN, second_mean=ROW_MEAN, of=X, epsilon=1e-3, divide=True):
    centered = X - mean(of)
    variance = second_mean(centered * centered) + epsilon
    return centered / Sqrt()(variance) if divide else Rsqrt()(variance) * centered


def erf_gate(x=X, divisor=2**0.5, one=1):
    return Erf()(x / divisor) + one


def tanh_gate(cubic=0.044715, curve=Tanh):
    return 1 + curve()(math.sqrt(2 / math.pi) * (X + cubic * (X * X * X)))


def log_softmax(of=X, summed=1):
    shifted = X - Max((1,), keepdims=True)(of)
    return shifted - Log()(Sum((summed,), keepdims=True)(Exp()(shifted)))


QUERY, KEY, VALUE = var(2, 5, 4, name="q"), var(2, 4, 5, name="k"), var(2, 5, 6, name="v")
MASK = ir.const(np.triu(np.full((5, 5), -np.inf), 1))
WEIGHTS = Softmax()(matmul(QUERY, KEY))


def attend(logits, axis=-1):
    return matmul(Softmax(axis)(logits), VALUE)


def guarded(weights, instead=0.0):
    return matmul(Where()(IsNan()(weights), ir.const(instead), weights), VALUE)


def filled(fill):
    """The first query sees nothing."""
    return Where()(ir.const(np.tri(5, k=-1, dtype=bool)), matmul(QUERY, KEY) / 2, ir.const(fill, "float32"))


PATTERNS = {
    "baton.standardize": [
        standardize(),
        standardize(divide=False),
        standardize(CHANNEL_MEAN, CHANNEL_MEAN),
        standardize() * ir.const(np.ones(8), "float32") + ir.const(np.zeros((8, 1)), "float32"),
        X * (1 / Sqrt()(ROW_MEAN(X * X) + 1e-3)),
        Power()(1e-3 + CHANNEL_MEAN(X * X), ir.const(-0.5)) * X,
        X / Sqrt()(ROW_MEAN(X * X)),
    ],
    "baton.gelu": [X * erf_gate() * 0.5, (0.5 * X) * erf_gate(), X * (erf_gate() / 2), 0.5 * X * tanh_gate()],
    "nn.log_softmax": [log_softmax()],
    "baton.attention": [
        attend(matmul(QUERY, KEY)),
        attend(matmul(QUERY, KEY) / 2 + MASK),
        attend(matmul(QUERY, KEY) * -50),
        attend(var(2, 1, 5, name="bias") + matmul(QUERY * 0.7, 0.7 * KEY)),
        attend(matmul(weight(5, 4), KEY)),
        attend(matmul(QUERY, weight(4, 5))),
        attend(filled(-np.inf)),
        attend(filled(np.finfo("float32").min)),
        attend(Tanh()(matmul(QUERY, KEY) * 0.7 / 3) * 3 + MASK),
        guarded(Softmax()(filled(-np.inf))),
        guarded(Softmax()(matmul(QUERY, KEY) + ir.const(np.diag([0, np.nan, np.inf, 0, 1]), "float32"))),
    ],
}


@pytest.mark.parametrize(("name", "expr"), [(name, expr) for name, exprs in PATTERNS.items() for expr in exprs])
def test_pattern_becomes_one_operator(name, expr):
    assert [op for op in operators(apply(expr, recognize_layers)) if op not in ("reshape", "where")] == [name]
    check_against_interpreter(expr, random_inputs(expr))


def repeated(x):
    """Each of two heads three times."""
    return reshape(BroadcastTo((2, 2, 3, 5, 4))(reshape(x, (2, 2, 1, 5, 4))), (2, 6, 5, 4))


def test_heads_that_share_keys_and_values_do_not_copy_them():
    query, key, value = var(2, 6, 3, 4, name="q"), var(2, 2, 5, 4, name="k"), var(2, 2, 5, 4, name="v")
    keys = reshape(swap_last_axes(reshape(repeated(key), (12, 5, 4))), (2, 6, 4, 5))
    expr = matmul(Softmax()(matmul(query, keys) + var(6, 1, 5, name="bias")), repeated(value))
    assert set(operators(apply(expr, recognize_layers))) == {"reshape", "transpose", "baton.attention"}
    check_against_interpreter(expr, random_inputs(expr))
    apply(matmul(Softmax()(matmul(query, keys)), var(2, 6, 5, 4, name="own")), recognize_layers)


def heads_in_the_batch():
    scores = matmul(var(6, 3, 4, name="q"), var(6, 4, 5, name="k")) * 0.5 + var(6, 1, 5, name="slopes")
    weights = Softmax()(reshape(scores, (2, 3, 3, 5)) + var(2, 1, 3, 5, name="mask"))
    return matmul(reshape(weights, (6, 3, 5)), var(6, 5, 4, name="v"))


def mask_with_a_length_of_its_own():
    scores = matmul(var(2, 4, name="q"), var(4, Symbol("positions"), name="k")) + var(2, Symbol("total"), name="mask")
    return matmul(Softmax()(scores), var(Symbol("positions"), 4, name="v"))


@pytest.mark.parametrize(
    "expr", [attend(filled(-np.inf) + MASK), heads_in_the_batch(), mask_with_a_length_of_its_own()]
)
def test_attention_takes_all_its_biases_as_one(expr):
    assert [op for op in operators(apply(expr, recognize_layers)) if op.startswith(("baton", "nn"))] == [
        "baton.attention"
    ]
    check_against_interpreter(expr, random_inputs(expr))


NEAR_MISSES = {
    "squares of another tensor": X / Sqrt()(ROW_MEAN(OTHER * OTHER) + 1e-3),
    "times the root": X * Sqrt()(ROW_MEAN(X * X) + 1e-3),
    "variance is an output": ir.Tuple([X * Rsqrt()((VARIANCE := ROW_MEAN(X * X)) + 1e-3), VARIANCE]),
    "epsilon for each row": standardize(epsilon=weight(8, 1)),
    "epsilon adds an axis": standardize(epsilon=ir.const(np.ones((1, 1, 1, 1)))),
    "gate of another tensor": X * erf_gate(OTHER) * 0.5,
    "rough root of two": X * erf_gate(divisor=1.41) * 0.5,
    "gate plus two": X * erf_gate(one=2) * 0.5,
    "no half": X * erf_gate(),
    "half of another tensor": X * erf_gate() * (0.5 * OTHER),
    "other cubic": 0.5 * X * tanh_gate(cubic=0.05),
    "erf for tanh": 0.5 * X * tanh_gate(curve=Erf),
    "maximum of another tensor": log_softmax(of=OTHER),
    "sum along another axis": log_softmax(summed=2),
    "softmax over queries": attend(matmul(QUERY, KEY), axis=1),
    "scale after mask": attend((matmul(QUERY, KEY) + MASK) * 2),
    "scale for each key": attend(matmul(QUERY, KEY) * weight(5)),
    "mask adds an axis": attend(matmul(QUERY, KEY) + weight(3, 1, 5, 5)),
    "cap that turns the sign": attend(Tanh()(matmul(QUERY, KEY)) * -2),
    "mask that hides little": attend(filled(-3)),
    "ones for NaN": guarded(WEIGHTS, 1.0),
    "weights are an output": ir.Tuple([matmul(WEIGHTS, VALUE), WEIGHTS]),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left_alone(name):
    assert recognize_layers(NEAR_MISSES[name]) is NEAR_MISSES[name]


@pytest.mark.parametrize(
    "expr",
    [standardize(mean=CHANNEL_MEAN), standardize(second_mean=Mean((1, 2), keepdims=True)), standardize(of=OTHER)],
)
def test_another_mean_is_still_subtracted(expr):
    assert operators(apply(expr, recognize_layers)) == ["mean", "subtract", "baton.standardize"]
    check_against_interpreter(expr, random_inputs(expr))
