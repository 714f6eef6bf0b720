"""`tvm.tir.data_layout`."""

from collections.abc import Sequence

from baton.dims import Size
from baton.errors import OpError
from baton.ops import layouts


class Layout(layouts.Layout):
    """As a sequence, it holds a letter for each axis: a small one for a block."""

    def __getitem__(self, index: int) -> str:
        return str(self.axes[index])[-1]

    def index_of(self, axis: str) -> int:
        letters = [self[index] for index in range(len(self))]
        return letters.index(axis) if axis in letters else -1

    def factor_of(self, axis: str) -> int:
        """The size of the blocks of an axis, or -1 if it has none."""
        return self.factor(axis.upper()) if self.index_of(axis.lower()) >= 0 else -1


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
