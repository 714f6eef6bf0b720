"""The two ways to compute a quantized layer: simulated in floats, and in integers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from baton.base import dtypes
from baton.ir import Call, Constant, Expr, Tuple, const
from baton.ops.activation import Clip
from baton.ops.annotation import StopFusion
from baton.ops.binary import LeftShift, Multiply, RightShift
from baton.ops.fixed_point import FixedPointMultiply
from baton.ops.qnn.parameters import converted
from baton.ops.qnn.rounding import fixed_point, rescale
from baton.ops.qnn.simulation import SimulatedRounding
from baton.ops.unary import Round
from baton.relay.quantize.symmetric.settings import Kind, Settings

_GUARD_BITS = 8  # Below the step of an input, for what is added to it or averaged from it.


class Value(NamedTuple):
    """`data` counts steps of size `step`, or when simulated, is a multiple of it. A plain float has no step."""

    data: Expr
    step: float = 0.0
    kind: Kind = Kind.IDENTITY


class Simulation:
    """Every tensor stays a float, and is rounded where its integer would be."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def narrowed(self, x: Value, step: float, kind: Kind) -> Value:
        numbers = (const(number, x.data.tensor_type.dtype) for number in (step, *self.settings.levels(kind)))
        return Value(SimulatedRounding(int(kind))(x.data, *numbers), step, kind)

    def real(self, x: Value, dtype: str) -> Expr:
        return x.data

    def product(self, call: Call, a: Value, b: Value) -> Value:
        return Value(call.with_children([a.data, b.data]), a.step * b.step, Kind.ACTIVATION)

    def sum(self, call: Call, a: Value, b: Value) -> Value:
        """One operand may be a float constant."""
        return Value(call.with_children([a.data, b.data]), a.step or b.step, Kind.ACTIVATION)

    def mean(self, call: Call, x: Value) -> Value:
        return Value(call.with_children([x.data]), x.step, Kind.ACTIVATION)

    def selection(self, call: Call, x: Value) -> Value:
        return x._replace(data=call.with_children([x.data]))

    def joined(self, call: Call, parts: Sequence[Value]) -> Value:
        return parts[0]._replace(data=call.with_children([Tuple(part.data for part in parts)]))


class Integers(Simulation):
    def narrowed(self, x: Value, step: float, kind: Kind) -> Value:
        clip, dtype = Clip(*map(float, self.settings.levels(kind))), self.settings.get_dtype_by_kind(kind)
        if not x.step:
            floats = dtypes.accumulator(x.data.tensor_type.dtype)
            return Value(clip(Round()(converted(x.data, floats) * (1 / step))).astype(dtype), step, kind)
        if x.step == step and x.kind is kind:
            return x
        if x.step > step:  # What will saturate must not overflow first.
            x = x._replace(data=clip(self._wide(x)))
        data = converted(clip(self._rescaled(x, step)), dtype)
        return Value(StopFusion()(data) if self.settings.store_lowbit_output else data, step, kind)

    def real(self, x: Value, dtype: str) -> Expr:
        return converted(x.data.astype(dtypes.accumulator(dtype)) * x.step, dtype)

    def product(self, call: Call, a: Value, b: Value) -> Value:
        if isinstance(call.attrs, Multiply):
            data: Expr = self._wide(a) * self._wide(b)
        else:
            data = call.attrs.replace(out_dtype=self.settings.dtype_activation)(a.data, b.data)
        return Value(data, a.step * b.step, Kind.ACTIVATION)

    def sum(self, call: Call, a: Value, b: Value) -> Value:
        """In the finest step that leaves room for both."""
        wanted = min(x.step for x in (a, b) if x.step)
        is_exact = a.step and b.step and math.log2(a.step / b.step).is_integer()
        if not is_exact and Kind.ACTIVATION not in (a.kind, b.kind):
            wanted /= 2**_GUARD_BITS
        step = self._roomy(wanted, max(map(self._largest, (a, b))))
        data = [self._rescaled(x, step) if x.step else self._counted(x.data, step) for x in (a, b)]
        return Value(call.with_children(data), step, Kind.ACTIVATION)

    def mean(self, call: Call, x: Value) -> Value:
        """An integer mean is cut towards zero, which matters less in finer steps."""
        step = x.step if x.kind is Kind.ACTIVATION else self._roomy(x.step / 2**_GUARD_BITS, self._largest(x))
        return Value(call.with_children([self._rescaled(x, step)]), step, Kind.ACTIVATION)

    def selection(self, call: Call, x: Value) -> Value:
        if not isinstance(call.attrs, Clip):
            return super().selection(call, x)
        bounds = (float(np.round(bound / x.step)) for bound in (call.attrs.a_min, call.attrs.a_max))
        return x._replace(data=Clip(*bounds)(x.data))

    def _wide(self, x: Value) -> Expr:
        return converted(x.data, self.settings.dtype_activation)

    def _largest(self, x: Value) -> float:
        """The magnitude that needs room. An activation has its room already."""
        if not x.step:
            assert isinstance(x.data, Constant)
            return float(np.abs(dtypes.widen(x.data.value)).max(initial=0))
        return 0.0 if x.kind is Kind.ACTIVATION else x.step * self.settings.levels(x.kind)[1]

    def _roomy(self, step: float, magnitude: float) -> float:
        """`step`, doubled until `magnitude` takes at most half of an activation's range."""
        most = step * 2.0 ** (self.settings.nbit_activation - 2)
        return step if magnitude <= most else step * 2.0 ** math.ceil(math.log2(magnitude / most))

    def _counted(self, constant: Expr, step: float) -> Expr:
        assert isinstance(constant, Constant)
        return const(np.round(dtypes.widen(constant.value) / step), self.settings.dtype_activation)

    def _rescaled(self, x: Value, step: float) -> Expr:
        """`x` as an activation that counts in `step`."""
        data, dtype, shift = self._wide(x), self.settings.dtype_activation, math.log2(step / x.step)
        if shift.is_integer():
            count = min(abs(int(shift)), 8 * dtypes.itemsize(dtype) - 1)
            if shift > 0 and self.settings.round_for_shift:
                data += 2 ** (count - 1)
            return (RightShift() if shift > 0 else LeftShift())(data, const(count, dtype)) if count else data
        if self.settings.rounding == "UPWARD" or dtype == "int64":
            return FixedPointMultiply(*map(int, fixed_point(x.step / step)))(data)
        ratio = const(x.step / step, "float64")
        return rescale(converted(data, "int32"), ratio, const(0, "int32"), self.settings.rounding, dtype)
