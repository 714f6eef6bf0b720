"""Running passes on bare expressions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import ir
from baton.ir import Expr, IRModule
from baton.relay import transform
from baton.relay.prelude import Prelude
from baton.runtime import ndarray

__all__ = ["count_ops", "enabled_targets", "rand", "run_infer_type", "run_opt_pass"]


def run_opt_pass(expr: Expr, opt_pass: transform.Pass | Sequence[transform.Pass], import_prelude: bool = False) -> Any:
    mod = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(mod)
    mod = transform.InferType()(mod)
    for step in [opt_pass] if isinstance(opt_pass, transform.Pass) else opt_pass:
        mod = step(mod)
    return mod["main"] if isinstance(expr, ir.Function) else mod["main"].body


def run_infer_type(expr: Expr) -> Any:
    return run_opt_pass(expr, [])


def count_ops(expr: Expr) -> Counter[str]:
    calls = (node for node in ir.post_order(expr) if isinstance(node, ir.Call))
    return Counter(call.op.name for call in calls if isinstance(call.op, ir.Op))


def rand(dtype: str, *shape: int) -> ndarray.NDArray:
    """Uniform in [0, 1), from NumPy's global generator."""
    return ndarray.array(np.asarray(np.random.rand(*shape)).astype(dtype))


def enabled_targets() -> list[tuple[str, ndarray.Device]]:
    return [("llvm", ndarray.cpu())]
