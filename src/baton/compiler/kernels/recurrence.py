"""The loop of a recurrent layer. A piece of work takes one panel's units through all their gates, for one step.

for each step, in order:
    parallel for each direction, block of the batch, and panel of units:
        sums[gate] = state[block] @ W[gate, panel]      # for each gate
        state'[block, panel] = cell(inputs[step], sums, state)
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.precision import Precision
from baton.base.target import Target
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.parts import Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Pieces, Range
from baton.ir import Call, Constant, Expr, loops, te
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.packed import PackPanels
from baton.ops.recurrence import BAD_LENGTH, IN_KERNELS, Recurrence

_TYPICAL_BATCH = 2  # Recurrent models mostly serve one request at a time.
_BLOCK_ROWS = 32
_LEAST_HALF = 2.0**-10  # Beside a weight this large, float16's subnormal ones are fine enough.
_TASK_PRODUCTS = 1 << 17  # Multiplications that are worth waking a thread for in every step.
_RESET_GATE, _NEW_GATE = 1, 2  # Of a GRU.

Phase = Callable[[Size, Size, Size, Size], None]  # Takes the step, the direction, a block of the batch, and a panel.


def _typical(batch: Size) -> int:
    return max(batch, 1) if isinstance(batch, int) else _TYPICAL_BATCH


def _halved(weights: Expr, target: Target) -> Expr:
    """As float16, if that keeps their digits. A step of a small batch does little but wait for its weights."""
    if not isinstance(weights, Constant) or weights.value.dtype != "float32" or not target.converts_float16:
        return weights
    largest = np.abs(weights.value).max(-2, initial=0)
    is_in_range = ((largest == 0) | (largest > _LEAST_HALF) & (largest < np.finfo("float16").max)).all()
    return Constant(weights.value.astype("float16")) if is_in_range else weights


def pack_weights(call: Call, target: Target, precision: Precision) -> Expr | None:
    attrs: Recurrence = call.attrs
    if attrs.packed:
        return None
    gates, weights, *rest = call.args
    _, _, batch, hidden = call.tensor_type.shape
    tile = Tile.choose(target, FMA, call.tensor_type.dtype, _typical(batch), hidden)
    if precision == "fast" and _typical(batch) <= _TYPICAL_BATCH:
        weights = _halved(weights, target)
    return attrs.replace(packed=True)(gates, PackPanels(tile.nr)(weights), *rest)


class _Loop:
    def __init__(self, k: KernelBuilder, attrs: Recurrence, sink: Sink, *inputs: te.Tensor) -> None:
        self.k, self.attrs, self.sink = k, attrs, sink
        self.gates, panels, self.initial, self.vectors, self.lengths = inputs
        self.steps, self.batch, _, _, self.hidden = self.gates.shape
        self.panels = in_memory(k, panels)
        self.tile = Tile.of_width(k.target, FMA, self.gates.dtype, panels.shape[-1])
        weight_bytes = dtypes.itemsize(panels.dtype) * estimate(dims.product(panels.shape[1:]))
        self.resident = weight_bytes <= 2 * k.target.l2_bytes  # Shared by two threads.
        self.blocks = Pieces(Range.upto(self.batch), _BLOCK_ROWS // self.tile.mr * self.tile.mr, halves=True)
        self.states = k.scratch([2, *self.initial.shape], self.tile.dtype)  # A step reads one, and writes the other.
        self.was_reset = k.scratch(self.initial.shape[1:] if attrs.resets_first else [1], self.tile.dtype)

    def run(self) -> None:
        k, attrs = self.k, self.attrs
        for row in k.loop(self.batch):
            length = self.lengths[row].astype("int64")
            k.check(length, (length >= 0) & (length <= loops.index(self.steps)), BAD_LENGTH)
        for index in self._state_elements():
            k.write(self.states, (0, *index), self.initial[index])
        phases: list[Phase] = [self._reset, self._advance] if attrs.resets_first else [self._advance]
        count, sequences = self.panels.shape[2], [attrs.directions, self.blocks.count]
        per_panel = min(_typical(self.batch), _BLOCK_ROWS) * attrs.kind.gates * estimate(self.hidden) * self.tile.nr
        group = -(-_TASK_PRODUCTS // per_panel)
        if estimate(count) < 2 * group:  # Only whole sequences are worth sharing among the threads.
            for direction, block in k.tasks(sequences):
                for step in k.loop(self.steps):
                    for phase in phases:
                        for panel in k.loop(count):
                            phase(step, direction, block, panel)
        else:
            for step in k.loop(self.steps):
                for phase in phases:
                    for direction, block, part in k.tasks([*sequences, dims.ceildiv(count, group)]):
                        for panel in k.loop(k.piece(count, group, part)):
                            phase(step, direction, block, part * group + panel)
        for state, *rest in self._state_elements():
            self.sink((self.steps + state, *rest), self.states[(self.steps % 2, state, *rest)])

    def _state_elements(self) -> Iterator[dims.Shape]:
        for outer in self.k.grid(self.initial.shape[:-1]):
            for unit in self.k.vectors(self.hidden, self.tile.lanes):
                yield (*outer, unit)

    def _products(
        self, step: Size, direction: Size, block: Size, panel: Size, gates: Sequence[int]
    ) -> Iterator[tuple[int, Size, Size, list[loops.Expr]]]:
        """Multiply for `gates`, and yield for each vector: whose activations apply, its row, its unit and sums."""
        k, attrs, tile, rows = self.k, self.attrs, self.tile, self.blocks.at(self.k, block)
        sums = k.scratch([attrs.kind.gates, dims.ceildiv(rows.most, tile.mr) * tile.mr, tile.nr], tile.dtype)

        def multiply(gate: Size) -> None:
            from_reset = attrs.resets_first and gate == _NEW_GATE
            left, prefix = (self.was_reset, ()) if from_reset else (self.states, (step % 2, 0))
            TileLoop(k, tile, (self.hidden,), resident=self.resident).multiply(
                rows,
                lambda row, depth: left[(*prefix, direction, row, *depth)],
                Panel(PANELS, [self.panels], (direction, gate, panel)),
                lambda row, column: sums[gate, row, column],
            )

        for gate in k.loop(len(gates)) if len(gates) == attrs.kind.gates else gates:
            multiply(gate)
        alike = attrs.functions(0) == attrs.functions(attrs.directions - 1)
        for first in [True] if alike else k.either(loops.less(direction, 1)):
            for row in k.loop(rows.count):
                for column in k.vectors(k.piece(self.hidden, tile.nr, panel, tile.lanes), tile.lanes):
                    found = [sums[gate, row, column] for gate in range(attrs.kind.gates)]
                    yield int(not first), rows.first + row, panel * tile.nr + column, found

    def _reset(self, step: Size, direction: Size, block: Size, panel: Size) -> None:
        time = self.attrs.time(step, direction, self.steps)
        for variant, row, unit, sums in self._products(step, direction, block, panel, [_RESET_GATE]):
            gate = self.gates[time, row, direction, _RESET_GATE, unit] + sums[_RESET_GATE]
            value = self.attrs.reset(IN_KERNELS, variant, gate, self.states[step % 2, 0, direction, row, unit])
            self.k.write(self.was_reset, (direction, row, unit), value)

    def _advance(self, step: Size, direction: Size, block: Size, panel: Size) -> None:
        k, attrs, kind = self.k, self.attrs, self.attrs.kind
        time = attrs.time(step, direction, self.steps)
        gates = [gate for gate in range(kind.gates) if not (attrs.resets_first and gate == _RESET_GATE)]
        for variant, row, unit, sums in self._products(step, direction, block, panel, gates):
            inputs = [self.gates[time, row, direction, gate, unit] for gate in range(kind.gates)]
            old = [self.states[step % 2, state, direction, row, unit] for state in range(kind.states)]
            vectors = [self.vectors[direction, number, unit] for number in range(kind.vectors)]
            new = [k.variable(value) for value in attrs.advance(IN_KERNELS, variant, inputs, sums, old, vectors)]
            running = loops.index(time) < self.lengths[row].astype("int64")
            for state, values in enumerate(zip(new, old, strict=True)):
                k.write(self.states, (1 - step % 2, state, direction, row, unit), loops.select(running, *values))
            self.sink((time, direction, row, unit), loops.select(running, new[attrs.shown], 0))


@template(Recurrence, when=lambda call: call.attrs.packed)
def recurrence(k: KernelBuilder, attrs: Recurrence, sink: Sink, *inputs: te.Tensor) -> None:
    _Loop(k, attrs, sink, *inputs).run()
