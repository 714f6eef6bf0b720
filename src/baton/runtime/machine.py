"""The virtual machine. Its frames are on a stack of its own, so a program's recursion never uses Python's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from baton.base import target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.runtime.artifact import Artifact
from baton.runtime.bytecode import Program, Routine
from baton.runtime.native import Bound
from baton.runtime.offloaded import Offloaded, OffloadedRegion
from baton.runtime.region import Deferred, DeferredRegion, Region
from baton.runtime.values import Cell, Constructed

Caller = Callable[[Sequence[Array]], list[Array]]
AnyRegion = Region | DeferredRegion | OffloadedRegion

_DEEPEST = 5_000_000  # Frames. Endless recursion gets an error before it takes all memory.


@dataclass(eq=False, slots=True)
class _Linked:
    """A routine whose instructions hold the constants, regions and routines that they name."""

    routine: Routine
    blank: list[None]  # The registers after the arguments.
    code: list[tuple[Any, ...]] = field(default_factory=list)


@dataclass(eq=False, slots=True, repr=False)
class Closure(Bound):
    linked: _Linked
    captured: Sequence[Any]


def open_regions(program: Program, threads: int) -> list[AnyRegion]:
    if reason := target.incompatibility(program.target):
        raise BatonError(f"this program cannot run here: {reason}")
    if program.unbound:
        raise BatonError(
            f"the program lacks {len(program.unbound)} late-bound constants; give them to load_late_bound_consts"
        )
    return [_open(region, threads) for region in program.regions]


def _open(region: Artifact | Deferred | Offloaded, threads: int) -> AnyRegion:
    if isinstance(region, Offloaded):
        return OffloadedRegion(region, threads)
    return Region(region, threads) if isinstance(region, Artifact) else DeferredRegion(region, threads)


def link(program: Program, regions: Sequence[Caller]) -> dict[str, Closure]:
    """The program's entries. A closure needs nothing else to run."""
    routines = [_Linked(routine, [None] * (routine.registers - len(routine.params))) for routine in program.routines]
    tables: dict[str, Sequence[Any]] = {"constant": list(map(read_only, program.constants)), "region": regions}
    tables |= dict.fromkeys(("closure", "call", "tail_call"), routines)
    for linked in routines:
        for op, results, operands, value, label in linked.routine.code:
            named = tables[op][value] if op in tables and isinstance(value, int) else value
            linked.code.append((sys.intern(op), results, operands, named, label))
    return {name: Closure(routines[number], ()) for name, number in program.entries.items()}


def unlink(closure: Closure) -> None:
    """Empty all that it can call. Recursive routines refer to each other, which would keep their regions alive."""
    routines = [closure.linked]
    for linked in routines:
        routines += [value for _, _, _, value, _ in linked.code if isinstance(value, _Linked)]
        linked.code.clear()


def intercept(closure: Closure, function: Callable[..., None]) -> None:
    """From here on, calls of `closure`, which has parameters and gives the empty tuple, are calls of `function`."""

    def run(arguments: Sequence[Any]) -> list[tuple[()]]:
        function(*arguments)
        return [()]

    arguments = range(len(closure.linked.routine.params))
    closure.linked.code[:] = [("region", (0,), arguments, run, None), ("return", (), (0,), None, None)]


def read_only(array: Array) -> Array:
    """Marks an array that the caller of a program must not be handed as its own."""
    view = array.view()
    view.flags.writeable = False
    return view


def call(closure: Closure, arguments: Sequence[Any]) -> Any:
    stack: list[tuple[Any, ...]] = []
    code, registers, position = closure.linked.code, _frame(closure, list(arguments)), 0
    while True:  # The commonest instructions come first.
        op, results, operands, value, label = code[position]
        position += 1
        if op == "region":
            for register, array in zip(results, value([registers[r] for r in operands]), strict=False):
                registers[register] = array
        elif op == "test":
            if not _tensor(registers[operands[0]], 0):
                position = label
        elif op == "test_tag":
            if _expect(registers[operands[0]], Constructed).tag != value:
                position = label
        elif op == "member":
            registers[results[0]] = _field(registers[operands[0]].fields, value)
        elif op == "return":
            result = registers[operands[0]]
            if not stack:
                return result
            code, registers, position, register = stack.pop()
            registers[register] = result
        elif op in ("call", "tail_call", "apply", "tail_apply"):
            if results:
                if len(stack) >= _DEEPEST:
                    raise BatonError(f"the program's recursion is {_DEEPEST:,} calls deep, and seems to have no end")
                stack.append((code, registers, position, results[0]))
            registers, position = [registers[r] for r in operands], 0
            if value:
                code = value.code
                registers += value.blank
            else:
                callee = _expect(registers.pop(0), Closure)
                code, registers = callee.linked.code, _frame(callee, registers)
        elif op == "jump":
            position = label
        else:
            registers[results[0]] = _SIMPLE[op](value, *[registers[r] for r in operands])


def _frame(closure: Closure, arguments: list[Any]) -> list[Any]:
    linked, count = closure.linked, len(arguments)
    if count != len(linked.routine.params):
        raise InputError(f"{linked.routine.name} takes {len(linked.routine.params)} arguments, and is given {count}")
    arguments += linked.blank
    arguments[count : count + 1 + len(closure.captured)] = closure, *closure.captured
    return arguments


# Types hold inside a program, so these checks fail only on a caller's malformed data types and closures.
def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise InputError(f"the program needs a {kind.__name__} value where it is given a {type(value).__name__}")
    return value


def _tensor(value: Any, rank: int) -> Any:
    if _expect(value, np.ndarray).ndim != rank:
        raise InputError(f"the program needs a tensor of rank {rank} where it is given shape {list(value.shape)}")
    return value


def _field(fields: tuple[Any, ...], index: int) -> Any:
    if index >= len(_expect(fields, tuple)):
        raise InputError(f"the program needs field {index} of a value that has {len(fields)} fields")
    return fields[index]


def _measure(_: None, sizes: Array) -> Array:
    shape = _tensor(sizes, 1).tolist()
    try:
        return np.empty((0, *shape), bool)
    except ValueError:
        problem = "sizes cannot be negative" if min(shape) < 0 else "that is too large for memory"
        raise InputError(f"a shape is computed as {shape}, and {problem}") from None


def _write(_: None, cell: Cell, value: Any) -> tuple[()]:
    _expect(cell, Cell).value = value
    return ()


def _fail(message: str) -> None:
    raise InputError(message)


_SIMPLE: dict[str, Callable[..., Any]] = {
    "move": lambda _, value: value,
    "constant": lambda array: array,
    "measure": _measure,
    "tuple": lambda _, *fields: fields,
    "construct": lambda tag, *fields: Constructed(tag, fields),
    "field": lambda index, fields: _field(fields, index),
    "closure": lambda linked, *captured: Closure(linked, captured),
    "ref": lambda _, value: Cell(value),
    "read": lambda _, cell: _expect(cell, Cell).value,
    "write": _write,
    "fail": _fail,
}
