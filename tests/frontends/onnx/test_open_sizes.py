"""With its sizes left open, a model gives what onnxruntime gives, at every size down to 0 and 1."""

import itertools

import numpy as np
import pytest
import sized
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import InputError
from baton.export.onnx import to_onnx
from baton.frontends.onnx import presuming
from baton.frontends.relay_json import load_json, save_json
from baton.ops import interpreter
from baton.ops.slicing import StridedSlice
from baton.runtime.artifact import Artifact
from baton.runtime.model import program_of, time_steps

NUMBERS = {"zero": [0], "one": [1], "two": [2], "five": [5], "back": [-1], "end": [2**63 - 1]}
N = dims.Symbol("n")


def model_of(nodes, shape, weights=None, **others):
    numbers = {name: np.int64(value) for name, value in NUMBERS.items() if name in nodes}
    return onnx_model(nodes, {"x": ("float32", shape)} | others, ["y"], numbers | (weights or {}), opset=19)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape) - 2


def check(model, shapes, compiled=None):
    compiled = compiled or baton.compile(model)
    for shape in shapes:
        inputs = {"x": ramp(*shape)}
        assert_close(compiled.run(inputs)["y"], run_onnxruntime(model, inputs)["y"])
    return compiled


@pytest.mark.parametrize("seed", range(12))
def test_random_graph_agrees_with_onnxruntime(seed):
    sized.draw(seed, steps=2).check([(0, 2), (1, 0), (1, 1), (2, 1), (3, 5)])


def test_most_random_graphs_suit_some_sizes():
    assert sum(bool(sized.draw(seed, steps=2).expected([(1, 1), (3, 5)])) for seed in range(40)) > 25


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_follows_python_whatever_the_sign_of_its_ends(step):
    ends = [N - 1, N - 4, 3 - N, -N, 2 * N - 3, N // 2 - 1, 2, -2]
    for begin, end in itertools.product(ends, repeat=2):
        [cut] = StridedSlice((begin,), (end,), (step,)).ranges((N,))
        for n in range(7):
            first, last, start, length = (dims.evaluate(size, {N: n}) for size in (begin, end, cut.start, cut.length))
            assert list(range(start, start + step * length, step)) == list(range(n))[first:last:step]


def test_slice_by_length_takes_the_rest_where_that_is_negative():
    [cut] = StridedSlice((1,), (N - 4,), slice_mode="size").ranges((N,))
    assert [dims.evaluate(cut.length, {N: n}) for n in (3, 4, 6)] == [2, 0, 2]


def test_slice_far_along_an_axis_is_not_taken_for_its_end():
    [cut] = StridedSlice((3_000_000_000,), (2**63 - 1,)).ranges((N,))
    assert dims.evaluate(cut.length, {N: 3_000_000_007}) == 7


@pytest.mark.parametrize("last", ["Identity(t)", "Shape(t)"])
@pytest.mark.parametrize("cut", ["k, end, zero", "zero, k, zero", "k, zero, zero, back"])
def test_slice_with_an_end_that_changes_sign_is_one_native_call(cut, last):
    model = model_of(f"n = Shape(x)  k = Sub(n, five)  t = Slice(x, {cut})  y = {last}", ["n"])
    program = program_of(check(model, [(n,) for n in (1, 2, 3, 4, 5, 6, 12)]))
    assert isinstance(program, Artifact) and not program.origin


def test_slice_from_minus_zero_is_the_whole():
    model = model_of("k = Shape<start = 1>(x)  b = Neg(k)  t = Slice(x, b, end, zero)  y = Shape(t)", ["n", "k"])
    check(model, [(4, 0), (4, 1), (4, 6)])


def test_slice_whose_sign_only_empty_inputs_change_keeps_a_plain_length():
    nodes = "n = Shape(x)  b = Sub(n, one)  w = Concat<axis = 0>(x, x, v)  y = Slice(w, b, end, zero)"
    model = model_of(nodes, ["n"], {"v": ramp(3)})
    assert baton.load(model)["main"].body.tensor_type.shape == (N + 4,)
    check(model, [(0,), (1,), (4,)])


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape = [3, 2], strides = [2, 2]>",
        "MaxPool<kernel_shape = [4, 3], strides = [3, 2], ceil_mode = 1>",
        "AveragePool<kernel_shape = [4, 2], strides = [2, 1], pads = [1, 0, 0, 0], count_include_pad = 1>",
    ],
)
def test_pool_may_be_wider_than_its_input(pool, monkeypatch):
    monkeypatch.setattr(presuming, "_SMALL_BYTES", 0)  # As for a large model, which has no origin to turn to.
    shapes = [(1, 2, h, w) for h in (1, 2, 3, 4, 9) for w in (1, 2, 5)]
    check(model_of(f"y = {pool}(x)", [1, 2, "h", "w"]), shapes)
    check(model_of(f"p = {pool}(x)  y = Shape(p)", [1, 2, "h", "w"]), shapes)


@pytest.mark.parametrize("pool", ["MaxPool", "LpPool"])
def test_empty_batch_may_hold_empty_signals(pool):
    check(
        model_of(f"y = {pool}<kernel_shape = [3], strides = [3]>(x)", ["n", 2, "t"]), [(0, 2, 0), (0, 2, 4), (1, 2, 2)]
    )


def test_pool_that_may_overhang_is_stored_exported_and_differentiated():
    module = baton.load(model_of("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", [1, 1, "h", "w"]))
    inputs, expected = {"x": ramp(1, 1, 1, 4)}, np.float32([[[[-1, 1]]]])
    for stored in (relay.fromtext(module.astext()), load_json(save_json(module))):
        assert_close(interpreter.run(stored, inputs)["y"], expected)
    assert_close(run_onnxruntime(to_onnx(module), inputs)["y"], expected)
    gradient = baton.compile(baton.value_and_grad(module, "x")).run(inputs)["x.grad"]
    assert gradient.ravel().tolist() == [0, 1, 0, 1]


SQUEEZED = "s = Squeeze(x)  t = Softmax<axis = 0>(s)  y = Unsqueeze(t, zero)"


def test_squeeze_drops_what_is_one_on_each_run(tmp_path):
    model, shapes = model_of(SQUEEZED, ["n", 3, 1, "k"]), [(2, 3, 1, 2), (1, 3, 1, 2), (1, 3, 1, 1), (0, 3, 1, 1)]
    check(model, shapes).save(tmp_path / "model.baton")
    check(model, shapes, baton.load_compiled(tmp_path / "model.baton"))


def test_profile_is_of_the_program_that_serves_the_shapes():
    steps = time_steps(baton.compile(model_of(SQUEEZED, ["n", 3])), {"x": ramp(1, 3)}, 1)
    assert any("nn.softmax" in step.operators for step, _, _ in steps)


def test_squeeze_of_a_loaded_module_follows_the_shapes_that_it_is_compiled_for():
    model = model_of(SQUEEZED, ["n", 3])
    check(model, [(1, 3)], baton.compile(baton.load(model), shapes={"x": (1, 3)}))


def test_squeeze_keeps_its_params(tmp_path):
    model = model_of("s = Squeeze(x)  y = Mul(s, w)", ["n", 3], w=ramp(3))
    baton.compile(model, params={"w": ramp(3)}).save(tmp_path / "model.baton")
    result = baton.load_compiled(tmp_path / "model.baton").run({"x": ramp(1, 3)})["y"]
    assert_close(result, ramp(3) ** 2)


def test_changed_module_does_not_turn_to_the_model_that_it_came_from():
    module = baton.value_and_grad(baton.load(model_of("y = Squeeze(x)", ["n", 3])), "x")
    with pytest.raises(InputError, match="n = 1"):
        baton.compile(module).run({"x": ramp(1, 3)})


def test_model_that_suits_only_a_batch_of_one():
    model = model_of("s = Squeeze(x)  y = Concat<axis = 0>(s, w)", ["n", 3], {"w": ramp(2)})
    with pytest.raises(InputError, match="Concat"):
        check(model, [(1, 3)]).run({"x": ramp(2, 3)})


def test_branch_on_a_size_may_decide_the_rank_of_an_output():
    nodes = """n = Shape<end = 1>(x)  c = Equal(n, one)
        y = If(c) <then_branch = a () => (p) { p = Squeeze(x, zero) }, else_branch = b () => (q) { q = Neg(x) }>"""
    check(model_of(nodes, ["n", 3]), [(1, 3), (2, 3), (0, 3)])


def test_zero_in_a_computed_shape_copies_the_old_size():
    nodes = "k = Shape<start = 1>(x)  s = Concat<axis = 0>(k, back)  y = Reshape(x, s)"
    check(model_of(nodes, ["n", "k"]), [(3, 2), (3, 0)])
    nodes = f"i = NonZero(x)  {nodes.replace('(x', '(i')}"
    model, inputs = model_of(nodes, [2, 2]), {"x": np.zeros((2, 2), "float32")}
    assert_close(check(model, [(2, 2)]).run(inputs)["y"], run_onnxruntime(model, inputs)["y"])


def test_padding_that_turns_negative_is_removed_first():
    nodes = 'n = Shape(x)  k = Sub(n, five)  p = Concat<axis = 0>(k, two)  y = Pad<mode = "wrap">(x, p)'
    compiled = baton.compile(model_of(nodes, ["n"]))
    assert compiled.run({"x": ramp(4)})["y"].tolist() == [-1, 0, 1, -1, 0]


@pytest.mark.parametrize(
    ("nodes", "good", "bad"),
    [
        ("t = Reshape(x, five)", 5, 4),
        ("t = Squeeze(x, zero)", 1, 2),
        ("t = Add(x, w)", 3, 2),
        ("t, i = TopK(x, two)", 2, 1),
        ("n = Shape(x)  k = Sub(n, five)  t = ConstantOfShape(k)", 6, 3),
        ("n = Shape(x)  k = Sub(n, two)  s = Concat<axis = 0>(k, two)  u, t = Split(x, s)", 2, 1),
    ],
)
def test_condition_outlives_a_node_of_which_only_the_shape_is_used(nodes, good, bad):
    compiled = check(model_of(f"{nodes}  y = Shape(t)", ["n"], {"w": ramp(3)}), [(good,)])
    with pytest.raises(InputError):
        compiled.run({"x": ramp(bad)})


def test_condition_outlives_the_operand_of_a_settled_shape():
    x = ir.var("x", shape=(N,))
    module = ir.IRModule.from_expr(relay.zeros(relay.shape_of(relay.reshape(x, (2, -1))), "float32"))
    compiled = baton.compile(module)
    assert compiled.run({"x": ramp(6)})["out0"].shape == (2, 3)
    with pytest.raises(InputError, match="n = 5"):
        compiled.run({"x": ramp(5)})


def test_negative_size_is_refused():
    compiled = baton.compile(model_of("n = Shape(x)  k = Sub(n, five)  t = ConstantOfShape(k)  y = Exp(t)", ["n"]))
    with pytest.raises(InputError, match="needs n to be at least 5"):
        compiled.run({"x": ramp(3)})


def test_top_k_of_a_size_that_is_zero_takes_nothing():
    model = model_of("k = Shape<end = 1>(x)  t, i = TopK(x, k)  y = Shape(t)", ["n", 4])
    check(model, [(0, 4), (3, 4)])
    check(model, [(0, 4)], baton.compile(baton.load(model), shapes={"x": (0, 4)}))


def test_cache_may_be_updated_with_nothing():
    inputs = {"x": ramp(1, 3, 2), "u": ("float32", [1, "n", 2])}
    compiled = baton.compile(onnx_model("y = TensorScatter(x, u)", inputs, ["y"], opset=24))
    for steps in (0, 2):
        x, update = ramp(1, 3, 2), -ramp(1, steps, 2)
        assert_close(compiled.run({"x": x, "u": update})["y"], np.concatenate([update, x[:, steps:]], 1))


def test_scan_may_have_no_steps():
    nodes = """s = ReduceSum<keepdims = 0>(x, zero)
        y, r = Scan(s, x) <num_scan_inputs = 1, body = step (a, b) => (c, float[2] d) { c = Add(a, b)  d = Neg(c) }>"""
    compiled = check(model_of(nodes, ["n", 2]), [(1, 2), (3, 2)])
    assert compiled.run({"x": ramp(0, 2)})["y"].tolist() == [0, 0]
