"""Marking a tensor for quantization by hand."""

from baton.ir import Expr, var
from baton.ops.qnn.simulation import SimulatedRounding
from baton.relay.quantize.symmetric import Kind as QAnnotateKind

__all__ = ["QAnnotateKind", "attach_simulated_quantize"]


def attach_simulated_quantize(data: Expr, kind: int, sign: bool = True, rounding: str = "round") -> Expr:
    """`data`, rounded as the new free variables dom_scale, clip_min and clip_max will say."""
    parameters = (var(name, shape=()) for name in ("dom_scale", "clip_min", "clip_max"))
    return SimulatedRounding(int(kind), sign, rounding)(data, *parameters)
