"""From a module to the files of its C."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baton.base import dims, dtypes, files, target
from baton.base.progress import Progress, quiet
from baton.base.version import __version__
from baton.compiler.native import program
from baton.compiler.native.plan import ExecutionPlan
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.compiler.shapes import check_sizes
from baton.export.c import names
from baton.export.c.graph import static_graph
from baton.export.c.interface import HEADER_FILE, INCLUDE, Interface, Port, ports, spare_users_file
from baton.export.c.offloaded import Unit
from baton.export.c.running import FAULT_BYTES, Runner, statuses
from baton.export.c.state import Placement, members_of, without
from baton.export.c.steps import Callees
from baton.ir import IRModule
from baton.ir.scales import scales_of
from baton.ir.signature import coding_of, input_specs, output_specs
from baton.ir.state import state_of
from baton.runtime.artifact import Step

_FORMAT, _VERSION = "baton-c-model", 1
_WITH_STATE = 2  # The function that runs the model takes one more argument.
_WORD_BYTES = 4  # Even bytes are copied quicker from the start of a word.
_BACKEND_WARNINGS = """\
/* The interface gives a back end's function parameters that it may not need. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif"""


@dataclass(frozen=True)
class CModel(Interface):
    source: str
    steps: tuple[Step, ...]
    branches: bool  # Whether a step may run any number of times.
    stack_array_bytes: int  # The most that one kernel has.
    math_functions: tuple[str, ...]
    flags: tuple[str, ...]  # What its back ends ask of the C compiler.

    @property
    def description(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "version": _WITH_STATE if self.state else _VERSION,
            "prefix": self.prefix,
            "inputs": list(map(_describe, self.inputs)),
            "outputs": list(map(_describe, self.outputs)),
            "state": list(map(_describe, self.state)),
            "arena_bytes": self.arena_bytes,
            "arena_alignment": self.arena_alignment,
            "weight_bytes": self.weight_bytes,
            "stack_array_bytes": self.stack_array_bytes,
            "math_functions": list(self.math_functions),
            "compiler_flags": list(self.flags),
            "statuses": statuses(self.steps),
            "steps": [{"layers": list(step.layers), "operators": list(step.operators)} for step in self.steps],
        }

    @property
    def whole_source(self) -> str:
        """With the header written out in it."""
        return self.source.replace(INCLUDE, self.header, 1)

    def write(self, folder: Path, with_main: bool = False) -> list[str]:
        """Gives the names of the files. Others in `folder` are left as they are."""
        description = json.dumps(self.description, indent=2) + "\n"
        texts = {"model.c": self.source, HEADER_FILE: self.header, "model.json": description}
        if with_main:
            texts["main.c"] = self.main
            spare_users_file(folder / "main.c", self.main)
        files.make_folder(folder)
        files.write_together({folder / name: text.encode() for name, text in texts.items()})
        return list(texts)


def _describe(port: Port) -> dict[str, Any]:
    tensor = {"name": port.name, "shape": list(port.shape), "dtype": port.dtype, "bytes": port.bytes}
    tensor |= {key: list(words) for key, words in (("strings", port.strings), ("columns", port.columns)) if words}
    return tensor | {"c_name": port.c_name, "c_type": port.c_type} | (port.scale._asdict() if port.scale else {})


def generate(
    module: IRModule,
    prefix: str = "model",
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Any = None,
    progress: Progress = quiet,
    machine: target.Target = target.C,
) -> CModel:
    """Every external name starts with `prefix`."""
    prefix = names.checked_prefix(prefix)
    progress("Optimizing", 0, 1)
    main, callees = static_graph(module, shapes or {}), Callees(calibration, machine)
    check_sizes(main)
    members = members_of(state_of(module), input_specs(main), output_specs(main))
    specs = without(members, input_specs(main), output_specs(main))
    inputs, outputs = map(ports, specs, ("in", "out"), scales_of(module["main"]), [coding_of(module["main"])] * 2)
    plan = ExecutionPlan(optimize(main, Options(machine)), callees.may_fault)
    steps = {}
    for number, run in enumerate(plan.runs):
        progress("Lowering", number, len(plan.runs))
        steps[run] = callees.add_step(run.call, number)
    used = [callee for callee in callees.distinct.values() if callee.steps]

    results = (dtypes.itemsize(run.slots[-1].type.dtype) for run in steps)
    alignment = max([_WORD_BYTES, *results, *(need for callee in used for _, need in callee.scratch)])
    offsets, top = program.plan_arena(plan, lambda run: [size for size, _ in steps[run][0].scratch], alignment)
    state = Placement(members, main, plan, {run for run, (_, step) in steps.items() if step.faults})
    top = state.stack(offsets, top, alignment)
    arena_bytes = max(dims.evaluate(top, {}), FAULT_BYTES if any(step.faults for _, step in steps.values()) else 0)
    given = [slot for slot in (*plan.inputs, *plan.outputs) if slot not in state.slots]
    runner = Runner(plan, steps, offsets, dict(zip(given, (*inputs, *outputs), strict=True)), state)
    kept = tuple(member.port for member in members)
    interface = Interface(prefix, inputs, outputs, arena_bytes, alignment, runner.weights.bytes, state=kept)

    kernels, units = [callee.definition for callee in used], [x.code for x in used if isinstance(x.code, Unit)]
    prelude, math_functions = callees.support.prelude("\n".join(kernels), infinities=runner.weights.has_infinities)
    parts = [
        f"/* A model that Baton {__version__} compiled: its kernels, weights and steps. */\n{INCLUDE}",
        prelude,
        *kernels,
        *runner.weights.definitions,
        *runner.functions(interface),
        *([_BACKEND_WARNINGS] if units else []),
        *(unit.text for unit in units),
    ]
    return CModel(
        **vars(interface),
        source="\n\n".join(parts) + "\n",
        steps=tuple(step for _, step in steps.values()),
        branches=plan.branches,
        stack_array_bytes=max((x.code.stack_bytes for x in used if not isinstance(x.code, Unit)), default=0),
        math_functions=tuple(math_functions),
        flags=tuple(flag for flags in dict.fromkeys(unit.flags for unit in units) for flag in flags),
    )
