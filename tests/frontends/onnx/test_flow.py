"""Branches, loops, sequences, functions and shapes that depend on data: one compile, and several runs of each."""

import numpy as np
import onnx
import pytest
from frontends.onnx.case import check_against_onnxruntime
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir
from baton.base import dims
from baton.base.errors import FormatError, InputError, UnsupportedError
from baton.base.limits import ONNX_NESTING
from baton.frontends.onnx.registry import CONVERTERS
from baton.ops import interpreter
from baton.runtime.model import time_steps

X = np.arange(12, dtype="float32").reshape(4, 3) - 5
NUMBERS = {"zero": 0, "one": 1, "at0": [0], "at1": [1], "minus": [-1], "yes": True}
MATRIX, COUNT, FLAG = ("float32", ["rows", 3]), ("int64", []), ("bool", [])


def model_of(nodes, outputs, opset=18, **inputs):
    return onnx_model(nodes, inputs, outputs.split(), NUMBERS, opset)


def check(model, *runs):
    compiled = baton.compile(model, threads=1)
    for run in runs:
        inputs = {name: np.asarray(value) for name, value in run.items()}
        check_against_onnxruntime(model, inputs, compiled)
    for name, value in interpreter.run(baton.load(model), inputs).items():
        assert_close(value, run_onnxruntime(model, inputs)[name])
    return compiled


def test_branches_may_differ_in_size_and_read_outer_values():
    nodes = """t = Neg(x)  u = If(c) <then_branch = a () => (float[?, 3] p) { p = Concat<axis = 0>(t, x) },
        else_branch = b () => (float[?, 3] q) { q = Slice(t, at0, at1) }>  y = Flatten<axis = 0>(u)  s = Shape(u)"""
    check(model_of(nodes, "y s", x=MATRIX, c=FLAG), {"x": X, "c": True}, {"x": X, "c": False})


SQUEEZE_IF_ONE = """s = Shape(x)  n = Gather(s, zero)  c = Equal(n, one)
    y = If(c) <then_branch = a () => (p) { p = Squeeze(x, at0) }, else_branch = b () => (q) { q = Identity(x) }>"""


@pytest.mark.parametrize("x", [X, X[:1]])
def test_condition_that_follows_from_shapes_is_folded(x):
    module = baton.load(model_of(SQUEEZE_IF_ONE, "y", x=MATRIX), {"x": x.shape})
    assert not any(isinstance(node, ir.If) for node in ir.post_order(module["main"]))
    np.testing.assert_array_equal(baton.compile(module).run({"x": x})["y"], np.squeeze(x), strict=True)


def test_branches_of_two_ranks_ask_for_shapes():
    with pytest.raises(UnsupportedError, match=r"needs one rank; give the inputs' shapes"):
        baton.load(model_of(SQUEEZE_IF_ONE, "y", x=MATRIX))


@pytest.mark.parametrize(
    ("trips", "first", "starts", "test", "is_counted"),
    [
        ('""', "zero", "Less(none, length)", "Less(real, bound)", True),
        ("most", "zero", "Less(none, length)", "Less(real, bound)", True),
        ('""', "one", "Identity(yes)", "Less(real, bound)", True),
        ('""', "zero", "Identity(yes)", "Less(i, rows)", True),
        ('""', "zero", "Less(none, length)", "And(go, within)", True),
        ("n", "zero", "Less(none, length)", "Less(real, bound)", False),
        ('""', "one", "Less(none, length)", "Less(real, bound)", False),
        ('""', "zero", "Identity(yes)", "Less(doubled, rows)", False),
        ('""', "zero", "Identity(yes)", "Less(later, n)", False),
    ],
)
def test_while_loop_as_tensorflow_writes_it(trips, first, starts, test, is_counted):
    """It counts for itself, compares floats, and carries its weights and its bound."""
    nodes = f"""s = Shape(x)  rows = Gather(s, zero)  length = Cast<to = 1>(rows)  none = Cast<to = 1>(zero)
    w = Constant<value = float[3, 3] {{0, 1, 0, 0, 0, 1, 2, 0, 0}}>()  h = ReduceSum(x, at0)  c = {starts}
    most = Constant<value_int = 3>()
    end, same, limit, y, steps = Loop({trips}, c, {first}, w, length, h) <body = step (
            int64 i, bool go, int64 time, weights, float bound, state
        ) => (bool more, later, again, bound, next, float[1, 3] row) {{
        later = Add(time, one)  real = Cast<to = 1>(later)  within = Less(real, bound)  doubled = Add(time, time)
        more = {test}  again = Identity(weights)  next = MatMul(state, weights)  row = Identity(next) }}>"""
    model = model_of(nodes, "end same limit y steps", x=MATRIX, n=COUNT)
    compiled = check(model, *({"x": X[:rows], "n": 3} for rows in (4, 1, 0, 2)))
    assert (compiled.outputs[-1].shape[0] is not None) == is_counted


@pytest.mark.parametrize(("added", "products"), [(0, 1), (1, 5)])
def test_a_product_that_never_changes_is_computed_once(added, products):
    """Paddle copies what its loops carry by adding 0."""
    nodes = f"""w = Constant<value = float[3, 3] {{0, 1, 0, 0, 0, 1, 2, 0, 0}}>()
    same, y = Loop(n, yes, x, x) <body = step (int64 i, bool go, keys, state) => (bool more, again, next) {{
        more = Identity(go)  product = MatMul(keys, w)  next = Add(state, product)
        c = Constant<value = float[1] {{{added}}}>()  first = Constant<value = int64[1] {{0}}>()
        wide = Unsqueeze(keys, first)  sum = Add(wide, c)  again = Squeeze(sum, first) }}>"""
    compiled = check(model_of(nodes, "same y", x=MATRIX, n=COUNT), {"x": X, "n": 5}, {"x": X, "n": 0})
    flops = [
        sum(flops for step, flops, _ in time_steps(compiled, {"x": X, "n": n}, 1) if "matmul" in str(step.operators))
        for n in (1, 5)
    ]
    assert flops[1] == products * flops[0] > 0


def test_a_range_of_floats_follows_from_the_size_that_ends_it():
    nodes = """s = Shape(x)  rows = Gather(s, zero)  end = Cast<to = 1>(rows)
    start = Constant<value_float = 0.0>()  step = Constant<value_float = 1.0>()  y = Range(start, end, step)"""
    assert check(model_of(nodes, "y", x=MATRIX), {"x": X}, {"x": X[:0]}).outputs[0].shape == ("rows",)


def test_loop_that_exits_early_grows_its_scan_output():
    nodes = """y, sums = Loop(n, c, x) <body = step (int64 i, bool go, s) => (bool more, next, row) {
        more = Less(i, stop)  next = Add(s, x)  row = ReduceSum<keepdims = 0>(s, at1) }>"""
    runs = [{"x": X, "n": n, "stop": stop, "c": True} for n, stop in ((9000, 1023), (9000, 5500), (5, 200))]
    compiled = check(model_of(nodes, "y sums", x=MATRIX, n=COUNT, stop=COUNT, c=FLAG), *runs)
    for never in ({"c": False}, {"n": 0}, {"n": -3}):
        results = compiled.run(runs[0] | never)
        np.testing.assert_array_equal(results["y"], X)
        assert results["sums"].shape == (0, 4)


def test_nested_loops_with_a_growing_state_and_a_branch():
    nodes = """y, sizes = Loop(n, yes, x) <body = outer (int64 i, bool go, float[?, 3] s) => (bool more, next, size) {
        more = Identity(go)  size = Shape(s)
        next = Loop(i, yes, s) <body = inner (int64 j, bool on, float[?, 3] t) => (bool again, longer) {
            again = Identity(on)  first = Equal(j, zero)
            longer = If(first) <then_branch = a () => (p) { p = Concat<axis = 0>(t, x) },
                else_branch = b () => (q) { q = Neg(t) }> }> }>"""
    check(model_of(nodes, "y sizes", x=MATRIX, n=COUNT), {"x": X, "n": 1}, {"x": X[:2], "n": 4})


def test_scan_output_whose_shape_depends_on_data():
    nodes = """rows = Loop(n, "") <body = step (int64 i, bool go) => (bool more, row) {
        more = Identity(go)  counted = Range(zero, width, one)  row = Add(counted, i) }>"""
    check(model_of(nodes, "rows", n=COUNT, width=COUNT), {"n": 3, "width": 5}, {"n": 2, "width": 1})


COLLECT = """none = SequenceEmpty()
    all = Loop(n, yes, none) <body = step (int64 i, bool go, s) => (bool more, next) {
        more = Identity(go)  end = Add(i, at1)  item = ITEM  next = SequenceInsert(s, item) }>"""


def test_sequence_of_unknown_length_and_unequal_sizes():
    nodes = COLLECT.replace("ITEM", "Slice(x, at0, end, at1)")
    nodes += """moved = SequenceInsert(all, x, k)  rest = SequenceErase(moved, zero)  count = SequenceLength(rest)
        y = ConcatFromSequence<axis = 1>(rest)  item_k = SequenceAt(all, k)"""
    model = model_of(nodes, "y item_k count", x=X, n=COUNT, k=COUNT)
    compiled = check(model, {"x": X, "n": 3, "k": 1}, {"x": X, "n": 4, "k": -2})
    with pytest.raises(InputError, match="position 7 is out of range"):
        compiled.run({"x": X, "n": 3, "k": 7})


def test_sequence_of_unknown_length_is_stacked():
    nodes = COLLECT.replace("ITEM", "Pow(x, end)") + "y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"
    nodes += " lines = SplitToSequence(x)  z = ConcatFromSequence<axis = 1>(lines)"
    compiled = check(model_of(nodes, "y z", x=MATRIX, n=COUNT), {"x": X, "n": 3})
    with pytest.raises(InputError, match="is empty"):
        compiled.run({"x": X, "n": 0})


def test_optional_that_may_be_empty():
    nodes = """o = If(c) <then_branch = a () => (p) { p = Optional(x) },
        else_branch = b () => (q) { q = Optional() }>  y = OptionalGetElement(o)"""
    compiled = baton.compile(model_of(nodes, "y", x=X, c=FLAG))
    np.testing.assert_array_equal(compiled.run({"x": X, "c": True})["y"], X)
    with pytest.raises(InputError, match="read while it is empty"):
        compiled.run({"x": X, "c": False})


@pytest.mark.parametrize(
    ("nodes", "values"),
    [
        ("y = Reshape(x, v)", [[2, 6], [0, -1], [-1, 1]]),
        ("y = Expand(x, v)", [[1, 1, 1], [2, 4, 3], [0, 1, 3]]),
        ("y = Tile(x, v)", [[2, 1], [0, 3]]),
        ("y = ConstantOfShape(v)", [[2, 1], [0, 3]]),
        ("a, b, c = Split<num_outputs = 3>(v)  y = Slice(x, a, b, at0, c)", [[1, 9, 2], [-9, -9, -1], [2, 0, -1]]),
        ("y = Pad(x, v)", [[1, 0, 2, 3], [-1, 2, 1, -2]]),
        ('y = Pad<mode = "reflect">(x, v)', [[1, 0, 2, 2], [-1, 1, 1, 0]]),
        ("a, y = Split(x, v)", [[1, 3], [4, 0]]),
        ("a = Gather(v, zero)  b = Gather(v, one)  y = Range(one, a, b)", [[8, 3], [-4, -2], [0, 1]]),
    ],
)
def test_shape_operand_may_be_an_input(nodes, values):
    check(model_of(nodes, "y", x=MATRIX, v=np.array(values[0])), *({"x": X, "v": v} for v in values))


def test_sizes_that_depend_on_data_flow_through_converters():
    nodes = """r = Relu(x)  found = NonZero(r)  t = Transpose(found)  picked = GatherND(x, t)  s = Shape(picked)
        new = Concat<axis = 0>(at1, s, at1)  column = Reshape(picked, new)  square = Mul(column, picked)
        soft = Softmax(square)  y = MatMul(soft, column)"""
    model = model_of(nodes, "y s", x=X)
    check(model, {"x": X}, {"x": X - 4})
    assert baton.load(model)["main"].ret_type.fields[0].shape == (1, dims.ANY, 1)


def test_negative_size_is_reported():
    with pytest.raises(InputError, match="negative"):
        baton.compile(model_of("y = ConstantOfShape(v)", "y", v=np.array([1, 1]))).run({"v": [2, -1]})


def with_functions(nodes, *functions):
    model = model_of(nodes, "y", x=X)
    model.opset_import.add(domain="my", version=1)
    head = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{head} {function}") for function in functions)
    return model


def test_functions_take_attributes_defaults_and_omitted_inputs():
    leak = "Leak<slope: float = 0.5>(x, low) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, low) }"
    twice = "Twice<first>(x) => (y) { t = my.Leak<slope: float = @first>(x)  y = my.Leak(t) }"
    result = baton.compile(with_functions("y = my.Twice<first = 0.25>(x)", leak, twice)).run({"x": X})
    np.testing.assert_array_equal(result["y"], np.maximum(X, X / 8))


def chain(length, body):
    functions = [f"F{i}(x) => (y) {{ {body.format(i + 1)} }}" for i in range(1, length)]
    return with_functions("y = my.F1(x)", *functions, f"F{length}(x) => (y) {{ y = Neg(x) }}")


def test_limits_on_functions():
    np.testing.assert_array_equal(interpreter.run(baton.load(chain(ONNX_NESTING, "y = my.F{0}(x)")), {"x": X})["y"], -X)
    with pytest.raises(UnsupportedError, match=f"more than {ONNX_NESTING} deep"):
        baton.load(chain(2000, "y = my.F{0}(x)"))
    with pytest.raises(UnsupportedError, match="nodes with its functions written out"):
        baton.load(chain(40, "t = my.F{0}(x)  y = my.F{0}(t)"))
    with pytest.raises(FormatError, match="'F' calls itself"):
        baton.load(with_functions("y = my.F(x)", "F(x) => (y) { y = my.F(x) }"))


def test_operator_without_a_converter_is_expanded(monkeypatch):
    for op_type in ("Shrink", "LayerNormalization"):  # The body of the second depends on its input's type.
        monkeypatch.setitem(CONVERTERS, op_type, {})
    model = model_of("t = Shrink<bias = 1.5>(x)  y = LayerNormalization(t, g)", "y", x=MATRIX, g=X[0])
    check(model, {"x": X, "g": X[0]})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x)  y = Relu(s)", "input 1 is a sequence"),
        ("y = SequenceConstruct(x)", "baton.onnx_backend"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, one)", "position 1 is out of range"),
        ("y = Loop(one, yes, x) <body = b (i, c) => (c) {}>", "takes 2 inputs, and is given 3"),
        ("y = Loop(one, yes, x) <body = b (i, c, s) => (c, t) { t = Add(s, ghost) }>", "nothing produces .*'ghost'"),
        ("y = Loop(one, yes, x) <body = b (i, c, s) => (c, t) { t = Add(s, i) }>", "node 't' .* of its body"),
        ("y = If(x) <then_branch = a () => (x) {}, else_branch = b () => (x) {}>", "must be one bool"),
    ],
)
def test_invalid_flow_is_refused(nodes, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.load(model_of(nodes, "y", x=X))


def test_weights_of_a_subgraph_in_a_side_file_and_a_saved_loop(tmp_path):
    model = model_of("y = Loop(n, yes, x) <body = b (i, c, s) => (c, t) { t = Add(s, w) }>", "y", x=X, n=COUNT)
    model.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    baton.compile(tmp_path / "m.onnx").save(tmp_path / "m.baton")
    np.testing.assert_array_equal(baton.load_compiled(tmp_path / "m.baton").run({"x": X, "n": 3})["y"], 4 * X)


def test_deeply_nested_loops_that_grow_their_state():
    nodes = "t = Concat<axis = 0>(s, x)"
    for _ in range(20):
        nodes = f"t = Loop(one, yes, s) <body = b (i, c, s) => (c, t) {{ {nodes} }}>"
    result = interpreter.run(baton.load(model_of(f"s = Neg(x) {nodes}", "t", x=X)), {"x": X})
    np.testing.assert_array_equal(result["t"], np.concatenate([-X, X]))
