"""The functions that a model's steps call: one kernel for all the groups that compute the same, and the subgraphs."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from baton.base import dims, dtypes
from baton.base.target import Target
from baton.compiler import driver
from baton.compiler.codegen.c import blocks
from baton.compiler.codegen.c.emit import Source, emit
from baton.compiler.codegen.c.support import Support
from baton.compiler.control import Offload
from baton.compiler.native.lower import lower, structure
from baton.export.c import names, offloaded
from baton.export.c.offloaded import Unit
from baton.ir import Call, Function
from baton.runtime.artifact import Step

_BACKEND_FAULT = "the C code of a back end returned the status {}"
_LONGEST_LABEL = 100


def label(step: Step) -> str:
    """The layers of a step, or else its operators."""
    text = ", ".join(map(repr, step.layers or step.operators))
    return text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}..."


@dataclass
class Callee:
    name: str
    code: Source | Unit
    steps: list[Step] = field(default_factory=list)

    @property
    def scratch(self) -> list[tuple[int, int]]:
        """The size and the alignment of each buffer that it borrows."""
        if isinstance(self.code, Unit):
            return [(self.code.workspace_bytes, 8)]
        return [(dims.evaluate(buffer.bytes, {}), dtypes.itemsize(buffer.dtype)) for buffer in self.code.scratch]

    @property
    def definition(self) -> str:
        """That of a subgraph comes later, where its macros and headers can do no harm."""
        if isinstance(self.code, Unit):
            return blocks.signature(f"static int32_t {self.name}", list(offloaded.PARAMETERS), ";")
        layers = list(dict.fromkeys(label(step) for step in self.steps if step.layers))
        lines = [", ".join(self.steps[0].operators), *(f"for {layer}" for layer in layers[:3])]
        if len(layers) > 3:
            lines.append(f"and {len(layers) - 3} more")
        return "/* " + "\n * ".join(map(names.comment, lines)) + f" */\n{self.code.named(self.name)}"


class Callees:
    def __init__(self, calibration: Any, machine: Target) -> None:
        self._calibration, self._machine, self.support = calibration, machine, Support()
        self.distinct: dict[Hashable, Callee] = {}
        self._known: dict[Function, Callee] = {}

    def kernel(self, group: Function) -> Callee:
        if group not in self._known:
            if (key := structure(group)) not in self.distinct:
                buffers = [*(f"in{number}" for number in range(len(group.params))), "out"]
                source = emit(lower(group, self._machine), buffers, self.support, self._machine)
                self.distinct[key] = Callee("", source)
            self._known[group] = self.distinct[key]
        return self._known[group]

    def may_fault(self, group: Function) -> bool:
        code = self.kernel(group).code
        return isinstance(code, Source) and bool(code.faults)

    def add_step(self, call: Call, number: int) -> tuple[Callee, Step]:
        """What step `number` calls, which is named after the first step that does."""
        if isinstance(call.attrs, Offload):
            planned: Any = call.attrs.subgraph
            if planned not in self.distinct:
                name = f"step{number}_subgraph"
                self.distinct[planned] = Callee(name, offloaded.unit(planned, name, self._calibration))
            callee, step = self.distinct[planned], replace(planned.steps[0], faults=(_BACKEND_FAULT,))
        else:
            assert isinstance(call.op, Function)
            callee = self.kernel(call.op)
            assert isinstance(callee.code, Source)
            step = driver.describe(call, callee.code.faults)
            [word] = names.identifiers([step.operators[0].rpartition(".")[2].removeprefix("scalar_")])
            callee.name = callee.name or f"step{number}_{word}"
        callee.steps.append(step)
        return callee, step
