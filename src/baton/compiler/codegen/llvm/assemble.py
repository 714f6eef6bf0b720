"""LLVM IR to an object file. Worker processes import this module, so it imports little."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import llvmlite.binding as llvm

from baton.base import system

UNOPTIMIZED = "; unoptimized\n"  # A first line for code that only calls kernels, and may be very long.


def assemble(text: bytes) -> bytes:
    with _optimized(text) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str) -> str:
    with _optimized(text.encode()) as (machine, module):
        return str(machine.emit_assembly(module))


@contextmanager
def _optimized(text: bytes) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    optimize = not text.startswith(UNOPTIMIZED.encode())
    with llvm.create_context() as context, llvm.parse_assembly(text.decode(), context) as module:
        module.verify()
        machine = _machine(module.triple, optimize)
        module.data_layout = str(machine.target_data)
        for function in module.functions:
            if optimize and not function.is_declaration:
                _simplify(function, machine)
        yield machine, module


@cache
def _machine(triple: str, optimize: bool) -> llvm.TargetMachine:
    """The CPU and its features are attributes of each function."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(opt=2 if optimize else 0, **system.code_model(triple))


def _simplify(function: llvm.ValueRef, machine: llvm.TargetMachine) -> None:
    """The function passes of O1: variables to registers, common subexpressions, peepholes and loop invariants.

    The loops are already unrolled and vectorized as they should be, so O2 takes twice as long to leave the same ones.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getFunctionPassManager()
    manager.run(function, passes)
    # llvmlite's own `close` reaches the wrong base class, and leaves the passes behind.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
