"""Running a model's C on this machine: the system's compiler builds it, behind an entry of the `runtime.abi`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from baton.base import target
from baton.base.errors import BatonError
from baton.compiler.options import Options
from baton.export.c import toolchain
from baton.export.c.interface import INCLUDE, MISALIGNED, Port
from baton.export.c.model import CModel, generate
from baton.export.c.running import HOOK
from baton.ir import IRModule
from baton.runtime import abi, memory
from baton.runtime.abi import Context
from baton.runtime.artifact import Artifact, TensorSpec


def build(module: IRModule, shapes: Mapping[str, Sequence[int]], options: Options, calibration: Any) -> Artifact:
    code = generate(module, shapes=shapes, calibration=calibration, progress=options.progress, machine=options.target)
    try:
        compiler = toolchain.object_compiler()
    except BatonError as error:
        raise BatonError(f"the target 'c' cannot run here: {error}") from None
    options.progress("Compiling", 0, 1)
    flags = ["-O2", "-ffp-contract=off", *code.flags, *toolchain.user_flags()]
    text = code.source.replace(INCLUDE, f"{code.header}\n{_entry(code)}", 1)
    return Artifact(
        target=replace(target.host(), features=()),
        inputs=_specs(code.inputs),
        outputs=_specs(code.outputs),
        symbols=(),
        requirements=(),
        steps=code.steps,
        arena_bytes=abi.ALIGNMENT + code.arena_bytes,
        thread_bytes=0,
        objects=(toolchain.object_code([*compiler, *flags], text, "model"),),
        weights=memory.allocate(0),
        branches=code.branches,
        linked_weight_bytes=code.weight_bytes,
    )


def _specs(ports: Sequence[Port]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(port.name, port.shape, port.dtype) for port in ports)


def _entry(code: CModel) -> str:
    """The model's hook sees only the arena, so the context and the step times are noted just ahead of it."""
    tensors, count = len(code.inputs) + len(code.outputs), len(code.steps)
    arguments = "".join(f"(void *)(intptr_t)words[{number}], " for number in range(tensors))
    faults = ((number, own) for number, step in enumerate(code.steps) for own in range(1, len(step.faults) + 1))
    table = ", ".join([*["{0, 0}"] * (MISALIGNED + 1), *(f"{{{number}, {own}}}" for number, own in faults)])
    if code.branches:
        record = f"if (done) times[done] += now - times[0], times[{count} + done]++;\n        times[0] = now;"
    else:
        record = "times[done] = now;"
    return f"""\
int32_t {abi.POLL}(int64_t *context, int64_t *words);
int32_t {abi.ENTRY}(int64_t *context, int64_t *words);

static int32_t baton_mark(void *arena, int done) {{
    int64_t *const context = ((int64_t **)arena)[-2], *const times = ((int64_t **)arena)[-1];
    if (times) {{
        const int64_t now = ((int64_t (*)(void))(intptr_t)context[{Context.CLOCK}])();
        {record}
    }}
    return {f"done ? {abi.POLL}(context, 0) : 0" if code.branches else "0"};
}}

#define {HOOK}(step) if (baton_mark(arena, (step) + 1)) return {abi.INTERRUPTED}

int32_t {abi.ENTRY}(int64_t *context, int64_t *words) {{
    static const int32_t faults[][2] = {{{table}}};
    int64_t **const arena = (int64_t **)(intptr_t)(words[{tensors + 1}] + {abi.ALIGNMENT});
    arena[-2] = context;
    arena[-1] = (int64_t *)(intptr_t)words[{tensors + 2}];
    baton_mark(arena, 0);
    const int32_t status = {code.prefix}_run({arguments}arena);
    if (status <= 0)
        return status;
    context[{Context.FAULT_STEP}] = faults[status][0];
    context[{Context.FAULT_VALUE}] = {code.prefix}_fault_value(arena);
    return faults[status][1];
}}
"""
