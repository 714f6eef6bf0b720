"""ResNet for images."""

from collections.abc import Sequence
from typing import Any

from baton import ir
from baton.relay.testing import layers
from baton.relay.testing._residual import Residual, of_depth
from baton.relay.testing.init import Workload, create_workload


def residual_unit(
    data: ir.Expr,
    num_filter: int,
    stride: Sequence[int],
    dim_match: bool,
    name: str,
    bottle_neck: bool = True,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
) -> ir.Expr:
    return Residual(data_layout, kernel_layout, bottle_neck).unit(data, name, num_filter, stride, not dim_match)


def resnet(
    units: Sequence[int],
    num_stages: int,
    filter_list: Sequence[int],
    num_classes: int,
    data_shape: Sequence[int],
    bottle_neck: bool = True,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> ir.Function:
    """A network of any proportions. `filter_list` has the channels of the stem, and then those of each stage."""
    if len(units) != num_stages or len(filter_list) <= num_stages:
        raise layers.UnknownVariant(f"{num_stages} stages need as many units, and one more entry in filter_list")
    parts = Residual(layout, layers.conv_kernel_layout(layout), bottle_neck)
    return parts.network(ir.var("data", shape=data_shape, dtype=dtype), units, filter_list, num_classes)


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> ir.Function:
    return of_depth(num_layers, (batch_size, *image_shape), num_classes, layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
