"""What a model holds goes back when it is dropped, and it can be sent to another process."""

import copy
import gc
import multiprocessing
import os
import pickle
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import onnx_model

import baton
from baton import ir, relay, te
from baton.base import system
from baton.relay.backend.graph_executor import GraphModule
from baton.relay.backend.virtual_machine import VirtualMachine
from baton.runtime import ndarray
from baton.runtime.model import program_of

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
X = np.float32([[-1, 2, 0], [3, -4, 5]])
CPU = ndarray.cpu()


def doubling():
    x = relay.var("x", shape=X.shape)
    return baton.IRModule.from_expr(x + x)


def searching():
    """NonZero needs the VM."""
    return onnx_model("y = NonZero(x)", {"x": ("float32", ["a", "b"])}, ["y"])


def doubling_kernel():
    x = te.placeholder(X.shape, "float32", "x")
    y = te.compute(X.shape, lambda i, j: x[i, j] * 2, "y")
    return te.build(te.create_schedule(y.op), [x, y])


def run_kernel(kernel):
    kernel(X, y := np.empty_like(X))
    return y


def run_model(model):
    return next(iter(model.run({"x": X}).values()))


def run_executor(executor):
    executor.run(x=X)
    return executor.get_output(0).numpy()


def run_library(library):
    return run_executor(GraphModule(library["default"](CPU)))


def run_executable(executable):
    return VirtualMachine(executable, CPU).run(X).numpy()


KINDS = {
    "model": (lambda: baton.compile(doubling()), run_model),
    "kernel": (doubling_kernel, run_kernel),
    "library": (lambda: relay.build(doubling(), "llvm"), run_library),
    "aot": (lambda: relay.build(doubling(), "llvm", executor=relay.backend.Executor("aot")), run_library),
    "executor": (lambda: GraphModule(relay.build(doubling(), "llvm")["default"](CPU)), run_executor),
    "executable": (lambda: relay.vm.compile(doubling(), "llvm"), run_executable),
    "its module": (lambda: relay.vm.compile(doubling(), "llvm").mod, run_library),
}


def linked_pages():
    """The bytes of code that no file backs. Neighbouring mappings merge, so their number says less."""
    gc.collect()
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    return sum(int(stop, 16) - int(start, 16) for start, stop in spans)


def threads():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


@linux_only
@pytest.mark.parametrize("kind", KINDS)
def test_dropped_code_is_unloaded(kind):
    make, run = KINDS[kind]
    run(make())
    before = linked_pages()
    run(held := make())
    assert linked_pages() > before or kind in ("executable", "its module")  # Those link only while they run.
    del held
    assert linked_pages() == before


def test_a_recursive_model_needs_no_garbage_collector():
    scalar, total = ir.TensorType((), "int32"), ir.GlobalVar("total")
    n, x = ir.Var("n", scalar), ir.Var("x", scalar)
    functions = {total: ir.Function([n], ir.If(n > 0, total(n - 1) + n, n), scalar), "main": ir.Function([x], total(x))}
    model = baton.compile(ir.IRModule(functions))
    assert model.run({"x": np.int32(4)})["out0"] == 10
    regions = list(map(weakref.ref, model._regions))
    del model
    assert regions and not any(region() for region in regions)


@linux_only
def test_the_workers_end_with_the_last_model_that_uses_them(model, check):
    check(model)
    before = threads()
    first, second = (baton.CompiledModel(program_of(model), threads=7) for _ in range(2))
    check(first, 500)
    workers = threads() - before
    assert len(workers) == 6
    del first
    check(second, 500)
    assert threads() - before == workers
    del second
    for _ in range(10_000):  # A thread that has been joined is listed for a moment longer.
        if not threads() & workers:
            break
        os.sched_yield()
    assert not threads() & workers


def test_teams_come_and_go_while_their_workers_start_spin_or_sleep(model, check):
    for iteration in range(24):
        check(baton.CompiledModel(program_of(model), threads=3 + iteration % 4), 1 + 20 * iteration)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_drops_a_model_whose_workers_it_never_had(model, check):
    held = [baton.CompiledModel(program_of(model), threads=5)]
    check(held[0], 500)
    child = multiprocessing.get_context("fork").Process(target=lambda: (check(held[0], 500), held.clear()), daemon=True)
    child.start()
    child.join(100)
    assert child.exitcode == 0


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
@pytest.mark.parametrize("kind", KINDS)
def test_a_duplicate_outlives_its_original(kind, duplicate):
    make, run = KINDS[kind]
    run(original := make())
    twin = duplicate(original)
    del original
    np.testing.assert_array_equal(run(twin), 2 * X)


def test_a_model_runs_in_a_new_process():
    model = baton.compile(searching(), threads=3)
    assert pickle.loads(pickle.dumps(model)).threads == 3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        outputs = pool.submit(model.run, {"x": X}).result()
    np.testing.assert_equal(outputs, {"y": np.nonzero(X)})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_a_running_machine_says_that_it_cannot_be_copied(duplicate):
    with pytest.raises(baton.BatonError, match="a VirtualMachine holds native code"):
        duplicate(VirtualMachine(relay.vm.compile(doubling(), "llvm"), CPU))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1, ::2], np.s_[:0], np.s_[1, 1, ...]])
def test_an_unversioned_capsule_is_writable_and_keeps_its_memory(dtype, view):
    memory = np.asarray(ndarray.empty((2, 3), dtype))
    shared = ndarray.from_dlpack(ndarray.NDArray(memory[view]).to_dlpack())
    shared.copyfrom(np.ones(shared.shape))
    assert shared.dtype == dtype and memory[view].all() and np.count_nonzero(memory) == memory[view].size
    del memory
    assert ndarray.from_dlpack(shared.to_dlpack()).numpy().all()


def test_a_capsule_that_says_it_is_read_only_stays_so():
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    assert not np.asarray(ndarray.from_dlpack(frozen)).flags.writeable


@linux_only
def test_memory_that_is_freed_amid_the_heap_goes_back():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    blocks = [np.ones(100_000, np.uint8) for _ in range(600)]  # Each is too small to be mapped on its own.
    blocks = blocks[9::10]
    before = resident()
    system.return_free_memory()
    assert before - resident() > 30e6 and all(block.all() for block in blocks)
