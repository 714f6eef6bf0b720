"""`baton.InferenceSession` beside onnxruntime's."""

import pickle
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import baton

HEADER = """<ir_version: 9, opset_import: ["" : 18], producer_name: "maker", doc_string: "about", domain: "ours",
model_version: 4, metadata_props: ["character": "a b"]>"""
X = np.random.default_rng(0).standard_normal((3, 2), np.float32)


def onnx_bytes(graph):
    return onnx.parser.parse_model(HEADER + graph).SerializeToString()


MODEL = onnx_bytes("""g (float[n, 2] x, float[2] w) => (float[n, ?] y, int64[?] size) <float[2] w = {1, 2}> {
    y = Mul(x, w)  size = Shape(x) }""")


@pytest.fixture(scope="module")
def pair():
    return baton.InferenceSession(MODEL), onnxruntime.InferenceSession(MODEL)


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_it_describes_the_model_alike(pair):
    ours, theirs = pair
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    ours.get_inputs()[0].shape[0] = 1
    assert ours.get_inputs()[0].shape == ["n", 2]
    names = [name for name in dir(theirs.get_modelmeta()) if not name.startswith("_")]
    assert vars(ours.get_modelmeta()) == {name: getattr(theirs.get_modelmeta(), name) for name in names}
    assert ours.get_providers() == list(ours.get_provider_options()) == ["CPUExecutionProvider"]


@pytest.mark.parametrize("names", [None, [], ["size"], ("size", "y", "size")])
@pytest.mark.parametrize(
    "feed",
    [
        {"x": X},
        {"x": X.T.copy().T},
        {"x": X.tolist(), "unused": None},
        {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)},
        {"x": X, "w": X[0]},
    ],
)
def test_it_runs_alike(pair, names, feed):
    assert_same(*(session.run(names, feed) for session in pair))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, "'x'"),
        (None, {"z": X}, "'x'"),
        (None, {"x": X, "z": X}, "input name: z"),
        (["z"], {"x": X}, "output name: z"),
        (None, {"x": X.astype("float64")}, r"tensor\(double\)"),
        (None, {"x": X.T}, r"\[2, 3\]"),
        (None, {"x": X[0]}, r"\[2\]"),
    ],
)
def test_a_wrong_call_raises_onnxruntimes_error(pair, names, feed, message):
    with pytest.raises(Exception) as theirs:
        pair[1].run(names, feed)
    with pytest.raises(theirs.type, match=message) as ours:
        pair[0].run(names, feed)
    sent = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(sent, baton.BatonError) and isinstance(sent, theirs.type) and str(sent) == str(ours.value)


@pytest.mark.parametrize("model", ["missing.onnx", b"not a model", 3])
def test_a_wrong_model_raises_onnxruntimes_error(model):
    with pytest.raises(Exception) as theirs:
        onnxruntime.InferenceSession(model)
    with pytest.raises(theirs.type) as ours:
        baton.InferenceSession(model)
    assert isinstance(ours.value, baton.BatonError)


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        (
            "g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis=0>(a, b) }",
            [{"a": X[0], "b": X[1]}, {"a": X[0], "b": X[:, 0]}],
        ),
        ("g (float[] a) => (float[] y) { y = Neg(a) }", [{"a": X}, {"a": X[0]}, {"a": X[:2]}]),
        ("g (float a) => (float[] y) { y = Neg(a) }", [{"a": X[0, 0, ...]}, {"a": X[0, :1]}]),
        ("g (float[n, 2] a) => (seq(float[1, 2]) y) { y = SplitToSequence(a) }", [{"a": X}]),
        ("g (seq(float[2]) a) => (float[?] y) { y = ConcatFromSequence<axis=0>(a) }", [{"a": list(X)}]),
        ("g (optional(float[2]) a) => (bool y) { y = OptionalHasElement(a) }", [{}, {"a": X[0]}, {"a": None}]),
        ("g (float[3, 2] a, int64[1] k) => (float[] y) { y = Unsqueeze(a, k) }", [{"a": X, "k": np.int64([1])}]),
    ],
)
def test_it_takes_what_onnxruntime_takes(graph, feeds):
    ours, theirs = baton.InferenceSession(onnx_bytes(graph)), onnxruntime.InferenceSession(onnx_bytes(graph))
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert_same(pickle.loads(pickle.dumps(ours)).run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("kind", [onnxruntime.SessionOptions, baton.SessionOptions])
def test_it_obeys_threads_and_overrides(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", baton.InferenceSession)
    options = kind()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, str(tmp_path / "optimized.onnx")
    options.add_free_dimension_override_by_name("n", 3)
    session = onnxruntime.InferenceSession(MODEL, sess_options=options, providers=[("CPUExecutionProvider", {})])
    assert session.get_session_options() is options and session._variants.usual.threads == 3
    assert [value.shape for value in session.get_inputs() + session.get_outputs()] == [[3, 2], [3, 2], [2]]
    assert (tmp_path / "optimized.onnx").read_bytes() == MODEL
    assert_same(pickle.loads(pickle.dumps(session)).run(["y"], {"x": X}), [X * np.float32([1, 2])])
    with pytest.raises(baton.BatonError, match=r"expects \[3, 2\]"):
        session.run(None, {"x": X[:2]})


def test_an_override_by_denotation():
    model, options = onnx.ModelProto.FromString(MODEL), onnxruntime.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 3)
    assert baton.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [3, 2]


def test_another_provider_is_a_warning(pair):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        pair[0].set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"])


def test_it_has_the_private_attributes_that_libraries_read(pair):
    ours, theirs = pair
    for name in ("_inputs_meta", "_outputs_meta"):
        assert described(getattr(ours, name)) == described(getattr(theirs, name))
    for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours._model_meta.description == theirs._model_meta.description
    assert ours._sess_options is ours.get_session_options()


@pytest.mark.parametrize("make", [onnxruntime.IOBinding, lambda session: session.io_binding()])
@pytest.mark.parametrize("which", [0, 1])
def test_bound_buffers_are_read_and_written_in_place(pair, which, make):
    session, x, y = pair[which], X.copy(), np.zeros_like(X)
    binding = make(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("size")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [np.int64([3, 2]), y])
        assert_same(y, x * np.float32([1, 2]))
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same(value.numpy(), y)
    assert [each.shape() for each in binding.get_outputs()] == [[2], [3, 2]]


def test_threads_call_at_once(pair):
    def call(number):
        x = np.full((1 + number // 200, 2), number, np.float32)
        assert_same(pair[0].run(["y"], {"x": x}), [x * np.float32([1, 2])])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(600)))


def test_a_run_in_the_background_calls_back(pair):
    calls = queue.Queue()
    pair[0].run_async(["size"], {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    [size], data, message = calls.get(timeout=30)
    assert (size.tolist(), data, message) == ([3, 2], "mine", "")


def test_a_second_process_needs_no_compiler_and_no_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.delenv("BATON_MODEL_CACHE_MB")
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    baton.InferenceSession(path)
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "baton.ir", "baton.compiler"]))
import baton
print(baton.InferenceSession({str(path)!r}).run(["y"], {{"x": [[3, 4]]}})[0], baton.compile({str(path)!r}).metadata)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout == "[[3. 8.]] {'character': 'a b'}\n", result.stderr
