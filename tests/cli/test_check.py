"""`baton run --check`, with faults put into the compiler on purpose."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import onnx_model, random_array

from baton import quantize, save_onnx, te
from baton.cli.report.check import difference
from baton.compiler import pipeline
from baton.compiler.native import cache
from baton.ir import Rules, rewrite, rule
from baton.ops.activation import Relu
from baton.ops.unary import Tanh

RANDOM = np.random.default_rng(0)
X = {"x": random_array(RANDOM, (2, 3, 9, 9))}
NET = """[stem] a = Conv(x, w)  [squash] b = Tanh(a)  [flip] c = Neg(b)  [act] d = Relu(c)
         [again] e = Tanh(d)  [skip] f = Add(e, a)  [pool] y = GlobalAveragePool(f)"""
LOOP = """#[version = "0.0.5"]
def @halve(%n: int32, %v: Tensor[(4), float32]) -> Tensor[(4), float32] {
  if (%n == 0) { %v } else { @halve(%n - 1, %v * 0.5f) }
}
def @main(%x: Tensor[(4), float32]) {
  let %small = @halve(3, %x);
  abs(tanh(%small))
}"""


@pytest.fixture
def baton(command_line, tmp_path, monkeypatch):
    """Kernels that are spoiled must stay out of the cache that other tests share."""
    onnx.save(onnx_model(NET, X, ["y"], {"w": random_array(RANDOM, (8, 3, 3, 3)) / 5}), "net.onnx")
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_in_memory", {})
    return command_line


@pytest.fixture
def wrong_tanh(monkeypatch):
    monkeypatch.setattr(Tanh, "compute", lambda self, x: te.compute(x.shape, lambda *i: x[i] * 0.9), raising=False)


def test_agreement_is_reported(baton):
    status, output, errors = baton("run net.onnx --check")
    assert status == 0 and output.startswith("y: ") and "agrees with the interpreter to within" in errors


def test_first_wrong_kernel_is_named(baton, wrong_tanh):
    status, _, errors = baton("run net.onnx --check")
    assert status == 1 and "Output 'y' differs" in errors
    assert "first layer that differs is 'squash' (tanh)" in errors


def test_fault_that_exposure_hides_is_found_by_bisection(baton, monkeypatch):
    def wrong_merge(body):
        exposed = getattr(body, "fields", ())
        merge = rule(Relu)(lambda call: None if call.args[0] in exposed else call.args[0])
        return rewrite(body, Rules(merge))

    passes = pipeline.passes
    monkeypatch.setattr(pipeline, "passes", lambda *args: (wrong_merge, *passes(*args)))
    status, _, errors = baton("run net.onnx --check")
    assert status == 1 and "first layer that differs is 'act' (nn.relu)" in errors and "kept apart" in errors


def test_layer_after_a_loop_is_named_by_its_line(baton, wrong_tanh):
    Path("loop.relay").write_text(LOOP)
    status, _, errors = baton("run loop.relay --check")
    assert status == 1 and "first layer that differs is tanh at loop.relay:7:" in errors


def test_random_model_is_checked_with_a_fixed_seed(baton):
    onnx.save(onnx_model("n = RandomUniformLike(x) s = Add(n, x) [squash] y = Tanh(s)", X, ["y"]), "noisy.onnx")
    status, _, errors = baton("run noisy.onnx --check")
    assert status == 0 and "fixed seed" in errors and "agrees" in errors


def test_data_that_the_weights_let_be_rounded_is_no_fault(baton):
    weights = {"w": np.random.default_rng(0).standard_normal((64, 64), np.float32)}
    save_onnx(
        quantize(onnx_model("y = MatMul(x, w)", {"x": ("float32", (4, 64))}, ["y"], weights), weights=4), "q.onnx"
    )
    assert baton("run q.onnx --check")[0] == baton("run q.onnx --check --exact")[0] == 0


def test_compiled_file_is_refused(baton):
    baton("compile net.onnx -o net.baton")
    status, output, errors = baton("run net.baton --check")
    assert (status, output) == (1, "") and "holds no graph" in errors


@pytest.mark.parametrize(
    ("dtype", "actual", "expected", "differs"),
    [
        ("float32", [1000, 0.5], [1000, 0], False),
        ("float32", [1e-6, 1e-8], [1e-6, 0], True),
        ("float16", [1.005], [1], False),
        ("float64", [1.000001], [1], True),
        ("float32", [np.nan, np.inf, 1], [np.nan, np.inf, 1], False),
        ("float32", [np.nan, 1], [0, 1], True),
        ("float32", [-np.inf], [np.inf], True),
        ("float32", 5, np.inf, True),
        ("float32", [], [], False),
        ("float32", [1, 1], [1], True),
        ("int64", 2**60 + 1, 2**60, True),
    ],
)
def test_tolerance_follows_the_type_and_the_largest_value(dtype, actual, expected, differs):
    assert bool(difference(np.array(actual, dtype), np.array(expected, dtype))) == differs


def test_a_huge_value_does_not_excuse_errors_in_ordinary_ones():
    expected = np.float32([1e20, 1, -2, 0.5, 3])
    assert not difference(expected * np.float32(1 + 1e-5), expected)
    assert "at [2]" in difference(np.float32([1.0001e20, 1, 7, 0.5, 3]), expected)
