"""Pooling. `pool_type` is "max" or "avg", and `padding` lists the sides before, then those after."""

from collections.abc import Callable, Sequence
from typing import Any

from baton.ir.te.tensor import Tensor
from baton.ops.base import require_choice
from baton.topi.derive import derive


def _kind(pool_type: str) -> str:
    require_choice("pool_type", pool_type, ["max", "avg"])
    return pool_type


def _pool(rank: int, usual_layout: str) -> Callable[..., Any]:
    def function(
        data: Tensor,
        kernel: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> Any:
        attrs: dict[str, Any] = {"pool_size": kernel, "strides": stride, "dilation": dilation, "padding": padding}
        attrs |= {"count_include_pad": count_include_pad} if _kind(pool_type) == "avg" else {}
        operator = f"nn.{pool_type}_pool{rank}d"
        return derive(operator, data, layout=layout, ceil_mode=ceil_mode, kind=f"pool_{pool_type}", **attrs)

    function.__name__ = function.__qualname__ = f"pool{rank}d"
    return function


pool1d, pool2d, pool3d = _pool(1, "NCW"), _pool(2, "NCHW"), _pool(3, "NCDHW")


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    return derive(f"nn.global_{_kind(pool_type)}_pool2d", data, layout=layout, kind=f"pool_{pool_type}")


def adaptive_pool(data: Tensor, output_size: Sequence[int], pool_type: str, layout: str = "NCHW") -> Any:
    operator = f"nn.adaptive_{_kind(pool_type)}_pool2d"
    return derive(operator, data, output_size=output_size, layout=layout, kind=f"adaptive_pool_{pool_type}")
