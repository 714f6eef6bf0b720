"""The graph tuner, against trying every combination."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import baton
from baton import autotvm, relay
from baton.autotvm import MeasureInput, MeasureResult
from baton.autotvm.graph_tuner import DPTuner, PBQPTuner
from baton.autotvm.graph_tuner.elimination import Table, minimise
from baton.autotvm.graph_tuner.utils import expr2graph, get_in_nodes, get_out_nodes
from baton.autotvm.task import ConfigEntity, Task

CONV = relay.op.get("nn.conv2d")
SHAPES = {"data": (1, 8, 4, 4)}


def residual_block():
    """Three convolutions, with the results of the first and the last added."""
    data = relay.var("data", shape=SHAPES["data"])
    first = relay.nn.conv2d(data, relay.var("w0"), channels=8, kernel_size=(1, 1))
    second = relay.nn.conv2d(relay.nn.relu(first), relay.var("w1"), channels=16, kernel_size=(1, 1))
    third = relay.nn.conv2d(second, relay.var("w2"), channels=8, kernel_size=(1, 1))
    return relay.Function(relay.analysis.free_vars(third + first), third + first)


def graph_of(function, operators=(CONV,)):
    expr2graph(function, operators, {}, nodes := [], "llvm")
    return nodes


def blocked(arguments, inner, outer, cost):
    entity = [["tile_ic", "sp", [-1, inner]], ["tile_oc", "sp", [-1, outer]]]
    config = ConfigEntity.from_json_dict({"index": 0, "code_hash": None, "entity": entity})
    return MeasureInput("llvm", Task("blocked_conv", arguments), config), MeasureResult((cost,), 0, 0, 0)


def blocks(record):
    return record[0].config["tile_ic"].size[-1], record[0].config["tile_oc"].size[-1]


def records_with(costs):
    arguments = [node["workloads"][0][1:] for node in graph_of(residual_block()) if node["op"] == CONV]
    choices = itertools.product(arguments, (2, 4), (2, 4))
    return [blocked(*choice, cost) for choice, cost in zip(choices, costs, strict=True)]


@pytest.mark.parametrize("kind", [DPTuner, PBQPTuner])
@given(costs=st.lists(st.integers(1, 400), min_size=12, max_size=12))
def test_the_choice_is_the_cheapest_with_conversions_counted(kind, costs):
    def total(chosen):
        (_, a), (b, c), (d, e) = map(blocks, chosen)
        return sum(result.costs[0] for _, result in chosen) + 128 * (a != b) + 256 * (c != d) + 128 * (a != e)

    records, one_each = (
        records_with(costs),
        Task("layout_transform", [("TENSOR", (1, 1, 1, 1, 5), "float32"), "A", "B"]),
    )
    tuner = kind(residual_block(), SHAPES, records, [CONV], "llvm", log_file=None)
    known = [(MeasureInput("llvm", one_each, None), MeasureResult((5,), 0, 0, 0))]
    tuner.benchmark_layout_transform(layout_records=known, infer_layout=True)
    tuner.run()
    assert total(tuner.get_optimal_records()) == min(
        map(total, itertools.product(records[:4], records[4:8], records[8:]))
    )


def test_conversions_are_timed_and_the_choice_is_applied(tmp_path):
    records = records_with([1e-12, 2e-12, 3e-12, 4e-12] * 3)
    # The middle layer is fastest in blocks of 4, but not by the time of two conversions.
    records = [records[0], records[7], blocked(records[4][0].task.args, 2, 2, 9e-12), records[8]]
    tuner = DPTuner(residual_block(), SHAPES, records, [CONV], "llvm", log_file=tmp_path / "tuner.log")
    tuner.benchmark_layout_transform(min_exec_num=3)
    tuner.run()
    assert len(tuner.layout_transform_perf_records) == 2
    assert list(map(blocks, tuner.get_optimal_records())) == [(2, 2)] * 3
    tuner.write_opt_sch2record_file(tmp_path / "best.log")
    assert autotvm.apply_graph_best(tmp_path / "best.log").query("llvm", records[1][0].task.workload)[
        "tile_oc"
    ].size == [-1, 2]
    with pytest.raises(baton.BatonError, match="no record of"):
        DPTuner(residual_block(), SHAPES, records[:1], [CONV], "llvm", log_file=None)


@given(seed=st.integers(0, 1000))
def test_elimination_on_a_complete_graph(seed):
    def total(values):
        return sum(table.costs[tuple(values[each] for each in table.variables)] for table in tables)

    random = np.random.default_rng(seed)
    tables = [Table(pair, random.integers(0, 99, (3, 3))) for pair in itertools.combinations(range(5), 2)]
    totals = list(map(total, np.ndindex(*[3] * 5)))
    assert total(minimise(tables, lambda sizes: True)) == min(totals)
    assert total(minimise(tables, lambda sizes: len(sizes) <= 2)) < np.median(totals)


def test_each_dense_gets_its_own_workload():
    y = relay.var("data", shape=(2, 5))
    for units in (7, 3):
        y = relay.nn.dense(y, relay.var("w"), units)
    nodes = graph_of(relay.Function(relay.analysis.free_vars(y), y), [relay.op.get("nn.dense")])
    assert [node["workloads"][0][1][1] for node in nodes if node["op"]] == [(2, 5), (2, 7)]


def test_neighbours_in_a_long_chain():
    y = relay.nn.conv2d(relay.var("data", shape=SHAPES["data"]), w := relay.var("w", shape=(8, 8, 1, 1)))
    for _ in range(3000):
        y = relay.nn.relu(y)
    y = relay.nn.conv2d(y, w)
    before = get_in_nodes(graph_of(relay.Function(relay.analysis.free_vars(y), y)), [CONV], ["data"])
    assert before == {2: [0], 3003: [2]} and get_out_nodes(before) == {0: [2], 2: [3003], 3003: []}


def test_control_flow_is_refused():
    x = relay.var("data", shape=(), dtype="bool")
    with pytest.raises(baton.BatonError, match="graph of operators"):
        graph_of(relay.Function([x], relay.If(x, x, x)))
