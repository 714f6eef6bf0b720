"""The knobs of a packed product: which tiles fit on the chip, and which to take when nothing is tuned."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from baton import autotvm
from baton.vta.environment import Environment
from baton.vta.errors import BufferOverflowError
from baton.vta.simulator.cycles import ALU_ITERATION, PIPELINE_DEPTH, transfer_cycles

# A task is tuned without the biases and shifts that its layer will have, so each tile leaves room for so many.
_SPARE_VECTORS = 4
_USUAL_OPERATIONS = 4  # Add, shift, min and max.
_MOST_STEPS = 32  # Times those of the default. Still smaller tiles are never the best, and take long to lower.


class Tile(NamedTuple):
    """In blocks and pixels. Its names are those of the knobs."""

    tile_b: int = 1
    tile_h: int = 1
    tile_w: int = 1
    tile_ci: int = 1
    tile_co: int = 1
    oc_nthread: int = 1
    h_nthread: int = 1


@dataclass(frozen=True)
class Tiling:
    """`whole` is the product as one tile, and `operands` the shapes of what the ALU needs beside its sums."""

    env: Environment
    whole: Tile
    window: tuple[int, int]
    strides: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    operands: tuple[tuple[int, ...], ...]
    knobs: tuple[str, ...]

    def chosen(self, cfg: Any) -> Tile:
        """Define the knobs, and read them."""
        for name in self.knobs:
            if name.startswith("tile"):
                cfg.define_split(name, getattr(self.whole, name), num_outputs=2)
            else:
                cfg.define_knob(name, [1, 2])
        cfg.multi_filter(lambda values: self._is_worth_trying(self._read(values)))
        if isinstance(cfg, autotvm.ConfigEntity):
            return self._read(cfg)
        return self._default  # Nothing is tuned, or the template is run only to learn its knobs.

    def _read(self, values: Any) -> Tile:
        return Tile(
            **{name: values[name].size[-1] if name.startswith("tile") else values[name].val for name in self.knobs}
        )

    def _is_worth_trying(self, tile: Tile) -> bool:
        return self._fits(tile) and self._steps(tile) <= _MOST_STEPS * self._steps(self._default)

    @cached_property
    def _default(self) -> Tile:
        sizes = ([size for size in range(1, whole + 1) if whole % size == 0] for whole in self.whole[:5])
        threads = [(1, 1), (2, 1), (1, 2)]
        tiles = list(filter(self._fits, (Tile._make(each + pair) for each in product(*sizes) for pair in threads)))
        if not tiles:
            raise BufferOverflowError(f"not even one window of {list(self.window)} fits in the buffers of {self.env}")
        return min(tiles, key=self._cycles)

    def _patch(self, tile: Tile) -> tuple[int, int]:
        """The rows and columns of input that it reads."""
        axes = zip((tile.tile_h, tile.tile_w), self.strides, self.window, self.dilation, strict=True)
        rows, columns = ((size - 1) * stride + (taps - 1) * spacing + 1 for size, stride, taps, spacing in axes)
        return rows, columns

    def _fits(self, tile: Tile) -> bool:
        batch, height, width, inputs, outputs, channel_threads, row_threads = tile
        if (self.whole.tile_co // self.groups) % outputs:
            return False
        if outputs * channel_threads > self.whole.tile_co or height * row_threads > self.whole.tile_h:
            return False
        sums, threads = (batch, outputs, height, width), channel_threads * row_threads
        beside: int = sum(math.prod(map(min, sums, shape)) for shape in self.operands)
        return bool(
            threads * batch * inputs * math.prod(self._patch(tile)) <= self.env.INP_BUFF_DEPTH
            and threads * outputs * inputs * math.prod(self.window) <= self.env.WGT_BUFF_DEPTH
            and threads * (math.prod(sums) + max(beside, _SPARE_VECTORS * batch * outputs)) <= self.env.ACC_BUFF_DEPTH
        )

    def _steps(self, tile: Tile) -> int:
        """How often the buffers are filled."""
        return math.prod(self.whole) // math.prod(tile[:5])

    def _cycles(self, tile: Tile) -> float:
        """Roughly what the simulator would estimate, with no need to lower anything."""
        env, (batch, height, width, inputs, outputs, channel_threads, row_threads) = self.env, tile
        (rows, columns), taps, sums = self._patch(tile), math.prod(self.window), batch * outputs * height * width
        steps, tiles = self._steps(tile), self._steps(tile) * inputs // self.whole.tile_ci
        if self.whole.tile_h * self.whole.tile_w == 1 == taps:  # The channels of a row lie side by side.
            load = transfer_cycles(batch, inputs * env.INP_ELEM_BYTES)
            store = transfer_cycles(batch, outputs * env.OUT_ELEM_BYTES)
        else:
            load = batch * inputs * transfer_cycles(rows, columns * env.INP_ELEM_BYTES)
            store = batch * outputs * transfer_cycles(height, width * env.OUT_ELEM_BYTES)
        load += transfer_cycles(outputs, inputs * taps * env.WGT_ELEM_BYTES)
        finish = (
            sums
            + _USUAL_OPERATIONS * (PIPELINE_DEPTH + ALU_ITERATION * sums)
            + transfer_cycles(1, outputs * env.ACC_ELEM_BYTES)
        )
        queues = steps * load, steps * (PIPELINE_DEPTH + sums * inputs * taps) + tiles * finish, tiles * store
        if channel_threads * row_threads == 1:
            return sum(queues)
        shared = self.whole.tile_co // outputs if channel_threads > 1 else self.whole.tile_h // height
        overlapped = max(queues[0] + tiles * finish / 2, queues[1], sum(queues) / 2) + load + store
        return overlapped + shared % 2 / shared * (sum(queues) - overlapped)  # An odd tile has no partner.
