"""ResNet for video clips."""

from collections.abc import Sequence
from typing import Any

from baton import ir
from baton.relay.testing import resnet
from baton.relay.testing.init import Workload, create_workload

_CLIP = (3, 16, 112, 112)


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = _CLIP,
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> ir.Function:
    return resnet.get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = _CLIP,
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
