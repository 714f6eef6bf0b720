"""A short, seeded run of the graph generator. `python tools/fuzz.py 5000` is the long one."""

import os
import runpy
import signal

import numpy as np
import pytest
from compiler.passes.fuzzing import Graph, random_graph
from compiler.passes.graphs import operators, var
from support import ROOT

import baton
from baton import ir, relay
from baton.compiler import pipeline


@pytest.mark.parametrize("seed", range(24))
def test_compiled_graph_agrees_with_the_interpreter(seed):
    random_graph(seed).check()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_idle_lanes_do_not_divide_by_zero(dtype):
    """The last window is alone in its vector, and the lane after it would see no elements."""
    pool = relay.nn.avg_pool2d(var(1, 1, 2, 18, dtype=dtype), (1, 2), (1, 2), (1, 2), (0, 0, 0, 2), layout="NCHW")
    moved = relay.transpose(var(1, 2, 1, 18, name="y", dtype=dtype), (0, 3, 1, 2))
    sunk = relay.nn.avg_pool2d(moved, (2, 1), (2, 1), (2, 1), (0, 0, 2, 0), layout="NHWC")
    inputs = {"x": np.full((1, 1, 2, 18), 7, dtype), "y": np.full((1, 2, 1, 18), 7, dtype)}
    for result in baton.compile(ir.IRModule.from_expr(ir.Tuple([pool, sunk]))).run(inputs).values():
        assert result.ravel().tolist() == [7] * 18


def test_graphs_are_varied_and_follow_from_their_seeds():
    graphs = [random_graph(seed) for seed in range(60)]
    assert len({name for graph in graphs for name in operators(ir.Tuple(graph.outputs))}) > 60
    assert len({output.tensor_type.dtype for graph in graphs for output in graph.outputs}) > 8
    assert all(str(random_graph(seed).module()) == str(graphs[seed].module()) for seed in range(10))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_tool_reports_wrong_values_and_crashes(monkeypatch, capsys):
    wrong, crashing, check = str(random_graph(1).params), str(random_graph(2).params), Graph.check

    def spoiled(body):
        return ir.Tuple([ir.Op.get("zeros_like").build(field) for field in body.fields])

    def faulty(graph, outputs):
        if str(graph.params) == crashing:
            os.kill(os.getpid(), signal.SIGKILL)
        with monkeypatch.context() as patch:
            if str(graph.params) == wrong:
                passes = pipeline.passes
                patch.setattr(pipeline, "passes", lambda *args: (spoiled, *passes(*args)))
            check(graph, outputs)

    monkeypatch.setattr(Graph, "check", faulty)
    assert runpy.run_path(str(ROOT / "tools" / "fuzz.py"))["run"](range(4)) == [1, 2]
    output = capsys.readouterr().out
    assert "seed 1: Not equal" in output or "seed 1: Arrays are not equal" in output
    assert "seed 2: the process ended with status -9" in output
    assert output.count("def @main") == 2 and "4 graphs ran, and 2 failed" in output
