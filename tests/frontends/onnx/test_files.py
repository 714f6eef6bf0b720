"""Models as they are really saved, and models that must be refused with a message that says why."""

import gc

import numpy as np
import onnx
import pytest
from frontends.onnx.case import check_against_onnxruntime
from onnx import helper, numpy_helper
from support import onnx_model, random_array

import baton
from baton.base.errors import FormatError, InputError, UnsupportedError
from baton.ops import interpreter

X = {"x": np.arange(6, dtype="float32").reshape(2, 3)}
W = np.arange(3, dtype="float32")


def small(nodes="y = Add(x, w)", opset=17, **weights):
    return onnx_model(nodes, X, ["y"], {"w": W} | weights, opset)


def result(model):
    return baton.compile(model, threads=1).run(X)["y"]


def test_every_unknown_operator_is_listed_at_once():
    model = small("a = Foo(x) b = Foo(a) c = Relu(b) d = my.Relu(c) y = Bar(d) unused = Baz(x)")
    with pytest.raises(UnsupportedError) as caught:
        baton.load(model)
    assert str(caught.value).splitlines()[1:] == [
        "  Bar, in node 'y'",
        "  Foo, in node 'a' and 1 more",
        "  my.Relu, in node 'd'",
    ]


def test_unknown_operators_in_and_before_subgraphs_are_listed():
    model = small("a = Foo(x) y = my.Map<body = g (float i) => (float o) { t = Bar(a, i) o = Relu(t) }>(x)")
    with pytest.raises(UnsupportedError, match=r"(?s)Bar, in node 't'.*Foo, in node 'a'.*my\.Map"):
        baton.load(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Relu(y) y = Add(x, a)", "has a cycle"),
        ("y = Add(x, y)", "has a cycle: node 'y'"),
        ("y = Add(x, ghost)", "nothing produces the value 'ghost'"),
        ("z = Relu(x)", "nothing produces the value 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("x = Relu(w) y = Neg(x)", "'x' is defined twice"),
        ("y = Relu<slope=1.0>(x)", r"node 'y' \(Relu\).*slope"),
        ("y = Softmax<axis=1.5>(x)", r"\(Softmax\).*axis"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range"),
        ("y = Concat(x, x)", r"\(Concat\).*axis"),
        ("y = Concat<axis=0>(x, , x)", r"\(Concat\).*input 2 is omitted"),
        ("y = Sum(x, , x)", r"\(Sum\).*input 2 is omitted"),
        ("y = Transpose<perm=[0, 0]>(x)", "one axis twice"),
        ("y = Add(x)", r"\(Add\).*input size 1"),
        ("y = Add(x, two)", "do not broadcast|different element types"),
        ("y = MatMul(x, x)", r"(?s)\(MatMul\).*float32\[2, 3\]"),
        ("y = Reshape(x, two)", "cannot give the 6 elements"),
        ("y = Reshape(x, w)", "shape must hold integers"),
        ("y = ConstantOfShape(minus)", "negative"),
        ("y = Tile(x, minus)", "one count for each"),
        ("y, z = Split(x, two)", "add up to 2"),
        ("y = Cast<to=8>(x)", "string"),
        ("y = Cast<to=999>(x)", "999 is not an ONNX element type"),
        ('y = Pad<mode="mirror">(x, four)', "mirror"),
        ('y = BitShift<direction="UP">(two, two)', "direction is 'UP'"),
        ("s = Cast<to=7>(x) y = Unsqueeze(x, s)", "depends on the values of the inputs"),
        ("y = LpNormalization<p=3>(x)", "p is 3"),
    ],
)
def test_invalid_graph_is_refused(nodes, message):
    with pytest.raises(baton.BatonError, match=f"(?s){message}"):
        baton.load(small(nodes, two=[2, 2], minus=[-2], four=[0, 1, 0, 1]))


def test_long_name_of_the_default_domain_is_checked_like_the_short():
    model = small()
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    np.testing.assert_array_equal(result(model), X["x"] + W)
    model.graph.node[0].input[1] = ""
    with pytest.raises(FormatError, match="node 'y'"):
        baton.load(model)


def test_input_declared_twice_is_refused():
    model = small()
    model.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [3]))
    with pytest.raises(FormatError, match="'x' is defined twice"):
        baton.load(model)


@pytest.mark.parametrize("opset", [6, 1000])
def test_opset_out_of_range_is_refused(opset):
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        baton.load(small(opset=opset))


def test_operator_newer_than_the_opset_is_refused():
    with pytest.raises(baton.BatonError, match="HardSwish"):
        baton.load(small("y = HardSwish(x)", opset=13))


def test_split_of_a_symbolic_axis_checks_its_size_on_each_run():
    model = baton.compile(onnx_model("a, b = Split(x, s)", {"x": ("float32", ["n"])}, ["a", "b"], {"s": [1, 2]}))
    np.testing.assert_array_equal(model.run({"x": W})["b"], W[1:])
    with pytest.raises(InputError):
        model.run({"x": np.zeros(4, "float32")})


def test_dropout_mask_has_the_type_of_the_data_before_opset_10():
    mask = result(small("z, y = Dropout(x)", opset=9))
    np.testing.assert_array_equal(mask, np.ones((2, 3), "float32"), strict=True)


def test_integer_gemm_scales_by_fractions():
    a = np.int32([[2, 4], [6, 8]])
    model = onnx_model("y = Gemm<alpha=0.5, beta=1.5>(a, a, a)", {"a": a}, ["y"])
    np.testing.assert_array_equal(baton.compile(model).run({"a": a})["y"], (a @ a + 3 * a) // 2, strict=True)


@pytest.mark.parametrize("shape", [(3,), (2, 4, 3)])
def test_gemm_takes_any_number_of_leading_axes(shape):
    a, b = np.arange(np.prod(shape), dtype="float32").reshape(shape), X["x"]
    model = onnx_model("y = Gemm<transB=1>(a, b, c)", {"a": a}, ["y"], {"b": b, "c": W[1:]})
    np.testing.assert_array_equal(baton.compile(model).run({"a": a})["y"], a @ b.T + W[1:], strict=True)


def test_nodes_may_be_out_of_order():
    np.testing.assert_array_equal(result(small("y = Neg(a) a = Add(x, w)")), -(X["x"] + W))


def test_inputs_and_weights_may_be_outputs():
    check_against_onnxruntime(onnx_model("y = Add(x, w)", X, ["w", "y", "x"], {"w": W}), X)


def test_weight_listed_among_the_inputs_is_a_constant():
    assert baton.compile(onnx_model("y = Add(x, w)", X | {"w": W}, ["y"], {"w": W})).input_names == ("x",)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = small("c = Constant<value_int=0>() a = Add(x, s) y = Add(a, c)")
    values, positions = numpy_helper.from_array(np.float32([7, 9]), "s"), numpy_helper.from_array(np.int64(indices))
    sparse = helper.make_sparse_tensor(values, positions, [2, 3])
    model.graph.sparse_initializer.append(sparse)
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", sparse))
    np.testing.assert_array_equal(result(model), X["x"] + [[0, 14, 0], [0, 0, 18]])


def with_function():
    model = small("y = local.Shift(x)")
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(W, "c"))
    nodes = [constant, helper.make_node("Add", ["a", "c"], ["b"])]
    model.functions.append(helper.make_function("local", "Shift", ["a"], ["b"], nodes, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def save_with_side_file(model, folder):
    options = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("build", [small, with_function])
def test_side_file_is_read(build, tmp_path):
    np.testing.assert_array_equal(result(save_with_side_file(build(), tmp_path)), X["x"] + W)


def test_missing_or_short_side_file_is_named(tmp_path):
    path = save_with_side_file(small(), tmp_path)
    with pytest.raises(FormatError, match="pass the model's path"):
        baton.load(onnx.load(path, load_external_data=False))
    (tmp_path / "weights.bin").write_bytes(b"1234")
    with pytest.raises(FormatError, match=r"weights\.bin is truncated"):
        baton.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FormatError, match=r"weights\.bin"):
        baton.load(path)


def test_side_file_outside_the_folder_is_refused(tmp_path):
    model = onnx.load(save_with_side_file(small(), tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (path := tmp_path / "inner" / "model.onnx").parent.mkdir()
    path.write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="outside the model's folder"):
        baton.load(path)


def test_weight_with_too_few_bytes_is_named():
    model = small()
    model.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(FormatError, match="tensor 'w' does not match its shape"):
        baton.load(model)


def test_every_truncation_is_refused(tmp_path):
    content, path = small().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError, match=r"cut\.onnx"):
            baton.load(path)


def varied_model():
    nodes = """
        a = Conv<pads=[1, 1, 1, 1], strides=[1, 1], group=1>(x, k)
        b = MaxPool<kernel_shape=[2, 2], auto_pad="SAME_UPPER">(a)
        c = Transpose<perm=[0, 2, 3, 1]>(b)
        d = Reshape(c, shape)
        e, f = Split<axis=1>(d)
        g = Concat<axis=0>(e, f)
        h = Constant<value=float[1] {2.0}>()
        i = Clip(g, , h)
        j = Slice(i, zero, one)
        l = Gather<axis=1>(j, zero)
        y = Cast<to=11>(l)
    """
    weights = {"k": np.ones((2, 1, 1, 1), "float32"), "shape": [-1, 2], "zero": [0], "one": [1]}
    return onnx_model(nodes, {"x": ("float32", ["n", 1, 3, 3])}, ["y"], weights)


def test_damaged_bytes_give_a_clear_error_or_a_model(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model.onnx"
    original, refused = varied_model().SerializeToString(), 0
    for _ in range(rounds := 1500):
        content = bytearray(original)
        for position in rng.integers(0, len(content), rng.integers(1, 3)):
            content[position] = rng.choice([0, 1, 255, rng.integers(256), content[position] ^ (1 << rng.integers(8))])
        path.write_bytes(content)
        try:
            interpreter.run(baton.load(path), {"x": random_array(rng, (2, 1, 3, 3))})
        except baton.BatonError:
            refused += 1
    assert rounds // 2 < refused < rounds


def test_loading_leaves_no_part_of_the_protobuf_to_the_cycle_collector():
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "graph", [x], [y])
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        baton.load(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]))
        gc.collect()
        assert not any(isinstance(each, onnx.NodeProto) for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
