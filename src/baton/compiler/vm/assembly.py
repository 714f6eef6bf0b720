"""From tidied statements to bytecode: jumps, and registers that are reused once their values are dead."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from baton.compiler.vm.statements import Block, Body, Statement
from baton.ir import Expr, Steps, TensorType, TupleType, Type, drive
from baton.runtime.bytecode import Instruction, Routine
from baton.runtime.values import Layout

_LEAVING = {"return", "tail_call", "tail_apply", "fail"}


@dataclass
class _Line:
    statement: Statement
    label: int | None = None


def assemble(body: Body, number: Callable[[Any], int | str | None]) -> Routine:
    """`number` turns a statement's value into the instruction's."""
    lines: list[_Line] = []
    drive(_flatten(body.block, lines, []))
    first = [*body.params, body.own, *body.captured]
    registers = _allocate(first, [line.statement for line in lines])
    code = (
        Instruction(
            line.statement.op,
            tuple(registers[value] for value in line.statement.results),
            tuple(registers[value] for value in line.statement.operands),
            number(line.statement.value),
            line.label,
        )
        for line in lines
    )
    names, layouts = tuple(p.name_hint for p in body.declared), tuple(layout(p.known_type) for p in body.declared)
    return Routine(body.name, names, layouts, max(registers.values()) + 1, tuple(code))


def layout(type_: Type | None) -> Layout:
    if isinstance(type_, TensorType):
        return type_.dtype
    return tuple(map(layout, type_.fields)) if isinstance(type_, TupleType) else None


def _flatten(block: Block, lines: list[_Line], tests: list[_Line]) -> Steps[None]:
    """The block's own `tests` are collected, for the caller to point at the next arm."""
    for statement in block:
        if statement.op != "switch":
            lines.append(_Line(statement))
            tests += lines[-1:] if statement.op in ("test", "test_tag") else ()
            continue
        exits = []
        for arm in statement.arms:
            failures: list[_Line] = []
            yield _flatten(arm, lines, failures)
            if not failures:  # No later arm is reached.
                break
            if statement.results and arm[-1].op not in _LEAVING:
                lines.append(_Line(Statement("jump", [], [])))
                exits.append(lines[-1])
            _point(failures, len(lines))
        _point(exits, len(lines))


def _point(jumps: list[_Line], label: int) -> None:
    for line in jumps:
        line.label = label


def _allocate(first: list[Expr], statements: list[Statement]) -> dict[Expr, int]:
    """Jumps only go forward, so a value is dead after the last line that mentions it."""
    last = dict.fromkeys(first, -1)
    for position, statement in enumerate(statements):
        last.update(dict.fromkeys((*statement.operands, *statement.results), position))
    dying: defaultdict[int, list[Expr]] = defaultdict(list)
    for value, position in last.items():
        dying[position].append(value)
    registers, free, count = {value: number for number, value in enumerate(first)}, list[int](), len(first)
    for position, statement in enumerate(statements):
        free += (registers[value] for value in dying[position - 1])
        for value in statement.results:
            if value not in registers:
                registers[value], count = (free.pop(), count) if free else (count, count + 1)
    return registers
