"""A branch or a loop body has to suit its inputs only if it runs."""

import numpy as np
import pytest
from frontends.onnx.case import check_against_onnxruntime
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir
from baton.base.errors import FormatError, InputError, TypeCheckError
from baton.ops import interpreter

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w4": RANDOM.standard_normal((4, 2), "float32"),
    "w3": RANDOM.standard_normal((3, 2), "float32"),
    "square": RANDOM.standard_normal((4, 4), "float32"),
    "taps": RANDOM.standard_normal((2, 1, 9), "float32"),
    "one": 1,
    "at1": [1],
    "at2": [2],
    "yes": True,
}
OPEN, FLAG, COUNT = ("float32", ["rows", "width"]), ("bool", []), ("int64", [])
BY_WIDTH = """y = If(c) <then_branch = a () => (p) { p = MatMul(x, w4) },
    else_branch = b () => (q) { q = MatMul(x, w3) }>"""


def model_of(nodes, outputs="y", **inputs):
    return onnx_model(nodes, inputs, outputs.split(), WEIGHTS, 18)


def data(*shape):
    return RANDOM.standard_normal(shape, "float32")


def agrees(model, compiled, **inputs):
    check_against_onnxruntime(model, {name: np.asarray(value) for name, value in inputs.items()}, compiled)


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("fixed", ["at import", "at compile", "never"])
def test_only_the_taken_arm_must_fit(fixed, width):
    model, x = model_of(BY_WIDTH, x=OPEN, c=FLAG), data(2, width)
    source = baton.load(model) if fixed == "at compile" else model
    compiled = baton.compile(source, shapes=None if fixed == "never" else {"x": x.shape})
    agrees(model, compiled, x=x, c=width == 4)
    with pytest.raises(baton.BatonError, match="node .q." if width == 4 else "node .p."):
        compiled.run({"x": x, "c": width != 4})


def test_interpreter_puts_the_error_off_too():
    model, x = model_of(BY_WIDTH, x=OPEN, c=FLAG), data(2, 4)
    module = baton.load(model, {"x": x.shape})
    assert_close(interpreter.run(module, {"x": x, "c": True})["y"], x @ WEIGHTS["w4"])
    with pytest.raises(InputError, match=r"'q' \(MatMul\) of its else_branch"):
        interpreter.run(module, {"x": x, "c": False})


def test_no_arm_fits():
    with pytest.raises((FormatError, TypeCheckError), match="MatMul"):
        baton.load(model_of(BY_WIDTH, x=data(2, 5), c=FLAG))


@pytest.mark.parametrize("use", ["z = Shape(y)", "z = Slice(y, at1, at1)"])
def test_error_outlives_the_values_of_the_branch(use):
    model, x = model_of(f"{BY_WIDTH} {use}", "z", x=OPEN, c=FLAG), data(2, 4)
    agrees(model, compiled := baton.compile(model, shapes={"x": x.shape}), x=x, c=True)
    with pytest.raises(InputError, match="else_branch"):
        compiled.run({"x": x, "c": False})


def test_error_in_an_inner_branch_waits_for_both_conditions():
    nodes = f"z = If(d) <then_branch = t () => (y) {{ {BY_WIDTH} }}, else_branch = e () => (r) {{ r = MatMul(x, w4) }}>"
    model, x = model_of(nodes, "z", x=OPEN, c=FLAG, d=FLAG), data(2, 4)
    compiled = baton.compile(model, shapes={"x": x.shape})
    for c, d in (True, True), (False, False):
        agrees(model, compiled, x=x, c=c, d=d)
    with pytest.raises(InputError, match="else_branch"):
        compiled.run({"x": x, "c": False, "d": True})


def test_window_that_is_too_wide_for_the_untaken_arm():
    nodes = """y = If(c) <then_branch = a () => (p) { f = Conv(x, taps)  g = Softmax(f)  p = ReduceSum(g) },
        else_branch = b () => (q) { q = ReduceMax(x) }>"""
    model = model_of(nodes, x=("float32", [1, 1, "length"]), c=FLAG)
    compiled = baton.compile(model)
    for length, c in (1, False), (5, False), (12, True):
        agrees(model, compiled, x=data(1, 1, length), c=c)


def test_params_remove_the_other_arm():
    nodes = """y = If(c) <then_branch = a () => (p) { p = ReduceSum(x, axes) },
        else_branch = b () => (q) { q = Unsqueeze(x, at1) }>"""
    module = baton.load(model_of(nodes, x=OPEN, c=FLAG, axes=("int64", [1])), params={"c": True, "axes": [1]})
    assert not any(isinstance(node, ir.If) for node in ir.post_order(module["main"]))
    x = data(2, 3)
    assert_close(baton.compile(module).run({"x": x})["y"], x.sum(1, keepdims=True))


LOOP = """last, all = Loop(n, yes, x) <body = step (int64 i, bool go, s) => (bool more, next, float[2, 2] row) {
    more = Identity(go)  next = MatMul(s, square)  row = MatMul(x, w4) }>"""


@pytest.mark.parametrize("outputs", ["last", "all"])
@pytest.mark.parametrize("shapes", [{"x": (2, 3)}, None])
def test_loop_body_must_fit_only_if_it_runs(shapes, outputs):
    model, x = model_of(LOOP, outputs, x=OPEN, n=COUNT), data(2, 3)
    agrees(model, compiled := baton.compile(model, shapes=shapes), x=x, n=0)
    with pytest.raises(InputError, match=r"(?i)matmul"):
        compiled.run({"x": x, "n": 2})


def test_loop_that_is_sure_to_run_is_refused_at_once():
    with pytest.raises((FormatError, TypeCheckError), match="MatMul"):
        baton.load(model_of(LOOP, "last", x=data(2, 3), n=COUNT), params={"n": 2})


def test_scan_of_nothing():
    nodes = "y = Scan<num_scan_inputs = 1, body = step (v) => (float[2] row) { row = MatMul(v, w4) }>(x)"
    compiled = baton.compile(model_of(nodes, x=("float32", ["rows", 3])))
    assert compiled.run({"x": data(0, 3)})["y"].shape == (0, 2)
    with pytest.raises(InputError, match="MatMul"):
        compiled.run({"x": data(1, 3)})


def squeeze_if_one(source, result):
    """How PyTorch exports `squeeze(2)`."""
    return f"""{result}_s = Shape({source})  {result}_n = Gather({result}_s, at2)  {result}_c = Equal({result}_n, one)
        {result} = If({result}_c) <then_branch = a () => (p) {{ p = Squeeze({source}, at2) }},
            else_branch = b () => (q) {{ q = Identity({source}) }}> """


def test_arms_of_two_ranks_of_which_one_suits_what_follows():
    model = model_of(squeeze_if_one("x", "t") + "y = Transpose<perm = [1, 0]>(t)", x=("float32", ["rows", 4, "frames"]))
    compiled = baton.compile(model)
    for rows in 1, 3:
        agrees(model, compiled, x=data(rows, 4, 1))
    with pytest.raises(InputError):
        compiled.run({"x": data(3, 4, 2)})


def test_arms_of_two_ranks_are_joined_where_the_ranks_agree():
    nodes = "t0 = Identity(x) "
    for i in range(10):  # Copying all that follows into the arms would make 1,024 paths.
        nodes += (
            squeeze_if_one(f"t{i}", f"u{i}") + f"v{i} = Softmax(u{i})  s{i} = Shape(x)  t{i + 1} = Reshape(v{i}, s{i}) "
        )
    model = model_of(nodes, "t10", x=("float32", [2, 4, "frames"]))
    module = baton.load(model)
    assert sum(isinstance(node, ir.If) for node in ir.post_order(module["main"])) == 10
    for x in data(2, 4, 1), data(2, 4, 3):
        assert_close(interpreter.run(module, {"x": x})["t10"], run_onnxruntime(model, {"x": x})["t10"])


DECODER = """y, present = If(use_cache) <then_branch = later () => (y1, k1) {
        new = MatMul(x, square)  k1 = Concat<axis = 1>(past, new)  kt = Transpose<perm = [0, 2, 1]>(k1)
        scores = MatMul(x, kt)  weights = Softmax(scores)  mixed = MatMul(weights, k1)
        only = Squeeze(mixed, at1)  y1 = Unsqueeze(only, at1) },
    else_branch = first () => (y0, k0) {
        k0 = MatMul(x, square)  kt = Transpose<perm = [0, 2, 1]>(k0)
        scores = MatMul(x, kt)  weights = Softmax(scores)  y0 = MatMul(weights, k0) }>"""


@pytest.mark.parametrize("fixed", [False, True])
def test_merged_decoder(fixed):
    declared = {"x": ("float32", ["b", "new", 4]), "past": ("float32", ["b", "old", 4]), "use_cache": ("bool", [1])}
    model = model_of(DECODER, "y present", **declared)
    for new, old in (3, 0), (1, 3):
        feed = {"x": data(2, new, 4), "past": data(2, old, 4), "use_cache": np.array([old > 0])}
        agrees(model, baton.compile(model, shapes={n: x.shape for n, x in feed.items()} if fixed else None), **feed)


@pytest.mark.parametrize(
    "draw",
    [
        "u = RandomNormal<shape = [64], seed = 1.0>()",
        "u = RandomUniformLike<seed = 1.0>(x)",
        "u = Bernoulli<seed = 1.0>(x)",
        "u = Dropout<seed = 1>(x, half, yes)",
    ],
)
def test_seeded_draws_differ_between_iterations_and_not_between_runs(draw):
    nodes = f"""half = Constant<value_float = 0.5>()
        y = Scan<num_scan_inputs = 1, body = outer (float[64] x) => (rows) {{
            rows = Loop(n, yes) <body = inner (int64 i, bool go) => (bool more, u) {{
                more = Identity(go)  {draw} }}> }}>(p)"""
    feed = {"p": np.full((3, 64), 0.5, "float32"), "n": 3}
    compiled = baton.compile(model_of(nodes, p=feed["p"], n=COUNT))
    draws = compiled.run(feed)["y"]
    assert len(np.unique(draws.reshape(9, 64), axis=0)) == 9
    np.testing.assert_array_equal(compiled.run(feed)["y"], draws)
