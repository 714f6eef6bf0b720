"""`tvm.tir.data_layout`."""

from collections.abc import Sequence

from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ops import layouts
from baton.ops.layouts import Layout


class BijectiveLayout:
    def __init__(self, src_layout: Layout, dst_layout: Layout) -> None:
        layouts.convertible(src_layout, dst_layout)
        self.src_layout, self.dst_layout = src_layout, dst_layout

    def forward_index(self, index: Sequence[Size]) -> list[Size]:
        return list(layouts.convert_index(index, self.src_layout, self.dst_layout))

    def backward_index(self, index: Sequence[Size]) -> list[Size]:
        return list(layouts.convert_index(index, self.dst_layout, self.src_layout))

    def forward_shape(self, shape: Sequence[Size]) -> list[Size]:
        return list(layouts.convert_shape(shape, self.src_layout, self.dst_layout))

    def backward_shape(self, shape: Sequence[Size]) -> list[Size]:
        return list(layouts.convert_shape(shape, self.dst_layout, self.src_layout))


def layout(layout_str: str, dtype: str = "int32") -> Layout:
    return Layout(layout_str)


def bijective_layout(src_layout: str | Layout, dst_layout: str | Layout) -> BijectiveLayout | None:
    """None if the two do not have the same axes."""
    source, target = Layout(str(src_layout)), Layout(str(dst_layout))
    try:
        return BijectiveLayout(source, target) if len(source) else None
    except OpError:
        return None
