"""That the precision which a user asks for is the one that reaches the chooser of algorithms."""

import json
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest

import baton
from baton import autotvm, ir, onnx_backend, relay, tvmc
from baton.base import target
from baton.cli.report.check import check, differences
from baton.compiler import kernels
from baton.compiler.kernels.product.choice import candidates
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.models import plan_model
from baton.compiler.options import Options
from baton.compiler.tuning_records import TuningRecord, TuningRecords, target_key
from baton.ops.matmul import BatchMatmul
from baton.transforms.tuning import tasks
from baton.transforms.tuning.task_search import Conditions, CostModel, TaskSearch
from baton.transforms.tuning.trial import agrees, encode, serve

X = np.random.default_rng(0).normal(size=(2, 8)).astype("float32")
FAST = {"baton.precision": "fast"}


@pytest.fixture
def chosen(monkeypatch):
    """The precision of each product, by its number of outputs."""
    seen, choose = {}, kernels.choose

    def spy(call, machine, precision, config=None):
        seen[call.tensor_type.shape[-1]] = precision
        return choose(call, machine, precision, config)

    monkeypatch.setattr(kernels, "choose", spy)
    return seen


def dense(x, outputs, inputs=8):
    weight = np.random.default_rng(outputs).normal(size=(outputs, inputs)).astype("float32")
    return relay.nn.dense(x, relay.const(weight))


def module_of(build):
    x = relay.var("x", shape=(2, 8))
    return relay.transform.InferType()(ir.IRModule.from_expr(relay.Function([x], build(x))))


def plain():
    return module_of(lambda x: dense(x, 5))


def onnx_model(shape=(2, 8), squeeze=False):
    make = onnx.helper
    nodes = [
        make.make_node("MatMul", ["x", "w"], ["p"]),
        make.make_node("Squeeze" if squeeze else "Relu", ["p"], ["y"]),
    ]
    weight = onnx.numpy_helper.from_array(np.random.default_rng(1).normal(size=(8, 5)).astype("float32"), "w")
    ends = [[make.make_tensor_value_info(name, 1, sizes)] for name, sizes in (("x", shape), ("y", None))]
    return make.make_model(make.make_graph(nodes, "g", *ends, [weight]), opset_imports=[make.make_opsetid("", 17)])


def in_context(job):
    with relay.transform.PassContext(config=FAST):
        job()


FACES = {
    "compile": lambda _: baton.compile(plain(), precision="fast"),
    "library": lambda path: baton.export_shared_library(plain(), path / "m.so", precision="fast"),
    "pipeline": lambda _: baton.pipeline(plain(), 1, precision="fast"),
    "onnx": lambda _: onnx_backend.prepare(onnx_model(), precision="fast").run([X]),
    "build": lambda _: in_context(lambda: relay.build(plain(), "llvm")),
    "vm": lambda _: in_context(lambda: relay.vm.compile(plain(), "llvm")),
    "tvmc": lambda _: in_context(lambda: tvmc.compile(tvmc.TVMCModel(plain(), {}), "llvm")),
}


@pytest.mark.parametrize("face", FACES)
def test_each_face_passes_it_on(face, chosen, tmp_path):
    FACES[face](tmp_path)
    assert chosen == {5: "fast"}


def test_torch_compile_takes_it(chosen):
    torch = pytest.importorskip("torch")
    from baton.export.torch_backend import backend

    with torch.no_grad():
        torch.compile(torch.nn.Linear(8, 5), backend=backend, options={"precision": "fast"})(torch.from_numpy(X))
    assert chosen == {5: "fast"}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, "float32"), ({"exact": True}, "exact"), ({"target": "c", "precision": "fast"}, "float32")],
)
def test_the_others(keywords, expected, chosen):
    baton.compile(plain(), **keywords)
    assert chosen == {5: expected}


def test_bad_requests_are_named():
    with pytest.raises(baton.BatonError, match=r'"float32" or "fast", not \'int16\''):
        baton.compile(plain(), precision="int16")
    with pytest.raises(baton.BatonError, match="only one of them"):
        baton.tune(plain(), exact=True, precision="fast")


def test_a_looser_precision_only_adds_candidates():
    call = BatchMatmul(transpose_b=False)(ir.var("x", shape=(256, 512)), ir.const(np.ones((512, 512), "float32")))
    layer = Layer.of(call, target.host())
    exact, usual, fast = ({c.algorithm for c in candidates(layer, each)} for each in ("exact", "float32", "fast"))
    assert exact and exact <= usual <= fast


@pytest.mark.parametrize(("keywords", "expected"), [({"precision": "fast"}, "fast"), ({"exact": True}, "exact")])
def test_a_saved_origin_remembers(keywords, expected, chosen, tmp_path):
    baton.compile(onnx_model(("n", 8), squeeze=True), **keywords).save(tmp_path / "m.baton")
    chosen.clear()
    [y] = baton.load_compiled(tmp_path / "m.baton").run({"x": X[:1]}).values()
    assert (y.shape, chosen) == ((5,), {5: expected})


def positives(y):
    return relay.cast(relay.argwhere(y > relay.const(0.0)), "float32")


def test_saved_deferred_regions_remember_their_own(chosen, monkeypatch, tmp_path):
    def defer(*_):
        raise baton.base.errors.OpenSizeError("it needs fixed sizes")

    x = relay.var("x", shape=(relay.Any(), 8))
    module = ir.IRModule.from_expr(relay.Function([x], dense(positives(dense(x, 5)), 7, 2)))
    with monkeypatch.context() as patch:
        patch.setattr("baton.compiler.driver.plan_graph", defer)
        baton.compile(module, precision="fast").save(tmp_path / "m.baton")
    assert not chosen
    baton.load_compiled(tmp_path / "m.baton").run({"x": X})
    assert chosen == {5: "float32", 7: "fast"}


def looping(x, again, boxed=False):
    """A state that a product of 8 outputs changes on each turn. With a reference, the machine runs the loop."""
    loop, i, state = relay.var("loop"), relay.var("i", shape=(), dtype="int32"), relay.var("state", shape=(2, 8))
    following = relay.RefRead(relay.RefCreate(dense(state, 8))) if boxed else dense(state, 8)
    turn = relay.If(again(i, state), loop(i + relay.const(1), following), state)
    function = relay.Function([i, state], turn, relay.TensorType((2, 8), "float32"))
    return relay.Let(loop, function, loop(relay.const(0), x))


def counting(i, _):
    return i < relay.const(3)


def small(_, state):
    return relay.sum(state) < relay.const(9.0)


PROGRAMS = {
    "size": (lambda x: dense(positives(dense(x, 5)), 7, 2), {5: "float32", 7: "fast"}),
    "size from an input": (lambda x: relay.Tuple([dense(x, 5), positives(relay.reshape(x, (4, 4)))]), {5: "fast"}),
    "two sizes": (lambda x: positives(dense(positives(dense(x, 5)), 7, 2)), {5: "float32", 7: "float32"}),
    "condition": (lambda x: relay.If(small(0, dense(x, 5)), x, -x), {5: "float32"}),
    "arm": (lambda x: relay.If(relay.all(x > relay.const(0.0)), dense(x, 8), x), {8: "fast"}),
    "arm, then a size": (
        lambda x: positives(relay.If(relay.all(x > relay.const(0.0)), dense(x, 8), x)),
        {8: "float32"},
    ),
    "counted loop": (lambda x: looping(x, counting), {8: "fast"}),
    "counted loop, then a size": (lambda x: positives(looping(x, counting)), {8: "float32"}),
    "converging loop": (lambda x: looping(x, small), {8: "float32"}),
    "counted on the machine": (lambda x: looping(x, counting, boxed=True), {8: "fast"}),
    "converging on the machine": (lambda x: looping(x, small, boxed=True), {8: "float32"}),
    "size after the machine": (lambda x: positives(looping(x, counting, boxed=True)), {8: "float32"}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_layers_that_decide_stay_float32(name, chosen):
    build, expected = PROGRAMS[name]
    plan_model(module_of(build), Options(target.host(), "fast"), {})
    assert chosen == expected


def test_nor_does_a_cut_into_stages_hide_that_they_decide(chosen):
    baton.pipeline(module_of(lambda x: positives(dense(dense(x, 64), 65, 64))), 2, precision="fast")
    assert chosen == {64: "float32", 65: "float32"}


def test_layers_that_decide_are_not_tuned_for_fast():
    [task] = tasks.extract(
        module_of(lambda x: dense(x * relay.sum(positives(dense(x, 5))), 7)), target.host(), "fast", {}
    )
    assert task.workload.count("7") and "5" not in task.workload


@pytest.mark.parametrize(("made", "other"), [("fast", "float32"), ("float32", "fast")])
def test_records_apply_to_their_own_precision(made, other, tmp_path):
    [task] = tasks.extract(plain(), target.host(), made, {})
    record = TuningRecord("choice", target_key(target.host()), task.workload, {"vectors": 1}, precision=made)
    TuningRecords([record]).save(path := tmp_path / "records")
    records = TuningRecords.load(path)
    assert records.best(precision=made) == {task.workload: record}
    assert records.best(precision=other) == records.best(exact=True) == {}
    with warnings.catch_warnings(action="error"):
        baton.compile(plain(), precision=made, tuning=path)
    with pytest.warns(UserWarning, match=f'{"with" if made == "fast" else "without"} the precision "fast"'):
        baton.compile(plain(), precision=other, tuning=path)


def test_autotvm_keeps_them_apart(tmp_path):
    with relay.transform.PassContext(config=FAST):
        [task] = autotvm.task.extract_from_program(plain(), {}, "llvm")
    measured = autotvm.MeasureInput(task.target, task, task.config_space.get(1))
    (log := tmp_path / "log").write_text(autotvm.record.encode(measured, autotvm.MeasureResult((1.0,), 0, 1, 1)) + "\n")
    assert (len(TuningRecords.load(log).best(precision="fast")), TuningRecords.load(log).best()) == (1, {})
    found = {}

    def note(call, options):
        found[options.precision] = options.choosers[1](call, options)

    with autotvm.apply_history_best(log):
        for precision in ("fast", "float32"):
            tasks.run_passes(plain(), Options(target.host(), precision).choosing(note))
    assert found["fast"] and found["float32"] is None


def test_a_search_tries_and_records_it(chosen):
    [task] = tasks.extract(plain(), target.host(), "fast", {})
    search = TaskSearch(task, Conditions(target.host(), "fast", 1, 0), CostModel(float("inf")))
    entry = search.next_entry(retrials=False)
    chosen.clear()
    assert json.loads(serve(encode(entry.trial.to_json(), timed=False)))["error"] is None
    assert (chosen, search.record("trial", {}).precision) == ({5: "fast"}, "fast")


def test_checks_allow_a_hundredth():
    [(name, right)] = baton.compile(plain()).run({"x": X}).items()
    for factor, precision, passes in [(1.005, "float32", False), (1.005, "fast", True), (1.02, "fast", False)]:
        outputs = {name: right * np.float32(factor)}
        assert agrees(outputs[name], right, precision) == passes
        assert check(plain(), {"x": X}, outputs, lambda m: baton.compile(m).run({"x": X}), precision).agrees == passes


def test_the_error_is_the_largest_difference_over_the_largest_value():
    usual = {"y": np.float32([1, -4]), "k": np.int64([1, 2])}
    assert differences({"y": np.float32([1.5, -4.25]), "k": np.int64([1, 3])}, usual, "float32") == [
        "Error of 'y' against float32: 1.2e-01 of the largest value.",
        "Error of 'k' against float32: 1 of 2 values changed.",
    ]


@pytest.mark.parametrize("command", [["run", "--check"], ["bench", "--repeat", "1"]])
def test_commands_report_the_error(command, tmp_path):
    onnx.save(onnx_model(), path := tmp_path / "m.onnx")
    line = [sys.executable, "-m", "baton", *command, path, "--precision", "fast"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "Error of 'y' against float32: " in done.stdout + done.stderr
