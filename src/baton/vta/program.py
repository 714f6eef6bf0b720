"""A kernel as the accelerator gets it: instructions, micro-ops, and the place of each argument in DRAM."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from baton import BatonError
from baton.vta import simulator
from baton.vta.environment import Environment
from baton.vta.instructions import Array, Encoding, Instruction


class Argument(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    is_output: bool
    address: int  # In bytes.

    def within(self, dram: Array) -> Array:
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        return dram[self.address : self.address + size].view(self.dtype).reshape(self.shape)


@dataclass(frozen=True, repr=False)
class Program:
    """Calling it with an array for each argument runs it on the simulator. It prints as its instructions."""

    env: Environment
    arguments: tuple[Argument, ...]
    stream: bytes
    uops: bytes
    uop_address: int  # They lie last in DRAM.

    @property
    def instructions(self) -> list[Instruction]:
        return Encoding(self.env).decode(self.stream)

    @property
    def cycles(self) -> int:
        """As the simulator's model estimates them."""
        return simulator.estimate(self.stream, self.env)

    def __call__(self, *args: Any) -> None:
        if len(args) != len(self.arguments):
            names = ", ".join(argument.name for argument in self.arguments)
            raise BatonError(f"the kernel takes {len(self.arguments)} arguments ({names}), not {len(args)}")
        pairs = [(argument, _array(argument, arg)) for argument, arg in zip(self.arguments, args, strict=True)]
        dram = np.concatenate([np.zeros(self.uop_address, np.uint8), np.frombuffer(self.uops, np.uint8)])
        for argument, array in pairs:
            argument.within(dram)[...] = array
        simulator.run(self.stream, dram, self.env)
        for argument, array in pairs:
            if argument.is_output:
                array[...] = argument.within(dram)

    def __bytes__(self) -> bytes:
        description = {"hardware": self.env.cfg_dict, "arguments": self.arguments, "uop_address": self.uop_address}
        return pack("baton.vta.program", description, {"stream": self.stream, "uops": self.uops})

    @staticmethod
    def from_bytes(content: bytes) -> Program:
        """From what `bytes(program)` gave."""
        stored, arrays = unpack("baton.vta.program", content)
        arguments = tuple(Argument(name, tuple(shape), *rest) for name, shape, *rest in stored["arguments"])
        stream, uops = arrays["stream"].tobytes(), arrays["uops"].tobytes()
        return Program(Environment(stored["hardware"]), arguments, stream, uops, stored["uop_address"])

    def __repr__(self) -> str:
        return "\n".join(f"{number:5} {_disassembled(each)}" for number, each in enumerate(self.instructions))


def _disassembled(instruction: Instruction) -> str:
    fields = (f"{name}={value}" for name, value in vars(instruction).items() if value)
    return " ".join([type(instruction).__name__.upper(), *fields])


def _array(argument: Argument, given: Any) -> Array:
    if not hasattr(given, "__array__"):
        raise BatonError(f"the argument {argument.name} must be an array, not {type(given).__name__}")
    array = np.asarray(given)
    if (array.shape, array.dtype.name) != (argument.shape, argument.dtype):
        raise BatonError(
            f"the argument {argument.name} is {array.dtype}{list(array.shape)}, "
            f"and must be {argument.dtype}{list(argument.shape)}"
        )
    if argument.is_output and not array.flags.writeable:
        raise BatonError(f"the argument {argument.name} is an output, so it must be writable")
    return array


_VERSION = 1


def pack(format_: str, description: dict[str, Any], parts: dict[str, Any]) -> bytes:
    """A safetensors file of arrays or bytes, among them a description in JSON."""
    parts = {**parts, "description": json.dumps({"format": format_, "version": _VERSION, **description}).encode()}
    return safetensors.numpy.save(
        {
            name: np.frombuffer(part, np.uint8) if isinstance(part, bytes) else np.ascontiguousarray(part)
            for name, part in parts.items()
        }
    )


def unpack(format_: str, content: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        arrays = safetensors.numpy.load(content)
        description = json.loads(arrays.pop("description").tobytes())
        found = description["format"], description["version"]
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise BatonError(f"these bytes are damaged, or are not a {format_}: {error}") from error
    if found != (format_, _VERSION):
        raise BatonError(f"this is a {found[0]} of version {found[1]}, and this release reads {format_} {_VERSION}")
    return description, arrays
