"""A compiled subgraph: its stored form, and running it. The host packs each layer's data, and unpacks its result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baton.vta.instructions import Array
from baton.vta.offload.layouts import laid_out, plain
from baton.vta.program import Program, pack, unpack

_FORMAT = "baton.vta.subgraph"


class Wiring(NamedTuple):
    source: int  # Among the inputs, and then the results of the layers.
    order: str
    data_layout: str
    packed_layout: str
    result_layout: str
    channels: int
    dtype: str


class CompiledLayer(NamedTuple):
    """A store moves only the low bits of a sum, so a wider result takes a program for each part, the lowest first."""

    wiring: Wiring
    programs: Sequence[Program]
    constants: Sequence[Array]

    def run(self, data: Array) -> Array:
        wiring, is_dense = self.wiring, self.wiring.order == "NC"
        rows = data.reshape(-1, data.shape[-1]) if is_dense else plain(data, wiring.data_layout, wiring.order)
        packed, total = laid_out(rows, wiring.order, wiring.packed_layout), np.zeros((), np.int64)
        for number, program in enumerate(self.programs):
            bits = program.env.OUT_WIDTH
            total = total + (self._simulated(program, packed).astype(np.int64) % (1 << bits) << number * bits)
        result = plain(total.astype(wiring.dtype), wiring.packed_layout, wiring.order)[: len(rows), : wiring.channels]
        if is_dense:
            return result.reshape(*data.shape[:-1], wiring.channels)
        return laid_out(result, wiring.order, wiring.result_layout)

    def _simulated(self, program: Program, packed: Array) -> Array:
        first, *_, last = program.arguments
        result = np.zeros((len(packed), *last.shape[1:]), last.dtype)
        for start in range(0, len(packed), first.shape[0]):
            part = slice(start, start + first.shape[0])
            program(packed[part].astype(first.dtype), *self.constants, result[part])
        return result


class CompiledSubgraph(NamedTuple):
    layers: Sequence[CompiledLayer]
    outputs: Sequence[int]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = list(inputs)
        for layer in self.layers:
            values.append(layer.run(values[layer.wiring.source]))
        return [values[number].copy() for number in self.outputs]

    def __bytes__(self) -> bytes:
        parts: dict[str, Any] = {}
        for number, (_, programs, constants) in enumerate(self.layers):
            parts |= {f"{number}.program.{place}": bytes(each) for place, each in enumerate(programs)}
            parts |= {f"{number}.constant.{place}": each for place, each in enumerate(constants)}
        return pack(_FORMAT, {"layers": [layer.wiring for layer in self.layers], "outputs": self.outputs}, parts)


def load(content: bytes) -> CompiledSubgraph:
    stored, arrays = unpack(_FORMAT, content)

    def listed(prefix: str) -> list[Array]:
        return [arrays[f"{prefix}{place}"] for place in range(sum(name.startswith(prefix) for name in arrays))]

    layers = []
    for number, wiring in enumerate(stored["layers"]):
        programs = [Program.from_bytes(each.tobytes()) for each in listed(f"{number}.program.")]
        layers.append(CompiledLayer(Wiring(*wiring), programs, listed(f"{number}.constant.")))
    return CompiledSubgraph(layers, stored["outputs"])
