"""An argument that would change what is built or measured either does so, or is named in a warning."""

import time

import numpy as np
import pytest

from baton import autotvm, ir, meta_schedule, relay, te, tvmc
from baton.relay.backend import debug_executor
from baton.relay.backend.graph_executor import GraphModule
from baton.relay.backend.virtual_machine import VirtualMachine
from baton.relay.testing import aot
from baton.runtime.ndarray import array, cpu
from baton.te.module import Module
from baton.te.targets import Target
from baton.te.timing import Timer

X = np.arange(4, dtype="float32")


def doubling():
    x = relay.var("x", shape=(4,))
    return ir.IRModule.from_expr(x + x)


@pytest.fixture
def events(monkeypatch):
    """Each pause by its length, and each flush."""
    seen, flush = [], Timer._flush
    monkeypatch.setattr(time, "sleep", seen.append)
    monkeypatch.setattr(Timer, "_flush", lambda *args: seen.append("flush") or flush(*args))
    return seen


@pytest.fixture(params=["graph", "vm"])
def executor(request):
    if request.param == "vm":
        return VirtualMachine(relay.vm.compile(doubling(), "llvm"), cpu())
    return GraphModule(relay.build(doubling(), "llvm")["default"](cpu()))


def test_pauses_come_between_batches(events):
    module = Module({"f": lambda: events.append("call")})
    module.time_evaluator("f", cpu(), number=1, repeat=5, cooldown_interval_ms=250, repeats_to_cooldown=2)()
    assert events == ["call", "call", "call", 0.25, "call", "call", 0.25, "call"]


@pytest.mark.parametrize("option", [{"cache_flush_bytes": 1 << 16}, {"f_preproc": "cache_flush_cpu_non_first_arg"}])
def test_each_batch_starts_with_a_flush_that_keeps_the_arguments(events, option):
    module, given = Module({"f": lambda *_: events.append("call")}), array(X)
    module.time_evaluator("f", cpu(), number=2, repeat=2, **option)(given, np.broadcast_to(X, (2, 4)), 3)
    assert events == ["call", *["flush", "call", "call"] * 2]
    assert given.numpy().tolist() == X.tolist()


def test_an_executor_cools_down(executor, events):
    assert len(executor.benchmark(cpu(), repeat=3, cooldown_interval_ms=500, x=X).results) == 3
    assert events == [0.5, 0.5]


def test_end_to_end_reads_the_inputs_in_every_call(executor):
    class Counted:
        reads = 0

        def __array__(self, dtype=None, copy=None):
            self.reads += 1
            return X

    plain, whole = Counted(), Counted()
    executor.benchmark(cpu(), repeat=2, number=3, x=plain)
    executor.benchmark(cpu(), repeat=2, number=3, end_to_end=True, x=whole)
    assert whole.reads == plain.reads * (2 + 2 * 3) > 0  # Once before it starts, and once to warm up.


@autotvm.template("baton/doubling")
def doubling_template():
    x = te.placeholder((4,))
    y = te.compute((4,), lambda i: x[i] + x[i])
    autotvm.get_config().define_knob("unused", [0, 1])
    return te.create_schedule(y.op), [x, y]


def test_a_runner_flushes_and_cools_down(events, monkeypatch, tmp_path):
    def flush(*_):  # In the process that measures.
        with (tmp_path / "flushes").open("a") as file:
            file.write("x")

    monkeypatch.setattr(Timer, "_flush", flush)
    runner = autotvm.LocalRunner(200, repeat=3, cooldown_interval=0.75, enable_cpu_cache_flush=True)
    tuner = autotvm.tuner.GridSearchTuner(autotvm.task.create("baton/doubling", (), "llvm"))
    tuner.tune(2, autotvm.measure_option(autotvm.LocalBuilder(timeout=200), runner))
    assert (events, (tmp_path / "flushes").read_text()) == ([0.75, 0.75], "x" * 6)


def debugger(**options):
    return debug_executor.create("", relay.build(doubling(), "llvm"), cpu(), **options)


def compile_for_firmware(**options):
    aot.compile_models(aot.AOTTestModel(doubling(), {"x": X}, {"output": X + X}), "c", True, **options)


IGNORED = {
    "use_vm": lambda: tvmc.compile(tvmc.TVMCModel(doubling(), {}), "llvm", use_vm=True),
    "disabled_pass, desired_layout": lambda: tvmc.compile(
        tvmc.TVMCModel(doubling(), {}), "llvm", disabled_pass=["FuseOps"], desired_layout="NHWC"
    ),
    "the host's -mtriple": lambda: relay.build(doubling(), "llvm", "llvm -mtriple=aarch64-linux-gnu"),
    "the host's -mcpu": lambda: relay.vm.compile(doubling(), Target("llvm", host="llvm -mcpu=skylake")),
    "fcompile": lambda: relay.build(doubling(), "llvm").export_library("model.so", print),
    "cc": lambda: relay.build(doubling(), "llvm").export_library("model.so", None, cc="aarch64-linux-gnu-gcc"),
    "dump_root": lambda: debugger(dump_root="dumps"),
    "min_repeat_ms": lambda: debugger().run(min_repeat_ms=100, x=X),
    "f_preproc": lambda: Module({"f": print}).time_evaluator("f", f_preproc="l2_cache_flush_cuda"),
    "module_loader": lambda: autotvm.LocalRunner(module_loader=print),
    "module_equality": lambda: meta_schedule.relay_integration.extract_tasks(
        doubling(), "llvm", module_equality="anchor-block"
    ),
    "enable_op_fusion": lambda: compile_for_firmware(enable_op_fusion=False),
}


@pytest.mark.parametrize("names", IGNORED)
def test_an_ignored_argument_is_named_at_the_line_that_passed_it(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=f"^{names} (is|are) ignored: ") as caught:
        IGNORED[names]()
    assert [warning.filename for warning in caught] == [__file__]


def test_defaults_and_a_plain_host_are_silent(tmp_path, recwarn):
    relay.build(doubling(), "llvm", "llvm").export_library(tmp_path / "model.so", fcompile=None)
    tvmc.compile(tvmc.TVMCModel(doubling(), {}), "llvm")
    debugger().run(x=X)
    compile_for_firmware()
    assert not recwarn.list


def test_the_command_names_the_flags_that_it_ignores(command_line, tmp_path):
    (tmp_path / "model.relay").write_text(doubling().astext())
    status, _, errors = command_line("compile model.relay -o model.baton -O 3 --desired-layout NHWC")
    assert status == 0
    assert errors.startswith("warning: --desired-layout is ignored: Baton chooses its own passes and layouts\nWrote")


@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_a_value_for_a_parameter_bound_before_the_build_is_not_lost_in_silence(kind):
    x, w = relay.var("x", shape=(4,)), relay.var("w", shape=(4,))
    bound = relay.build_module.bind_params_by_name(relay.Function([x, w], x * w), {"w": X})
    with pytest.warns(UserWarning, match="^'w' is ignored: the model has no such input"):
        if kind == "vm":
            result = VirtualMachine(relay.vm.compile(bound, "llvm"), cpu()).run(x=X, w=-X)
        else:
            (executor := GraphModule(relay.build(bound, "llvm")["default"](cpu()))).run(x=X, w=-X)
            result = executor.get_output(0)
    assert result.numpy().tolist() == (X * X).tolist()
