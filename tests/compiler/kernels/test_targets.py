"""The templates on machines other than this one."""

import struct

import pytest
from compiler.kernels.layers import LAYERS, ONE_OF_EACH, example, operators
from support import assert_close

import baton
from baton.base import target
from baton.compiler.driver import build
from baton.compiler.options import Options

AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
AARCH64 = "llvm -mtriple=aarch64-linux-gnu"
ELF_MACHINES = {AVX512: 62, AARCH64: 183}
each_template = pytest.mark.parametrize("name", ONE_OF_EACH)
each_machine = pytest.mark.parametrize("machine", ELF_MACHINES, ids=["avx512", "aarch64"])


@each_template
@each_machine
def test_compiles_to_object_code(name, machine):
    module, _, _ = example(name)
    assert LAYERS[name][0] in operators(module, target.parse(machine))
    objects = build(module, Options(target.parse(machine))).objects
    assert {struct.unpack_from("<4s14xH", code) for code in objects} == {(b"\x7fELF", ELF_MACHINES[machine])}


@each_template
@each_machine
def test_the_tiles_of_another_machine_are_right(name, machine, monkeypatch):
    """LLVM cuts vectors to fit this CPU, so it can run loops that were planned for other registers."""
    other = target.parse(machine)
    for fact, value in {"vector_bytes": other.vector_bytes, "registers": other.registers}.items():
        monkeypatch.setattr(target.Target, fact, value)
    module, inputs, expected = example(name)
    assert_close(baton.compile(module, threads=2).run(inputs)["out0"], expected)


@each_template
@pytest.mark.skipif(target.host().arch != "x86_64", reason="needs an x86-64 CPU")
def test_runs_on_the_first_x86_64(name):
    module, inputs, expected = example(name)
    assert_close(baton.compile(module, "llvm -mcpu=x86-64", threads=2).run(inputs)["out0"], expected)
