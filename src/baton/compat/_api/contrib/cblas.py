"""`tvm.contrib.cblas`. The products are Baton's own, so no BLAS is needed."""

from functools import lru_cache
from typing import Any

from baton import ir, te
from baton.export.entry import compile
from baton.ir.te.tensor import Tensor
from baton.ops.matmul import BatchMatmul
from baton.runtime import CompiledModel
from baton.runtime.ndarray import NDArray
from baton.te.tir import call_packed


def matmul(lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, **kwargs: Any) -> Tensor:
    return _product("matmul", lhs, rhs, transa, transb, kwargs)


def batch_matmul(
    lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, iterative: bool = False, **kwargs: Any
) -> Tensor:
    return _product("batch_matmul", lhs, rhs, transa, transb, kwargs)


def _product(name: str, lhs: Tensor, rhs: Tensor, transa: bool, transb: bool, options: dict[str, Any]) -> Tensor:
    operands = (ir.var(each.name, shape=each.shape, dtype=each.dtype) for each in (lhs, rhs))
    return te.extern(
        BatchMatmul("", transa, transb)(*operands).tensor_type.shape,
        [lhs, rhs],
        lambda ins, outs: call_packed(f"tvm.contrib.cblas.{name}", *ins, *outs, transa, transb),
        **{"name": "C", **options},
    )


def multiply(
    lhs: NDArray, rhs: NDArray, out: NDArray, transa: bool, transb: bool, alpha: float = 1, beta: float = 0
) -> None:
    """What a kernel calls: `out = alpha * lhs @ rhs + beta * out`."""
    model = _compiled(lhs.shape, rhs.shape, lhs.dtype, bool(transa), bool(transb))
    [product] = model.run({"lhs": lhs, "rhs": rhs}).values()
    product = product if alpha == 1 else alpha * product
    out.copyfrom(product + beta * out.numpy() if beta else product)


@lru_cache(64)
def _compiled(lhs: tuple[int, ...], rhs: tuple[int, ...], dtype: str, transa: bool, transb: bool) -> CompiledModel:
    operands = [ir.var("lhs", shape=lhs, dtype=dtype), ir.var("rhs", shape=rhs, dtype=dtype)]
    return compile(ir.IRModule.from_expr(ir.Function(operands, BatchMatmul("", transa, transb)(*operands))))
