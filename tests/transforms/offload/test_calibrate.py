"""`baton.calibrate` on whole models, against onnxruntime and NumPy; and its data sets."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from support import onnx_model, random_array, run_onnxruntime

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import InputError
from baton.transforms.offload.calibration import calibrate_nodes

RANDOM = np.random.default_rng(0)
NODES = """[stem] c = Conv(x, w, b)  [act] r = Relu(c)  [act] p = GlobalAveragePool(r)  f = Flatten(p)
           [head] y = Gemm(f, v, b)"""
LAYERS = {"x": "x", "stem": "c", "act": "r", "act#2": "p", "f": "f", "head": "y"}
WEIGHTS = {name: random_array(RANDOM, shape) for name, shape in {"w": (5, 3, 3, 3), "b": (5,), "v": (5, 5)}.items()}
SAMPLES = [{"x": random_array(RANDOM, (n, 3, size, 7)) * size} for n, size in [(1, 4), (3, 9), (2, 40)]]


def network(outputs=("y",)):
    return onnx_model(NODES, {"x": ("float32", ["n", 3, "height", 7])}, outputs, WEIGHTS)


def expected_values(sample):
    model = network("crpfy")
    for node in model.graph.node:  # onnxruntime refuses two nodes of one name.
        node.name = ""
    return sample | run_onnxruntime(model, sample)


def assert_near(statistics, arrays):
    """Rounding may move a value over the edge of a bin."""
    values = np.concatenate([array.ravel() for array in arrays])
    counts, edges = statistics.histogram()
    assert statistics.count == values.size
    np.testing.assert_allclose(statistics.range(), (values.min(), values.max()), rtol=1e-4, atol=1e-4)
    assert abs(np.cumsum(counts - np.histogram(values, edges)[0])).max() <= 2


@pytest.fixture(scope="module")
def calibration():
    return baton.calibrate(network(), iter(SAMPLES), per_channel=True, threads=2)


def test_every_layer_and_channel_agrees_with_onnxruntime(calibration):
    runs = list(map(expected_values, SAMPLES))
    assert list(calibration.tensors) == list(LAYERS) and calibration.samples == 3 and not calibration.subgraphs
    for layer, value in LAYERS.items():
        statistics = calibration.tensors[layer]
        assert_near(statistics, [run[value] for run in runs])
        assert statistics.axis == 1 and len(statistics.channels) == runs[0][value].shape[1]
        for number, channel in enumerate(statistics.channels):
            assert_near(channel, [run[value][:, number] for run in runs])


def test_shards_threads_and_files_change_nothing(calibration, tmp_path):
    first, second = (
        baton.calibrate(network(), part, per_channel=True, threads=1) for part in (SAMPLES[:0:-1], SAMPLES[:1])
    )
    first.save(tmp_path / "first.json", "kl")
    assert second.merge(baton.Calibration.load(tmp_path / "first.json")) == calibration


def test_boundaries_keep_the_names_of_their_layers():
    parts = baton.partition(baton.load(network()), ["onnxruntime"], withhold=["nn.relu"])
    result = baton.calibrate(parts, SAMPLES)
    sides = [(boundary.input_names[0], *boundary.output_names) for boundary in result.subgraphs.values()]
    assert sides == [("x", "stem"), ("act", "head")]
    assert list(result.tensors) == ["x", "stem", "act", "head"]
    assert_near(result.tensors["act"], [expected_values(sample)["r"] for sample in SAMPLES])
    assert list(baton.calibrate(parts, SAMPLES, every_layer=True).tensors) == list(LAYERS)


def test_a_pass_can_ask_for_nodes():
    x = relay.var("x", shape=(2, 4))
    halves = relay.split(x, 2, axis=1)
    right, values = halves[1], random_array(RANDOM, (2, 4))
    module = ir.IRModule.from_expr(product := halves[0] * right)
    result = calibrate_nodes(module, [right, product], [values], channel_axes={right: 0})
    assert_near(result[product], [values[:, :2] * values[:, 2:]])
    assert_near(result[right].channels[1], [values[1, 2:]])
    with pytest.raises(baton.BatonError, match="not a tensor of the module"):
        calibrate_nodes(module, [x + x], [values])


def test_layers_in_a_loop_and_their_channels():
    module = relay.fromtext(
        """#[version = "0.0.5"]
        def @loop(%y: Tensor[(2, 3), float32]) -> Tensor[(2, 3), float32] {
          if (less(sum(%y), 100f)) { @loop(add(%y, %y)) } else { %y }
        }
        def @main(%x: Tensor[(2, 3), float32]) { @loop(%x) }"""
    )
    x = np.arange(6, dtype="float32").reshape(2, 3)
    [doubled] = [s for name, s in baton.calibrate(module, [x], per_channel=True).tensors.items() if "add" in name]
    assert_near(doubled, [2 * x, 4 * x, 8 * x])
    assert_near(doubled.channels[2], [np.outer([2, 4, 8], x[:, 2])])


def test_a_long_chain_needs_no_recursion():
    y = relay.var("x", shape=(2,))
    for _ in range(1200):
        y = -y
    result = baton.calibrate(ir.IRModule.from_expr(y), [[1, 2]], bins=16)
    assert len(result.tensors) == 1201 and result.tensors["negative_1198"].range() == (-2, -1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_blamed_on_its_sample_and_first_layer(value):
    model = onnx_model("[log] l = Log(x)  [after] y = Neg(l)", {"x": ("float32", [3])}, ["y"])
    with pytest.raises(InputError, match="sample 1: 'x' holds NaN or infinity, in 1 of"):
        baton.calibrate(model, [[1, 2, 3], [1, value, 3]])
    with pytest.raises(InputError, match="sample 2: 'log' holds NaN or infinity, in 2 of"):
        baton.calibrate(model, samples := [[1, 2, 3], [1, 2, 3], [0, -1, 1]])
    with pytest.warns(UserWarning, match="sample 2: 'log'"):
        log = baton.calibrate(model, samples, skip_non_finite=True).tensors["log"]
    assert (log.count, log.non_finite, log.min) == (7, 2, 0)


@pytest.mark.parametrize("fill", [-np.inf, np.finfo("float32").min])
def test_attention_masks_are_counted_apart(fill):
    nodes = "[masked] s = Add(x, mask)  [scaled] t = Div(s, two)  [weights] y = Softmax(t)"
    model = onnx_model(nodes, {"x": ("float32", [4]), "mask": ("float32", [4])}, ["y"], {"two": np.float32(2)})
    sample = {"x": [1, -2, 3, 4], "mask": [0, 0, 0, fill]}
    tensors = baton.calibrate(model, [sample]).tensors
    assert [statistics.masked for statistics in tensors.values()] == [0, 1, 1, 1, 0]
    assert tensors["scaled"].range() == (-1, 1.5)
    parts = baton.partition(baton.load(model), ["onnxruntime"], withhold=["divide"])
    assert baton.calibrate(parts, [sample]).tensors["masked"] == tensors["masked"]
    with pytest.raises(InputError, match="'weights' holds NaN"):
        baton.calibrate(model, [sample | {"mask": [-np.inf] * 4}])


def identity(**shapes):
    inputs = [
        ir.var(name, shape=[dims.Symbol(s) if isinstance(s, str) else s for s in shape])
        for name, shape in shapes.items()
    ]
    return ir.IRModule.from_expr(ir.Tuple(inputs))


def test_data_as_users_save_it(tmp_path):
    x = random_array(RANDOM, (6, 3))
    for folder in ("npz", "npy", "batches"):
        (tmp_path / folder).mkdir()
    for number, row in enumerate(x):
        np.savez(tmp_path / "npz" / f"{number}.npz", x=row[None], label=np.array("cat"))
        np.save(tmp_path / "npy" / f"{number}.npy", row.astype(">f8"))
    (tmp_path / "npy" / "._0.npy").write_text("left by a file manager")
    np.savez(tmp_path / "batches" / "a.npz", x[:4])
    np.savez(tmp_path / "batches" / "b.npz", x[4:])
    np.savez_compressed(tmp_path / "stacked.npz", x=x[:, None], labels=np.arange(6))
    np.savez(tmp_path / "rows.npz", x=np.asfortranarray(x))
    np.save(tmp_path / "rows.npy", x)
    expected = baton.calibrate(module := identity(x=(1, 3)), ({"x": row[None]} for row in x), per_channel=True)
    assert_near(expected.tensors["x"].channels[1], [x[:, 1]])
    for name in ("npz", "npy", "batches", "stacked.npz", "rows.npz", "rows.npy"):
        assert baton.calibrate(module, tmp_path / name, per_channel=True) == expected, name
    assert baton.calibrate(identity(x=(2, 3)), tmp_path / "rows.npy").samples == 3
    assert baton.calibrate(identity(x=("n", 3)), tmp_path / "batches").samples == 2


def test_a_stacked_file_is_not_loaded_whole(tmp_path):
    np.savez_compressed(tmp_path / "all.npz", x=np.ones((200, 25_000), "float32"))
    baton.calibrate(module := identity(x=("n", 25_000)), [np.ones(25_000)])
    tracemalloc.start()
    try:
        assert baton.calibrate(module, tmp_path / "all.npz").tensors["x"].count == 5_000_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_bad_data_is_named(tmp_path):
    module, good = identity(a=(1, 2), b=(1, 2)), {"a": np.ones((1, 2)), "b": np.ones((1, 2))}
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.npz").write_text("hello")
    np.save(tmp_path / "one.npy", np.ones((3, 2)))
    for name, a, b in [("uneven", (3, 2), (4, 2)), ("none", (0, 2), (0, 2)), ("wide", (3, 5), (3, 2))]:
        np.savez(tmp_path / name, a=np.ones(a), b=np.ones(b))
    np.savez(tmp_path / "half", a=np.ones((3, 2)))
    np.savez(tmp_path / "ragged", a=np.array([[1], [1, 2]], object), b=np.ones((2, 2)))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "wide.npz").read_bytes()[:200])
    for samples, message in [
        ([], "no samples"),
        (good, r"pass \[sample\]"),
        (7, "not int"),
        ([good, {"a": good["a"]}], "sample 1: missing input 'b'"),
        ([good, good | {"b": np.ones((1, 3))}], r"sample 1: input 'b' has shape \[1, 3\]"),
        ("empty", "empty holds no .npz"),
        ("absent", "cannot read .*absent"),
        ("text.npz", "text.npz is not an .npz"),
        ("one.npy", "one.npy holds one array"),
        ("uneven.npz", "uneven.npz: .*3 of 'a', 4 of 'b'"),
        ("none.npz", "none.npz: it holds no samples"),
        ("wide.npz", "sample 0 of .*wide.npz: input 'a' has shape"),
        ("half.npz", "half.npz: missing input 'b'"),
        ("ragged.npz", "'a' in .*ragged.npz holds pickled"),
        ("cut.npz", "cut.npz is truncated"),
    ]:
        with pytest.raises(baton.BatonError, match=message):
            baton.calibrate(module, tmp_path / samples if isinstance(samples, str) else samples)
    with pytest.raises(baton.BatonError, match="bins must be a power of two"):
        baton.calibrate(module, [good], bins=1000)


def test_the_command(command_line, calibration, tmp_path):
    onnx.save(network(), "net.onnx")
    (tmp_path / "data").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(f"data/{number}.npz", **sample)
    status, output, _ = command_line("calibrate net.onnx --data data --output all.json --per-channel --method mse")
    assert status == 0 and "stem" in output and "6 tensors on 3 samples" in output
    assert baton.Calibration.load("all.json") == calibration
    stored = json.loads((tmp_path / "all.json").read_text())["tensors"]
    assert tuple(stored["act"]["range"]) == calibration.tensors["act"].range("mse")
    status, output, _ = command_line("calibrate net.onnx --data data --backend onnxruntime --withhold nn.relu")
    assert status == 0 and "4 tensors of 2 subgraphs" in output
    for arguments, message in [("data/0.npz -o data/0.npz", "would destroy"), ("data -o no/c.json", "no such folder")]:
        status, _, errors = command_line(f"calibrate net.onnx --data {arguments}")
        assert status == 1 and message in errors
