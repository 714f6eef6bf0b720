"""Writing LLVM IR as text: types, literals, instructions and basic blocks."""

import copy
import itertools
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from baton.base import dtypes


class Operand(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_vector(self) -> bool:
        return self.type.startswith("<")


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def register_type(dtype: str, lanes: int = 1) -> str:
    """Half-precision values are float32 in registers, since few CPUs compute on them."""
    if dtype in dtypes.FLOATS:
        return vector_of("double" if dtype == "float64" else "float", lanes)
    return vector_of("i1" if dtype == "bool" else f"i{8 * dtypes.itemsize(dtype)}", lanes)


@cache
def suffix(type_: str) -> str:
    """How a type is spelled in an intrinsic's name."""
    lanes, _, element = type_.strip("<>").rpartition(" x ")
    return f"v{lanes}" * bool(lanes) + {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)


def literal(value: int | float, dtype: str, lanes: int = 1) -> Operand:
    if dtype in dtypes.FLOATS:
        with np.errstate(over="ignore"):
            rounded = float(np.asarray(value, np.float64).astype(dtypes.to_numpy(dtype)))
        name = "0x" + struct.pack(">d", rounded).hex()
    elif dtype == "bool":
        name = "true" if value else "false"
    else:
        half = 1 << (8 * dtypes.itemsize(dtype) - 1)
        name = str((int(value) + half) % (2 * half) - half)
    return Operand(register_type(dtype, lanes), name if lanes == 1 else f"splat ({register_type(dtype)} {name})")


@lru_cache(maxsize=4096)
def i64(value: int) -> Operand:
    return literal(value, "int64")


class Module:
    def __init__(self, features: tuple[str, ...] = ()) -> None:
        self.features, self.has_dots = features, False
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.faults: list[str] = []  # A function that returns the status `n` means `faults[n - 1]`.

    def status(self, fault: str) -> int:
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1


class Writer:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.label = "start"
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def finish(self, header: str) -> None:
        self.module.definitions.append("\n".join([f"define {header} #0 {{", "start:", *self._slots, *self._lines, "}"]))

    def fresh(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def interleave(self, parts: Iterable[None]) -> None:
        """Each item of `parts` comes once a part is written. Unless one of them branches, they take turns."""
        label, ends = self.label, [len(self._lines), *(len(self._lines) for _ in parts)]
        if self.label == label:
            turns = itertools.zip_longest(*(self._lines[start:stop] for start, stop in itertools.pairwise(ends)))
            self._lines[ends[0] :] = filter(None, itertools.chain(*turns))

    @contextmanager
    def bookmark(self) -> Iterator["Writer"]:
        """A writer that adds instructions at this place, while this one goes on."""
        place, other = len(self._lines), copy.copy(self)
        other._lines = []
        yield other
        self._lines[place:place] = other._lines

    def get(self, type_: str, instruction: str) -> Operand:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return Operand(type_, name)

    def binary(self, opcode: str, a: Operand, b: Operand) -> Operand:
        return self.get(a.type, f"{opcode} {a}, {b.name}")

    def convert(self, opcode: str, value: Operand, type_: str) -> Operand:
        return value if value.type == type_ else self.get(type_, f"{opcode} {value} to {type_}")

    def call(self, type_: str, function: str, *args: Operand, flags: str = "") -> Operand:
        self.module.declarations[function] = f"declare {type_} @{function}({', '.join(arg.type for arg in args)})"
        instruction = f"call {flags}{type_} @{function}({', '.join(map(str, args))})"
        if type_ != "void":
            return self.get(type_, instruction)
        self.do(instruction)
        return Operand("void", "")

    def slot(self, type_: str, alignment: int = 0) -> Operand:
        """Stack memory. It is reserved on entry, where LLVM looks for what it can keep in registers."""
        name = f"%{self.fresh('slot')}"
        self._slots.append(f"  {name} = alloca {type_}" + f", align {alignment}" * bool(alignment))
        return Operand("ptr", name)

    def offset(self, pointer: Operand, element: str, by: Operand) -> Operand:
        return pointer if by.name == "0" else self.get("ptr", f"getelementptr {element}, {pointer}, {by}")

    def word(self, pointer: Operand, index: int, type_: str) -> Operand:
        return self.get(type_, f"load {type_}, {self.offset(pointer, 'i64', i64(index))}")

    def set_word(self, pointer: Operand, index: int, value: Operand) -> None:
        self.do(f"store {value}, {self.offset(pointer, 'i64', i64(index))}")

    def shuffle(self, a: Operand, b: str, element: str, picks: list[int]) -> Operand:
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.get(f"<{len(picks)} x {element}>", f"shufflevector {a}, {a.type} {b}, {order}")

    def splat(self, value: Operand, lanes: int) -> Operand:
        if lanes == 1 or value.is_vector:
            return value
        type_ = vector_of(value.type, lanes)
        first = self.get(type_, f"insertelement {type_} poison, {value}, i32 0")
        return self.get(type_, f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer")

    def begin(self, label: str) -> None:
        self.label = label
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def fork(self, condition: Operand, yes: str, no: str) -> None:
        self.do(f"br {condition}, label %{yes}, label %{no}")

    @contextmanager
    def leaving_unless(self, ok: Operand) -> Iterator[None]:
        """The block that runs when `ok` is false. It must end by returning."""
        fine, failed = self.fresh("fine"), self.fresh("failed")
        self.fork(ok, fine, failed)
        self.begin(failed)
        yield
        self.begin(fine)
