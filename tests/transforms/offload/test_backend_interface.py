"""Finding back ends, and running, saving and blaming the subgraphs that they take."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import BackendError, InputError
from baton.relay.backend import vm
from baton.relay.dataflow_pattern import is_op, wildcard
from baton.runtime import backends
from baton.runtime.ndarray import cpu

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
PROGRAM = """#[version = "0.0.5"]
def @part(%a: Tensor[(SHAPE), float32]) { negative(%a) }
def @main(%x: Tensor[(SHAPE), float32]) { @part(@part(exp(%x)) * 2f) }
"""


class Negator(baton.Backend):
    name = "negator"
    operators = ("negative",)

    def __init__(self, run=lambda inputs: [-inputs[0]]):
        self.run, self.seen = run, []

    def compile(self, subgraph):
        self.seen.append(subgraph)
        return b"negate"

    def load(self, compiled, context):
        assert compiled == b"negate"
        self.context = context
        return self.run


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    for table in ("_registered", "_installed", "_met"):
        monkeypatch.setattr(backends, table, {})


def marked(text=PROGRAM, shape="2, 3", backend="negator"):
    module = relay.parse(text.replace("SHAPE", shape))
    module["part"] = module["part"].with_attr({"Compiler": backend, "Primitive": 1, "global_symbol": "part"})
    return module


def compiled(backend, **options):
    baton.register_backend(backend)
    return baton.compile(marked(), **options)


def test_unknown_name_lists_the_known_ones():
    baton.register_backend(Negator)
    with pytest.raises(BackendError, match=r"'part'.*named 'npu'; the known ones are ccompiler, negator, onnxruntime"):
        baton.compile(marked(backend="npu"))


@pytest.mark.parametrize(("given", "message"), [(3, "a name or a baton.Backend"), (baton.Backend(), "needs a `name`")])
def test_bad_back_end_is_refused(given, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.register_backend(given)


def test_entry_points_are_found(tmp_path, monkeypatch):
    (tmp_path / "acme_npu.py").write_text("import baton\nclass Npu(baton.Backend):\n    name = 'acme'\n")
    (info := tmp_path / "acme_npu-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-npu\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[baton.backends]\nacme = acme_npu:Npu\nbroken = acme_npu:Gone\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(backends.find_backend("acme")).__name__ == "Npu"
    with pytest.raises(baton.BatonError, match="'broken' cannot be loaded from acme_npu:Gone"):
        backends.find_backend("broken")


def test_an_object_serves_without_being_registered():
    backend = Negator()
    model = baton.compile(
        baton.partition(baton.IRModule.from_expr(-relay.var("x", shape=(2, 3))), [backend]), threads=3
    )
    np.testing.assert_array_equal(model.run({"x": X})["out0"], -X)
    assert (backend.context.name, backend.context.threads, backend.seen[0].calibration) == ("negator_0", 3, None)


def test_subgraph_that_is_called_twice_is_compiled_once():
    np.testing.assert_allclose(compiled(backend := Negator()).run({"x": X})["out0"], 2 * np.exp(X), rtol=1e-6)
    assert [(each.name, str(each.inputs[0]), str(each.outputs[0])) for each in backend.seen] == [
        ("part", "float32[2, 3]", "float32[2, 3]")
    ]


@pytest.mark.parametrize(("kind", "calls"), [("graph", 2), ("vm", 2), ("debug", 0)])
def test_executors_use_the_back_end(kind, calls):
    runs = []
    baton.register_backend(Negator(lambda inputs: runs.append(1) or [-inputs[0]]))
    np.testing.assert_allclose(relay.create_executor(kind, marked()).evaluate()(X).numpy(), 2 * np.exp(X), rtol=1e-6)
    assert len(runs) == calls


def test_open_sizes_stay_open_unless_shapes_fix_them():
    baton.register_backend(backend := Negator())
    model = baton.compile(marked(shape="?, 3"))
    for rows in (0, 1, 2):
        np.testing.assert_allclose(model.run({"x": X[:rows]})["out0"], 2 * np.exp(X[:rows]), rtol=1e-6)
    assert isinstance(backend.seen[0].outputs[0].shape[0], dims.Symbol)
    baton.compile(marked(shape="?, 3"), shapes={"x": (5, 3)})
    assert backend.seen[-1].function.body.checked_type.shape == (5, 3)


def test_tuples_are_flattened_and_loops_call_the_back_end():
    text = """#[version = "0.0.5"]
    def @part(%p: (Tensor[(SHAPE), float32], (Tensor[(SHAPE), float32],))) {
      let %a = %p.0; ((negative(%p.1.0),), negative(%a))
    }
    def @loop(%n: int32, %a: Tensor[(SHAPE), float32], %b: Tensor[(SHAPE), float32]) -> Tensor[(SHAPE), float32] {
      if (%n == 0) { %a } else { let %r = @part((%a, (%b,))); @loop(%n - 1, %r.0.0, %r.1) }
    }
    def @main(%n: int32, %x: Tensor[(SHAPE), float32]) { @loop(%n, %x, %x * 3f) }
    """
    baton.register_backend(backend := Negator(lambda inputs: [-inputs[1], -inputs[0]]))
    model = baton.compile(marked(text))
    for iterations, factor in enumerate([1, -3, 1, -3]):
        np.testing.assert_array_equal(model.run({"n": iterations, "x": X})["out0"], factor * X)
    assert [spec.name for spec in backend.seen[0].inputs] == ["p.0", "p.1.0"]


def test_control_flow_in_a_subgraph_is_refused():
    baton.register_backend(Negator())
    with pytest.raises(baton.BatonError, match=r"subgraph 'part' cannot go to a back end: .* uses an if"):
        baton.compile(marked(PROGRAM.replace("negative(%a)", "if (sum(%a) < 0f) { %a } else { %a + %a }")))


def test_back_end_sees_only_inputs_that_suit_its_layers():
    baton.register_backend(Negator(lambda inputs: pytest.fail("it ran")))
    x = relay.var("x", shape=(dims.Symbol("n"),))
    part = relay.Function([a := relay.var("a", x.checked_type)], a + relay.const([1.0, 2, 3]))
    model = baton.compile(baton.IRModule.from_expr(part.with_attr("Compiler", "negator")(x)))
    with pytest.raises(InputError, match="do not suit add"):
        model.run({"x": np.zeros(2)})


def test_each_subgraph_gets_its_own_calibration():
    baton.register_backend(backend := Negator())
    parts = baton.partition(baton.IRModule.from_expr(-relay.abs(-relay.var("x", shape=(2, 3)))), ["negator"])
    calibration = baton.calibrate(parts, [{"x": X}])
    baton.compile(parts, calibration=calibration)
    ranges = [(each.calibration.inputs[0].min, each.calibration.outputs[0].max) for each in backend.seen]
    assert ranges == [(-2, 2), (0, 0)]
    with pytest.raises(baton.BatonError, match="the calibration has nothing for subgraph 'part'"):
        baton.compile(marked(), calibration=calibration)
    with pytest.raises(baton.BatonError, match=r"must be a baton\.Calibration, not str"):
        baton.compile(parts, calibration="ranges.json")


def test_a_back_end_can_ask_for_the_range_of_any_tensor_inside(tmp_path):
    class Grouping(Negator):
        operators = ("split", "multiply")

        def patterns(self):
            return [("negator.pair", is_op("exp")(is_op("negative")(wildcard())))]

    baton.register_backend(backend := Grouping())
    with ir.located(ir.Span(ir.SourceName("one layer"))):
        top, bottom = relay.split(relay.exp(-relay.var("x", shape=(2, relay.Any()))), 2)
        parts = baton.partition(baton.IRModule.from_expr(top * bottom * 2.0), ["negator"])
    shards = [baton.calibrate(parts, [{"x": x}], every_layer=True) for x in np.split(X, [1], axis=1)]
    shards[0].merge(shards[1]).save(tmp_path / "ranges.json")
    baton.compile(parts, calibration=baton.Calibration.load(tmp_path / "ranges.json"), shapes={"x": X.shape})
    [subgraph] = backend.seen
    nodes = [node for node in ir.post_order(subgraph.function) if isinstance(node.checked_type, ir.TensorType)]
    found = [subgraph.calibration.of(node).range() for node in nodes if not isinstance(node, ir.Constant)]
    y = np.exp(-X)
    expected = [X, X, -X, y, y, y[0], y[1], y[0] * y[1], y[0] * y[1] * 2]
    np.testing.assert_allclose(found, [(each.min(), each.max()) for each in expected], rtol=1e-6)

    baton.compile(parts, calibration=baton.calibrate(parts, [{"x": X}]))
    function, ranges = backend.seen[1].function, backend.seen[1].calibration
    assert ranges.of(function.params[0]).max == 3
    with pytest.raises(baton.BatonError, match="calibrate with every_layer"):
        ranges.of(function.body.args[0])


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda inputs: [], "it gave 0 outputs, and should give 1"),
        (lambda inputs: inputs[0], "must give a list of arrays, and gave ndarray"),
        (lambda inputs: [None], "output 0 is of type NoneType"),
        (lambda inputs: [inputs[0][:1]], r"output 0 is float32\[1, 3\], and should be float32\[2, 3\]"),
        (lambda inputs: [inputs[0].astype("float16")], r"output 0 is float16\[2, 3\]"),
        (lambda inputs: [np.negative(inputs[0], out=inputs[0])], "ValueError: output array is read-only"),
        (lambda inputs: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_failure_names_the_subgraph_and_hangs_nothing(run, message):
    model = compiled(Negator(run))
    with ThreadPoolExecutor(2) as pool:
        for call in [pool.submit(model.run, {"x": X}) for _ in range(4)]:
            with pytest.raises(BackendError, match=f"'negator' failed to run subgraph 'part': .*{message}"):
                call.result(60)


@pytest.mark.parametrize(
    ("method", "broken", "message"),
    [
        ("compile", lambda subgraph: {}["tile"], "compile subgraph 'part': KeyError: 'tile'"),
        ("compile", lambda subgraph: "text", "must give bytes, and gave str"),
        ("load", lambda *_: None, "load subgraph 'part': load.. must give a function"),
    ],
)
def test_failure_to_compile_or_load_names_the_subgraph(method, broken, message):
    setattr(backend := Negator(), method, broken)
    with pytest.raises(BackendError, match=message):
        compiled(backend).run({"x": X})


def test_device_with_one_strided_buffer_serves_many_threads():
    buffer, busy = np.empty((2, 3), "float32", order="F"), threading.Lock()

    def run(inputs):
        assert busy.acquire(blocking=False)
        os.sched_yield()
        np.negative(inputs[0], out=buffer)
        busy.release()
        return [buffer]

    model = compiled(Negator(run))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: model.run({"x": X + n / 50})["out0"], range(100)))
    np.testing.assert_allclose(results, [2 * np.exp(X + n / 50) for n in range(100)], rtol=1e-5)


def test_saved_model_asks_for_its_back_end_by_name(tmp_path):
    compiled(Negator()).save(path := tmp_path / "model.baton")
    np.testing.assert_allclose(baton.load_compiled(path).run({"x": X})["out0"], 2 * np.exp(X), rtol=1e-6)
    backends._registered.clear()
    with pytest.raises(BackendError, match="no back end named 'negator'"):
        baton.load_compiled(path)


def test_executable_of_the_machine_is_saved():
    baton.register_backend(Negator())
    executable = vm.Executable.load_exec(*vm.compile(marked(), "llvm").save())
    np.testing.assert_allclose(vm.VirtualMachine(executable, cpu()).run(X).numpy(), 2 * np.exp(X), rtol=1e-6)


def test_commands_work_on_a_saved_model(command_line, tmp_path):
    compiled(Negator()).save(tmp_path / "model.baton")
    np.savez(tmp_path / "in.npz", x=X)
    assert command_line("run model.baton --inputs in.npz --output out.npz")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["out0"], 2 * np.exp(X), rtol=1e-6)
    assert ["part", "negator"] in [
        row.split()[:2] for row in command_line("bench model.baton --repeat 2")[1].split("\n")
    ]
    backends._registered.clear()
    assert "1 subgraph to negator" in command_line("inspect model.baton")[1]
    status, _, errors = command_line("run model.baton")
    assert (status, "negator" in errors) == (1, True)


def test_commands_import_a_back_end_that_has_no_entry_point(command_line, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_device.py").write_text(f"from {__name__} import Negator")
    (tmp_path / "model.relay").write_text(baton.IRModule.from_expr(-relay.exp(relay.var("x", shape=(2, 3)))).astext())
    np.savez(tmp_path / "in.npz", x=X)
    assert "negator_0" in command_line("partition model.relay --backend my_device:Negator -o model.baton")[1]
    for model in ("model.baton", "model.relay"):
        backends._registered.clear(), backends._met.clear()
        assert command_line(f"run {model} --backend my_device:Negator -i in.npz -o out.npz")[0] == 0
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["out0"], -np.exp(X), rtol=1e-6)
        assert backends.find_backend("negator").context.name == "negator_0"
    assert "has no attribute 'Other'" in command_line("run model.baton --backend my_device:Other")[2]
    with pytest.raises(baton.BatonError, match="there is no back end named"):  # A file cannot ask for an import.
        baton.compile(marked(backend="my_device:Negator"))


def test_example_runs():
    script = ROOT / "examples" / "offload_int8.py"
    lines = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[:2] == ["main takes float32 and gives float32", "int8sim_0 takes int8 and gives int8"]
    assert 0.1 < float(lines[2].split()[-1].rstrip("%")) < 3.5
    assert lines[3].endswith("True")
