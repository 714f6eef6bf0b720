"""The function that runs a model: its steps in order, on the weights and on an arena laid out in advance."""

from collections.abc import Mapping, Sequence

from baton.base import dims
from baton.base.dims import Size
from baton.compiler.codegen.c import blocks
from baton.compiler.codegen.c.blocks import Block, Line, Nest
from baton.compiler.codegen.c.emit import Source
from baton.compiler.codegen.c.text import words
from baton.compiler.native.plan import Break, Code, ExecutionPlan, If, Loop, Run, Slot
from baton.export.c import names
from baton.export.c.interface import MISALIGNED, Interface, Port
from baton.export.c.offloaded import Unit
from baton.export.c.state import Placement, reset_statements
from baton.export.c.steps import Callee, label
from baton.export.c.weights import Weights
from baton.runtime.artifact import Step

HOOK = "BATON_AFTER_STEP"
FAULT_BYTES = 8  # The start of the arena takes the value at fault.

_HOOK_DEFINITION = f"""\
/* Define this to time each step, or to feed a watchdog. */
#ifndef {HOOK}
#define {HOOK}(step) (void)0
#endif"""
_FAIL = """\
static int32_t fail(int32_t status, int64_t culprit, uint8_t *memory) {
    for (int i = 0; i < 8; i++)
        memory[i] = (uint8_t)((uint64_t)culprit >> (8 * i));
    return status;
}"""
_COPY = """\
static void keep(void *restrict member, const void *restrict value, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)member)[i] = ((const unsigned char *)value)[i];
}"""
_FAULT_VALUE = """\
    uint64_t value = 0;
    for (int i = 0; i < 8; i++)
        value |= (uint64_t)((const uint8_t *)arena)[i] << (8 * i);
    return (int64_t)value;"""


def statuses(steps: Sequence[Step]) -> list[str]:
    """What each status means."""
    return ["success", "the arena is not aligned", *fault_texts(steps)]


def fault_texts(steps: Sequence[Step]) -> list[str]:
    return [f"{fault.format('<value>')}, in {label(step)}" for step in steps for fault in step.faults]


class Runner:
    """Writes the calls. Only the constants that they pass are entered in `weights`."""

    def __init__(
        self,
        plan: ExecutionPlan,
        steps: Mapping[Run, tuple[Callee, Step]],
        offsets: Mapping[object, Size],
        ports: Mapping[Slot, Port],
        state: Placement,
    ) -> None:
        self._steps, self._offsets, self.weights = steps, offsets, Weights()
        self._ports = {slot: port.c_name for slot, port in ports.items()}
        self._state = state
        self._constants = {slot: constant.value for constant, slot in plan.constants.items()}
        self._number, self._status = 0, MISALIGNED  # The next step, and the last status that has a meaning.
        self._body = [*self._block(plan.code), *self._commit()]
        self._reset = reset_statements(state.members, self.weights)

    def functions(self, interface: Interface) -> list[str]:
        """All that the header declares."""
        prefix, texts = interface.prefix, statuses([step for _, step in self._steps.values()])
        may_fault, mentioned = self._status > MISALIGNED, set(words("\n".join(blocks.render(self._body))))
        misaligned = f"if ((uintptr_t)arena % {interface.macro('arena_alignment')} != 0)"
        start: Block = [
            *([Line("uint8_t *const memory = arena;")] if "memory" in mentioned else []),
            *([Line("int32_t status;")] if "status" in mentioned else []),
            *([Line("int64_t culprit = 0;")] if "culprit" in mentioned else []),
            *(Line(f"(void){name};") for name in self._ports.values() if name not in mentioned),
            Nest(misaligned, [Line(f"return {interface.macro('status_misaligned')};")]),
        ]
        body = blocks.render([*start, *self._body, Line(""), Line(f"return {interface.macro('status_ok')};")])
        cases = [f"    case {status}: return {names.string(text)};" for status, text in enumerate(texts)]
        unknown = '    default: return "unknown status";'
        value = _FAULT_VALUE if may_fault else "    (void)arena;\n    return 0;"
        reset = "\n".join(blocks.render([*map(Line, self._reset)]))
        return [
            _HOOK_DEFINITION,
            *[_FAIL] * may_fault,
            *[_COPY] * bool(self._state.waiting),
            *[f"void {prefix}_reset({prefix}_state *state) {{\n{reset}\n}}"] * bool(reset),
            "\n".join([interface.run_signature(" {"), *body, "}"]),
            "\n".join(
                [
                    f"const char *{prefix}_status_text(int32_t status) {{",
                    "    switch (status) {",
                    *cases,
                    unknown,
                    "    }",
                    "}",
                ]
            ),
            f"int64_t {prefix}_fault_value(const void *arena) {{\n{value}\n}}",
        ]

    def _commit(self) -> Block:
        copies = [
            Line(f"keep(state->{member.port.c_name}, {self._in_arena(slot)}, {member.port.bytes});")
            for member, slot in self._state.waiting
        ]
        return [Line(""), *copies] if copies else []

    def _block(self, code: Code) -> Block:
        lines: Block = []
        for each in code:
            match each:
                case Run():
                    lines += self._run(each)
                case If():
                    condition = f"if (*(const uint8_t *){self._place(each.condition)})"
                    lines.append(Nest(condition, self._block(each.arms[0]), self._block(each.arms[1])))
                case Loop():
                    lines.append(Nest("for (;;)", self._block(each.body)))
                case Break():
                    lines.append(Line("break;"))
        return lines

    def _place(self, slot: Slot) -> str:
        if (slot := slot.actual) in self._constants:
            return self.weights.name(self._constants[slot])
        return self._ports.get(slot) or self._state.places.get(slot) or self._in_arena(slot)

    def _in_arena(self, owner: object) -> str:
        return f"(void *)(memory + {self._offsets[owner]})"

    def _run(self, run: Run) -> Block:
        (callee, step), number = self._steps[run], self._number
        shapes = ", ".join(f"{s.type.dtype}{dims.format_shape(s.type.shape)}" for s in run.slots[-run.results :])
        if isinstance(callee.code, Unit):
            call = self._call_subgraph(run, callee.name, callee.code)
        else:
            call = self._call_kernel(run, callee.name, callee.code)
        self._number, self._status = number + 1, self._status + len(step.faults)
        return [Line(""), Line(f"/* {names.comment(label(step))}: {shapes} */"), *call, Line(f"{HOOK}({number});")]

    def _call_kernel(self, run: Run, name: str, code: Source) -> Block:
        given = len(run.slots)
        arguments = [self._place(run.slots[i]) if i < given else self._in_arena((run, i - given)) for i in code.used]
        if not code.faults:
            return _lines(blocks.signature(name, arguments, ";"))
        call = blocks.signature(f"status = {name}", [*arguments, "&culprit"], ";")
        return [*_lines(call), Nest("if (status)", [Line(f"return fail({self._status} + status, culprit, memory);")])]

    def _call_subgraph(self, run: Run, name: str, unit: Unit) -> Block:
        places, subgraph = list(map(self._place, run.slots)), run.call.attrs.subgraph
        tables = [
            ("const void *const", places[: -run.results]),
            ("void *const", places[-run.results :]),
            ("const void *const", list(map(self.weights.name, unit.weights))),
            ("const int64_t", [str(size) for spec in (*subgraph.inputs, *subgraph.outputs) for size in spec.shape]),
        ]
        arguments = [f"({type_}[]){{{', '.join(items)}}}" if items else "NULL" for type_, items in tables]
        call = blocks.signature(f"status = {name}", [*arguments, self._in_arena((run, 0))], ";")
        failure = Nest("if (status)", [Line(f"return fail({self._status + 1}, status, memory);")])
        # A block of their own ends the life of the tables, or all would be on the stack at once.
        return [Nest("", [*_lines(call), failure])]


def _lines(text: str) -> Block:
    return [Line(line) for line in text.splitlines()]
