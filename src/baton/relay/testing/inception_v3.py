"""Inception v3 (Szegedy et al., 2015). A block is several towers of convolutions, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from baton import ir
from baton.ir import Expr
from baton.relay import op
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload


class _Conv(NamedTuple):
    channels: int
    height: int = 1
    width: int = 1
    stride: int = 1
    padded: bool = True

    def __call__(self, x: Expr, name: str) -> Expr:
        size = self.height, self.width
        padding = [n // 2 if self.padded else 0 for n in size]
        x = layers.conv2d(
            x, name=f"{name}_conv1", channels=self.channels, kernel_size=size, strides=self.stride, padding=padding
        )
        return layers.bn_relu(x, f"{name}_bn", epsilon=2e-5, scale=False)


def _halving(channels: int) -> _Conv:
    return _Conv(channels, 3, 3, stride=2, padded=False)


def _halve(x: Expr) -> Expr:
    return nn.max_pool2d(x, (3, 3), (2, 2))


def _numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def _chain(x: Expr, name: str, *convs: _Conv) -> Expr:
    for number, conv in enumerate(convs):
        x = conv(x, _numbered(f"{name}_conv", number))
    return x


def _towers(x: Expr, name: str, *towers: Sequence[_Conv]) -> list[Expr]:
    return [_chain(x, _numbered(f"{name}_tower", number), *tower) for number, tower in enumerate(towers)]


def _mixed(x: Expr, name: str, direct: int, towers: Sequence[Expr], pooled: int, maximum: bool = False) -> Expr:
    """A block that keeps the image's size: a 1x1 convolution, the towers, and a 1x1 convolution of a pool."""
    if maximum:
        smooth = nn.max_pool2d(x, (3, 3), padding=(1, 1))
    else:
        smooth = nn.avg_pool2d(x, (3, 3), padding=(1, 1), count_include_pad=True)
    return op.concatenate(
        [_chain(x, name, _Conv(direct)), *towers, _chain(smooth, f"{name}_tower_2", _Conv(pooled))], 1
    )


def _stem(x: Expr) -> Expr:
    x = _Conv(32, 3, 3, padded=False)(_halving(32)(x, "conv"), "conv_1")
    x = _Conv(80)(_halve(_Conv(64, 3, 3)(x, "conv_2")), "conv_3")
    return _halve(_Conv(192, 3, 3, padded=False)(x, "conv_4"))


def _grid_35(x: Expr) -> Expr:
    square = _Conv(96, 3, 3)
    for name, pooled in ("mixed", 32), ("mixed_1", 64), ("mixed_2", 64):
        x = _mixed(x, name, 64, _towers(x, name, [_Conv(48), _Conv(64, 5, 5)], [_Conv(64), square, square]), pooled)
    towers = _towers(x, "mixed_3", [_Conv(64), square, _halving(96)])
    return op.concatenate([_chain(x, "mixed_3", _halving(384)), *towers, _halve(x)], 1)


def _grid_17(x: Expr) -> Expr:
    for name, inner in ("mixed_4", 128), ("mixed_5", 160), ("mixed_6", 160), ("mixed_7", 192):
        point, row, column = _Conv(inner), _Conv(inner, 1, 7), _Conv(inner, 7, 1)
        towers = _towers(x, name, [point, row, _Conv(192, 7, 1)], [point, column, row, column, _Conv(192, 1, 7)])
        x = _mixed(x, name, 192, towers, 192)
    deep = [_Conv(192), _Conv(192, 1, 7), _Conv(192, 7, 1), _halving(192)]
    return op.concatenate([*_towers(x, "mixed_8", [_Conv(192), _halving(320)], deep), _halve(x)], 1)


def _grid_8(x: Expr) -> Expr:
    for name, maximum in ("mixed_9", False), ("mixed_10", True):
        forks = [
            conv(tower, _numbered(f"{_numbered(f'{name}_tower', number)}_mixed_conv", side))
            for number, tower in enumerate(_towers(x, name, [_Conv(384)], [_Conv(448), _Conv(384, 3, 3)]))
            for side, conv in enumerate([_Conv(384, 1, 3), _Conv(384, 3, 1)])
        ]
        x = _mixed(x, name, 320, forks, 192, maximum)
    return x


def get_net(batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str) -> ir.Function:
    x = _grid_8(_grid_17(_grid_35(_stem(ir.var("data", shape=(batch_size, *image_shape), dtype=dtype)))))
    features = nn.batch_flatten(nn.avg_pool2d(x, (8, 8), count_include_pad=True))
    scores = layers.dense_add_bias(features, bias=ir.var("fc2_bias"), units=num_classes, name="fc1")
    return layers.network(nn.softmax(scores))


def get_workload(
    batch_size: int = 1, num_classes: int = 1000, image_shape: Sequence[int] = (3, 299, 299), dtype: str = "float32"
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
