"""Identities that stay in the graph, for passes to find."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from baton.base.dims import broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, Type, const, loops, operator
from baton.ops.base import Gradients, Operator, fields_of, require_shape
from baton.ops.binary import NotEqual, masked
from baton.ops.elementwise import Elementwise
from baton.ops.like import positions
from baton.ops.relayout import Relayout


class Annotation(Operator):
    fusion = Fusion.OPAQUE

    def infer(self, data: Type) -> Type:
        return data

    def expand(self, data: Expr) -> Expr | None:
        return data

    def observe(self, value: Any) -> None:
        """The interpreter passes each value through here."""

    def with_layout(self, move: Relayout) -> Self | None:
        return self

    def decompose(self, data: Expr) -> None:
        """It stays."""

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]


@operator("annotation.stop_fusion")
class StopFusion(Annotation):
    """What computes `data` and what uses it never share a kernel. The fuser itself removes it."""

    def expand(self, data: Expr) -> Expr | None:
        if isinstance(data.checked_type, TupleType):
            return Tuple(map(self, fields_of(data)))
        return None if isinstance(data.checked_type, TensorType) else data

    def reference(self, x: Array) -> Array:
        return x


@operator("annotation.checkpoint")
class Checkpoint(Annotation):
    """Asks a gradient to compute `data` again instead of keeping the values that lead to it."""


@operator("baton.after", Fusion.BROADCAST)
class After(Elementwise):
    """`data`, once the number `signal` is there. What is computed from it is no repeat of what `data` gave before."""

    def infer(self, data: TensorType, signal: TensorType) -> TensorType:
        require_shape("signal", signal, (1,) * signal.rank)
        return TensorType(broadcast_shapes(data.shape, signal.shape), data.dtype)

    def scalar(self, data: loops.Expr, signal: loops.Expr) -> loops.Expr:
        return data

    def array(self, data: Array, signal: Array) -> Array:
        return np.broadcast_arrays(data, signal)[0]

    def gradient(self, data: Expr, signal: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad, None


@operator("baton.detach")
class Detach(Annotation):
    """No gradient reaches `data`, or with `row`, that one of its rows. With an `obstacle`, to need one is an error."""

    row: int | None = None
    obstacle: str | None = None

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        if self.obstacle:
            raise UnsupportedError(f"no gradient can pass here, since {self.obstacle}")
        return [None if self.row is None else masked(NotEqual()(positions(data, 0), const(self.row, "int64")), grad)]


@operator("annotation.compiler_begin")
class CompilerBegin(Annotation):
    """Marks an input of a region that `compiler` is to compile."""

    compiler: str


@operator("annotation.compiler_end")
class CompilerEnd(Annotation):
    """Marks a result of a region that `compiler` is to compile."""

    compiler: str


@operator("annotation.cast_hint")
class CastHint(Annotation):
    """Says that `data` may be stored as `dtype` once it is quantized."""

    dtype: str


@operator("annotation.bitpack_start")
class BitpackStart(Annotation):
    """Marks where an accelerator's packed layout begins."""


@operator("annotation.bitpack_end")
class BitpackEnd(Annotation):
    """Marks where an accelerator's packed layout ends."""


@operator("on_device")
class OnDevice(Annotation):
    """Says where `data` is to be computed. Baton computes everything on the CPU."""

    virtual_device: str = ""
    constrain_result: bool = False
    constrain_body: bool = True

    def normalize(self) -> dict[str, Any]:
        return {"virtual_device": str(self.virtual_device)}


@operator("device_copy")
class DeviceCopy(Annotation):
    """Moves `data` between devices, which all share the CPU's memory."""

    src_virtual_device: str = ""
    dst_virtual_device: str = ""

    def normalize(self) -> dict[str, Any]:
        return {name: str(self[name]) for name in ("src_virtual_device", "dst_virtual_device")}


@operator("debug")
class Debug(Annotation):
    """The interpreter hands the value to the callback named `debug_func`, if this process has it."""

    callbacks: ClassVar[dict[str, Callable[[Any], object]]] = {}  # By name, so that a program stays plain data.
    debug_func: str | None = None

    def observe(self, value: Any) -> None:
        if self.debug_func in self.callbacks:
            self.callbacks[self.debug_func](value)

    def with_layout(self, move: Relayout) -> None:
        """The callback expects the layout that the program has."""
