"""Residual networks with pre-activation (He et al., 2016), over two or three spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

from baton import ir
from baton.base import dims
from baton.ir import Expr
from baton.relay.op import nn
from baton.relay.testing import layers

_EPSILON = 2e-5
_UNITS: dict[int, tuple[int, ...]] = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


@dataclass(frozen=True)
class Residual:
    """Builds the parts of a network in one pair of layouts."""

    layout: str
    kernel_layout: str
    bottleneck: bool

    def conv(self, x: Expr, name: str, channels: int, size: int | Sequence[int], strides: int | Sequence[int]) -> Expr:
        window = [size] * (len(self.layout) - 2) if isinstance(size, int) else size
        return (layers.conv2d if len(window) == 2 else layers.conv3d)(
            x,
            name=name,
            channels=channels,
            kernel_size=window,
            strides=strides,
            padding=[n // 2 for n in window],
            data_layout=self.layout,
            kernel_layout=self.kernel_layout,
        )

    def activate(self, x: Expr, name: str) -> Expr:
        return layers.bn_relu(x, name, self.layout, epsilon=_EPSILON)

    def unit(self, x: Expr, name: str, channels: int, strides: int | Sequence[int], project: bool) -> Expr:
        """With `project`, the shortcut is a convolution."""
        steps = [(channels // 4, 1), (channels // 4, 3), (channels, 1)] if self.bottleneck else [(channels, 3)] * 2
        y = self.activate(x, f"{name}_bn1")
        shortcut = self.conv(y, f"{name}_sc", channels, 1, strides) if project else x
        y = self.conv(y, f"{name}_conv1", *steps[0], strides)
        for number, step in enumerate(steps[1:], 2):
            y = self.conv(self.activate(y, f"{name}_bn{number}"), f"{name}_conv{number}", *step, 1)
        return y + shortcut

    def stem(self, data: Expr, channels: int) -> Expr:
        x = layers.batch_norm_infer(data, name="bn_data", axis=self.layout.index("C"), epsilon=_EPSILON, scale=False)
        if dims.nonnegative(32 - data.tensor_type.shape[self.layout.index("H")]):
            return self.conv(x, "conv0", channels, 3, 1)
        if "D" in self.layout:
            return self.activate(self.conv(x, "conv0", channels, (3, 7, 7), (1, 2, 2)), "bn0")
        x = self.activate(self.conv(x, "conv0", channels, 7, 2), "bn0")
        return nn.max_pool2d(x, (3, 3), (2, 2), padding=(1, 1), layout=self.layout)

    def network(self, data: Expr, units: Sequence[int], widths: Sequence[int], classes: int) -> ir.Function:
        """`widths` has the channels of the stem, and then those of each stage."""
        x = self.stem(data, widths[0])
        for stage, count in enumerate(units, 1):
            for number in range(1, count + 1):
                strides = 2 if number == 1 and stage > 1 else 1
                x = self.unit(x, f"stage{stage}_unit{number}", widths[stage], strides, project=number == 1)
        pool = nn.global_avg_pool3d if "D" in self.layout else nn.global_avg_pool2d
        features = nn.batch_flatten(pool(self.activate(x, "bn1"), layout=self.layout))
        return layers.network(nn.softmax(layers.dense_add_bias(features, units=classes, name="fc1")))


def of_depth(depth: int, shape: Sequence[int], classes: int, layout: str, dtype: str) -> ir.Function:
    """The network of `depth` layers. Small images get the three narrow stages that the paper uses for CIFAR."""
    kernel_layout = layers.conv_kernel_layout(layout)
    if shape[layout.index("H")] > 28:
        bottleneck, units = depth >= 50, layers.variant(_UNITS, depth, "num_layers")
        widths = [64, *(width * (4 if bottleneck else 1) for width in (64, 128, 256, 512))]
    else:
        bottleneck = depth >= 164
        count, rest = divmod(depth - 2, 9 if bottleneck else 6)
        if rest or count < 1:
            raise layers.UnknownVariant(f"num_layers is {depth}; small images need 6n + 2, or from 164 on 9n + 2")
        units, widths = (count,) * 3, [16, *(width * (4 if bottleneck else 1) for width in (16, 32, 64))]
    data = ir.var("data", shape=shape, dtype=dtype)
    return Residual(layout, kernel_layout, bottleneck).network(data, units, widths, classes)
