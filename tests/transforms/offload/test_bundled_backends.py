"""The onnxruntime and ccompiler back ends, and the base class for C source."""

import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from compiler.passes.graphs import operators, random_inputs, var, weight
from compiler.passes.test_whole_graphs import random_graph
from support import assert_close, random_array

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import BackendError
from baton.ops import interpreter
from baton.relay.dataflow_pattern import is_op, wildcard
from baton.transforms.offload.backends.ccompiler import CCompiler
from baton.transforms.offload.backends.onnxruntime import OnnxRuntime

needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
# A subgraph of nothing but these is not worth its crossing.
MOVEMENTS = ("concatenate", "nn.pad", "reshape", "strided_slice", "take", "transpose")
N, M = dims.Symbol("n"), dims.Symbol("m")


def check(expr, inputs, backends, tolerance=None, **options):
    module = ir.IRModule.from_expr(expr)
    parts = baton.partition(module, backends, **options)
    model = baton.compile(parts, threads=2)
    actual, expected = model.run(inputs), interpreter.run(module, inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)
    return model, operators(parts["main"])


@pytest.mark.parametrize("seed", range(16))
def test_random_graph_matches_under_a_random_withheld_set(seed, tmp_path):
    expr, rng = random_graph(seed), random.Random(seed)
    names, inputs = sorted(set(operators(expr))), random_inputs(expr, seed)
    withheld = rng.sample(names, rng.randint(0, 2))
    chosen = ["ccompiler", "onnxruntime"] if seed % 2 and shutil.which("cc") else ["onnxruntime"]
    model, on_host = check(expr, inputs, chosen, 1e-4, withhold=withheld)
    assert set(withheld) <= set(on_host) <= {*withheld, *MOVEMENTS}
    model.save(tmp_path / "model.baton")
    np.testing.assert_equal(baton.load_compiled(tmp_path / "model.baton").run(inputs), model.run(inputs))


@pytest.mark.parametrize("rows", [3, N, dims.ANY], ids=str)
def test_composite_functions_reach_the_back_end(rows):
    seen = []

    class Fusing(OnnxRuntime):
        name = "fusing"

        def patterns(self):
            return [("fusing.dense_relu", is_op("nn.relu")(is_op("nn.dense")(wildcard(), wildcard())))]

        def compile(self, subgraph):
            seen.append(subgraph.function.body.op.attrs["Composite"])
            return super().compile(subgraph)

    expr = relay.nn.relu(relay.nn.dense(var(rows, 16), weight(20, 16)))
    check(expr, random_inputs(expr), [Fusing()])
    assert seen == ["fusing.dense_relu"]


def test_sizes_that_only_the_host_knows_reach_a_subgraph():
    flat = relay.exp(relay.reshape(var(N, M, 4), (-1, 4)))
    expr = relay.reshape(relay.nn.dense(flat, weight(5, 4)), (N, M, 5))
    check(expr, {"x": random_array(np.random.default_rng(0), (2, 3, 4))}, ["onnxruntime"], withhold=["exp"])


def test_sizes_that_depend_on_data_cross_to_a_subgraph():
    found = relay.argwhere(relay.greater(var(dims.ANY, 3), relay.const(0.0))).astype("float32")
    expr = relay.sum(relay.reshape(relay.tanh(found), (-1,)), keepdims=True)
    assert check(expr, {"x": random_array(np.random.default_rng(0), (4, 3))}, ["onnxruntime"])[1] == ["argwhere"]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (var(3, dtype="int32") / var(3, dtype="int32"), "divided by what may be 0"),
        (var(3).astype("bfloat16"), "bfloat16"),
        (relay.nn.conv2d(var(1, 1, 3, 3, dtype="float64"), weight(1, 1, 1, 1, dtype="float64")), "float64"),
    ],
    ids=["division", "bfloat16", "kernel"],
)
def test_onnxruntime_says_what_it_cannot_run(call, reason):
    assert reason in OnnxRuntime().objection(call)


@needs_c
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint16", "int64"])
def test_c_arithmetic_broadcasts_and_wraps(dtype):
    rng = np.random.default_rng(0)
    x, y = var(N, 1, 5, dtype=dtype), var(M, 1, name="y", dtype=dtype)
    z = (x - y) * weight(5, dtype=dtype) * ir.const(100, dtype) + x
    extremes = [relay.maximum(z, y), relay.minimum(y, z), relay.abs(z), relay.nn.relu(-z), relay.copy(z)]
    inputs = {"x": random_array(rng, (3, 1, 5), dtype), "y": random_array(rng, (4, 1), dtype)}
    if dtype.startswith("float"):
        inputs["x"][0, 0, :3] = np.nan, np.inf, -0.0
        extremes.append(z / y)
    assert check(ir.Tuple([z, z, x, *extremes]), inputs, ["ccompiler"])[1] == []


@needs_c
@pytest.mark.parametrize(("left", "right"), [(1, 4), (4, 1), (4, 4), (0, 0)])
def test_c_broadcasts_sizes_that_turn_out_to_be_one(left, right):
    inputs = {"x": np.arange(left, dtype="float32"), "y": np.arange(right, dtype="float32") + 7}
    check((var(N) - var(M, name="y")) * 2, inputs, ["ccompiler"])


@needs_c
def test_long_chain_goes_to_c():
    y = var(3, dtype="int32")
    for _ in range(400):
        y = y * y + 1
    check(y, {"x": np.int32([1, 2, 3])}, ["ccompiler"])


@needs_c
def test_names_never_reach_the_c_text(monkeypatch):
    name, texts, source = '*/ "; evil(); \n#error \\', [], CCompiler.source
    monkeypatch.setattr(CCompiler, "source", lambda *args: texts.append(source(*args)) or texts[-1])
    with ir.located(ir.Span(ir.SourceName(name))):
        x = var(dims.Symbol(name), name=name)
        part = ir.Function([x], x + x * x, attrs={"Compiler": "ccompiler", "global_symbol": name})
    model = baton.compile(ir.IRModule.from_expr(part(var(dims.Symbol(name)))))
    assert model.run({"x": [1, 2]})["out0"].tolist() == [2, 6]
    assert "evil" not in texts[0].text


def test_missing_c_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(BackendError, match="needs a C compiler, and CC names 'no-such-cc'"):
        baton.compile(baton.partition(ir.IRModule.from_expr(-var(3)), ["ccompiler"]))


@needs_c
def test_saved_model_runs_elsewhere_with_no_compiler_of_any_kind(tmp_path):
    expr, x = relay.exp(relay.tanh(var(N, 3) * weight(3))), np.float32([[1, 2, 3]])
    model, _ = check(expr, {"x": x}, ["ccompiler", "onnxruntime"], withhold=["tanh"])
    model.save(tmp_path / "model.baton")
    script = """
import sys, baton
print(baton.load_compiled("model.baton").run({"x": [[1, 2, 3]]})["out0"].tolist(), "onnx" in sys.modules)
"""
    environment = os.environ | {"PATH": "", "CC": "none"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == f"{model.run({'x': x})['out0'].tolist()} False\n", done.stderr


class Logarithm(baton.CBackend):
    name = "c_logarithm"
    operators = ("log",)

    def __init__(self, function="logf"):
        self.function = function

    def source(self, subgraph):
        return baton.CSource(f"""
            #include <stdint.h>
            float {self.function}(float);
            int32_t BATON_ENTRY(const void *const *inputs, void *const *outputs, const void *const *weights,
                                const int64_t *sizes, void *workspace) {{
                const float *x = inputs[0];
                for (int64_t i = 0; i < sizes[0]; i++) {{
                    if (x[i] < 0) return 7;
                    ((float *)outputs[0])[i] = {self.function}(x[i]);
                }}
                return 0;
            }}""")


@needs_c
def test_outside_c_back_end_calls_the_c_library_and_reports_a_status():
    model, on_host = check(relay.log(var(N)), {"x": np.float32([1, 2, 3])}, [Logarithm()])
    assert not on_host
    with pytest.raises(BackendError, match="'c_logarithm_0': its C code returned the status 7"):
        model.run({"x": [-1]})


@needs_c
@pytest.mark.parametrize(("function", "message"), [("1x", "rejects the C source"), ("nowhere", "cannot be linked")])
def test_bad_c_is_reported_when_it_is_compiled(function, message):
    with pytest.raises(BackendError, match=f"failed to compile .*{message}"):
        baton.compile(baton.partition(ir.IRModule.from_expr(relay.log(var(3))), [Logarithm(function)]))
