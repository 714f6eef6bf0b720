"""Relay's interface to the virtual machine, and what it stores."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compiler.vm.samples import recurrent, recurrent_answer

import baton
from baton import ir, relay
from baton.relay.backend.library import load_module
from baton.relay.backend.vm import Executable, VirtualMachine
from baton.runtime.ndarray import array, cpu, empty

X = np.random.default_rng(0).standard_normal((5, 8)).astype("float32")


@pytest.fixture
def executable():
    return relay.vm.compile(recurrent(), "llvm")


def check(result, steps=3):
    np.testing.assert_allclose(np.asarray(result[0]), recurrent_answer(X, steps), atol=1e-4)
    assert [np.asarray(result[i]).tolist() for i in (1, 2)] == [steps, [7, 8]]


def test_an_executable_describes_itself(executable):
    assert sorted(executable.globals) == ["main", "repeat"]
    assert executable.get_function_params("repeat") == ["state", "left"]
    assert "main(x, steps)" in executable.bytecode and "= region[" in executable.bytecode
    assert any("tanh" in name for name in executable.primitive_ops) and "int32[2]" in executable.constants


def test_inputs_are_given_by_position_or_name_and_are_kept(executable):
    vm, x = VirtualMachine(executable, cpu()), X.copy()
    check(vm.run(3, x=x))
    vm.set_input("main", x, steps=2)
    x[...] = 0
    check(vm.invoke("main"), 2)
    vm.set_one_input("main", "steps", 1)
    vm.invoke_stateful("main")
    check(vm.get_outputs(), 1)
    outputs = [empty((5, 8)), empty((), "int32"), empty((2,), "int32")]
    vm.invoke_with_outputs("main", {"x": array(X), "steps": 3}, outputs)
    check(outputs)
    assert (vm.get_input_index("steps"), vm.get_input_index("absent")) == (1, -1)
    assert len(vm.benchmark(cpu(), X, 1, repeat=2, number=1).results) == 2


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda vm: vm.run(), "has not been given 'x', 'steps'"),
        (lambda vm: vm.run(X, stops=1), r"takes \(x, steps\).*'stops'"),
        (lambda vm: vm.run(X, 1.5), "cannot hold"),
        (lambda vm: vm.run(X.T, 1), r"has shape \[8, 5\]"),
        (lambda vm: vm.invoke("other"), "no function named 'other'"),
        (lambda vm: vm.set_one_input("main", "y", X), "no input 'y'"),
        (lambda vm: vm.get_outputs(), "invoke_stateful"),
        (lambda vm: vm.invoke_with_outputs("main", {"x": X, "steps": 1}, [empty((5, 8))]), "the arrays for them"),
    ],
)
def test_mistakes_are_named(executable, mistake, complaint):
    with pytest.raises(baton.BatonError, match=complaint):
        mistake(VirtualMachine(executable))


def test_the_compiler_binds_parameters_and_leaves_the_module_alone():
    module, compiler = recurrent(), relay.vm.VMCompiler()
    compiler.set_params({"steps": np.int32(3)})
    optimized, params = compiler.optimize(module, "llvm")
    assert (len(optimized["main"].params), len(module["main"].params), list(params)) == (1, 2, ["steps"])
    compiler.lower(module, "llvm")
    compiler.codegen()
    check(VirtualMachine(compiler.get_exec()).run(X))


def test_saved_bytecode_runs_and_any_damage_is_noticed(executable):
    code, lib = executable.save()
    check(VirtualMachine(Executable.load_exec(code, lib)).run(X, 3))
    for position in (*range(48), *np.random.default_rng(0).integers(0, len(code), 100), len(code) - 1):
        for damaged in (code[:position], code[:position] + bytes([code[position] ^ 0x10]) + code[position + 1 :]):
            with pytest.raises(baton.BatonError, match=r"damaged|truncated|empty"):
                Executable.load_exec(damaged, lib)


def test_late_bound_constants_are_stored_apart(executable, tmp_path):
    executable.move_late_bound_consts(tmp_path / "constants", byte_limit=8)
    executable.mod.export_library(tmp_path / "code.so")
    loaded = Executable(load_module(tmp_path / "code.so"))
    with pytest.raises(baton.BatonError, match="load_late_bound_consts"):
        VirtualMachine(loaded)
    loaded.load_late_bound_consts(tmp_path / "constants")
    taken = loaded.get_late_bound_consts(8)
    with pytest.raises(baton.BatonError, match="should be"):
        loaded.load_late_bound_consts_from_map({name: value.numpy()[:1] for name, value in taken.items()})
    loaded.mod["load_late_bound_consts_from_map"](taken)
    check(VirtualMachine(loaded.mod).run(X, 3))


def test_another_process_runs_a_saved_program_without_the_compiler(executable, tmp_path):
    executable.mod.export_library(tmp_path / "program.so")
    np.save(tmp_path / "x.npy", X)
    script = (
        "import sys, baton, numpy as np;"
        "np.savez('y.npz', **baton.load_compiled('program.so').run({'x': np.load('x.npy'), 'steps': 3}));"
        "assert not {'baton.compiler', 'baton.ir'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    check(list(np.load(tmp_path / "y.npz").values()))


def test_a_model_with_control_flow_takes_shapes_and_many_threads():
    model = baton.compile(recurrent(), shapes={"x": (5, 8)})
    with ThreadPoolExecutor(4) as pool:
        for steps, outputs in enumerate(pool.map(lambda steps: model.run({"x": X, "steps": steps}), range(8))):
            check(list(outputs.values()), steps)
            assert all(output.flags.writeable and not np.shares_memory(output, X) for output in outputs.values())
    with pytest.raises(baton.BatonError, match=r"expects \[5, 8\]"):
        model.run({"x": X[:2], "steps": 0})


def test_a_program_that_gives_more_than_tensors_is_no_model(tmp_path):
    x = ir.var("x", shape=())
    module = ir.IRModule.from_expr(ir.RefCreate(x))
    with pytest.raises(baton.BatonError, match="must be a tensor"):
        baton.compile(module)
    relay.vm.compile(module).mod.export_library(tmp_path / "program.so")
    with pytest.raises(baton.BatonError, match="load_module"):
        baton.load_compiled(tmp_path / "program.so")
    assert VirtualMachine(load_module(tmp_path / "program.so")).run(2.0).value.numpy() == 2


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run", "out2: int32[2] = 7 8"),
        ("inspect", "instructions, calling"),
        ("bench --repeat 2 --fill-mode ones", "direct_matmul"),
    ],
)
def test_the_command_takes_a_program(tmp_path, command, expected):
    baton.compile(recurrent()).save(tmp_path / "program.baton")
    arguments = [sys.executable, "-m", "baton", *command.split(), tmp_path / "program.baton"]
    assert expected in subprocess.check_output(arguments, text=True)
