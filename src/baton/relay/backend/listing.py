"""A graph's kernels as text, for people to read."""

from baton import ir
from baton.base.errors import UnsupportedError
from baton.compiler.codegen.llvm.assemble import assembly
from baton.compiler.codegen.llvm.emit import emit
from baton.compiler.driver import as_graph
from baton.compiler.native.lower import lower, structure
from baton.compiler.native.plan import ExecutionPlan
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize


def listing(module: ir.IRModule, options: Options, language: str) -> str:
    """Each distinct kernel in turn, as LLVM IR ("ll") or as assembly ("asm" or "s")."""
    if language not in ("ll", "asm", "s"):
        raise UnsupportedError(f"the code can be shown as 'll' or 'asm', not {language!r}")
    calls = ExecutionPlan(optimize(as_graph(ir.infer_types(module), {}), options)).calls
    groups = {structure(call.op): call.op for call in calls if isinstance(call.op, ir.Function)}
    texts = [
        emit(lower(group, options.target), options.target).named(f"kernel_{i}")
        for i, group in enumerate(groups.values())
    ]
    return "\n\n".join(texts if language == "ll" else map(assembly, texts))
