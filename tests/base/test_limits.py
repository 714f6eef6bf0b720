"""What is beyond a limit is refused before any work, and what is within it runs."""

import numpy as np
import pytest
from support import check_against_interpreter, onnx_model

import baton
from baton import ir, relay
from baton.base import limits, target
from baton.base.dims import Symbol
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ops import interpreter

HUGE = 10**13
X = relay.var("x", shape=(1, 2))


def nested(depth, width=1):
    expr = X
    for _ in range(depth):
        expr = relay.Tuple([expr] * width)
    return expr


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: relay.var("x", shape=(2**40, 2**40)), "'x'.*too large.*1 TiB"),
        (lambda: relay.var("x", shape=(0, 2**70)), "too large"),
        (lambda: relay.sum(relay.broadcast_to(X, (HUGE, 2))), "too large"),
        (lambda: relay.var("x", shape=(1,) * 65), "65 axes.*64"),
        (lambda: relay.expand_dims(X, 0, HUGE), "axes"),
        (lambda: relay.split(relay.var("x", shape=(10**9,)), 10**9)[0], "parts"),
        (lambda: nested(5000), "nested too deeply.*128"),
    ],
)
def test_graph_beyond_a_limit_is_refused(build, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.compile(ir.IRModule.from_expr(build()))


def test_type_that_doubles_at_each_level_is_refused():
    with pytest.raises(baton.BatonError, match="parts"):
        _ = nested(60, 2).checked_type


def test_interpreter_refuses_a_huge_tensor():
    with pytest.raises(baton.BatonError, match="too large"):
        interpreter.evaluate(relay.sum(relay.zeros((HUGE,), "float32")))


def test_importer_does_not_compute_a_huge_constant():
    nodes = "big = ConstantOfShape<value = int64[1] {1}>(n)  most = ReduceMax(big)  y = Expand(x, most)"
    with pytest.raises(baton.BatonError, match=r"'big'.*too large"):
        baton.compile(onnx_model(nodes, {"x": np.float32([1])}, ["y"], {"n": np.int64([HUGE])}))


@pytest.mark.parametrize("depth", [200, 5000])
@pytest.mark.parametrize(
    ("name", "text", "opening", "closing"),
    [
        ("type.relay", "def @main(%x: <float32>) { %x }", "(", ",)"),
        ("attribute.relay", "def @main(%x: float32) { reshape(%x, newshape=<1>) }", "[", "]"),
        ("lists.json", '{"root": 1, "nodes": <1>}', "[" * 1000, "]" * 1000),
    ],
    ids=["type", "attribute", "json"],
)
def test_deeply_nested_file_is_refused(tmp_path, name, text, opening, closing, depth):
    (tmp_path / name).write_text(text.replace("<", opening * depth).replace(">", closing * depth))
    with pytest.raises(baton.BatonError, match=r"nested too deeply.*128"):
        baton.load(tmp_path / name)


def test_model_at_the_limits_runs_and_is_stored():
    x = np.float32([[1, 2]])
    deep = ir.infer_types(ir.IRModule.from_expr(nested(limits.NESTING - 1)))  # The function's type is one more.
    assert baton.compile(relay.fromtext(deep.astext())).run({"x": x})["out0"].tolist() == [[1, 2]]
    check_against_interpreter(relay.transpose(relay.expand_dims(X, 0, limits.AXES - 2)) + 1, {"x": x})


@pytest.mark.parametrize(
    ("step", "last"),
    [
        (lambda y: relay.nn.pad(y, ((0, 0), (0, 0), (1, 2)), pad_mode="reflect"), 10),
        (lambda y: relay.nn.pad(y, ((0, 0), (1, 1), (1, 2)), pad_mode="wrap"), Symbol("n")),
        (lambda y: relay.reshape(relay.transpose(y, (2, 0, 1)), (4, 6, 10)), 10),
    ],
    ids=["reflect", "wrap", "shuffle"],
)
def test_index_arithmetic_does_not_double_along_a_chain(step, last):
    y = x = relay.var("x", shape=(4, 6, last))
    for _ in range(12):
        y = step(y)
    nodes = ir.post_order(optimize(ir.Function([x], y), Options(target.host())).body)
    assert sum(isinstance(node, ir.Function) for node in nodes) > 1
    check_against_interpreter(y, {"x": np.arange(240, dtype="float32").reshape(4, 6, 10)})
