"""LLVM IR to an object file. Worker processes import this module, so it imports little."""

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

UNOPTIMIZED = "; unoptimized\n"  # A first line for code that only calls kernels, and may be very long.


def assemble(text: bytes) -> bytes:
    with _optimized(text) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str) -> str:
    with _optimized(text.encode()) as (machine, module):
        return str(machine.emit_assembly(module))


@contextmanager
def _optimized(text: bytes) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    level = 0 if text.startswith(UNOPTIMIZED.encode()) else 2
    with llvm.create_context() as context, llvm.parse_assembly(text.decode(), context) as module:
        module.verify()
        # The CPU and its features are attributes of each function.
        machine = llvm.Target.from_triple(module.triple).create_target_machine(
            opt=level, reloc="pic", codemodel="small"
        )
        module.data_layout = str(machine.target_data)
        if level:
            options = llvm.create_pipeline_tuning_options(speed_level=level)
            # The loops are already unrolled and vectorized as they should be.
            options.loop_unrolling = options.loop_interleaving = False
            options.loop_vectorization = options.slp_vectorization = False
            passes = llvm.create_pass_builder(machine, options)
            manager = passes.getModulePassManager()
            manager.run(module, passes)
            # llvmlite's own `close` reaches the wrong base class, and leaves some 50 kB of passes behind.
            llvm.NewPassManager._dispose(manager)
            manager.detach()
        yield machine, module
