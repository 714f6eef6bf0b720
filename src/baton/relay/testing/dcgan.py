"""The generator of DCGAN (Radford et al., 2015), which grows a random code into a 64 x 64 image."""

from collections.abc import Sequence

from baton import ir
from baton.ir import Expr
from baton.ops.window import reorder
from baton.relay import op
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload


def get_net(
    batch_size: int,
    random_len: int = 100,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    code: Expr | None = None,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> ir.Function:
    """`oshape` has the channels first, whatever the layout. `ngf` is the number of channels before the last layer."""
    if tuple(oshape[-2:]) != (64, 64):
        raise layers.UnknownVariant(f"oshape is {tuple(oshape)}, and the generator makes only images of 64 x 64")
    layouts = {
        "data_layout": layout,
        "kernel_layout": layers.variant({"NCHW": "IOHW", "NHWC": "HWOI"}, layout, "layout"),
    }

    def double(x: Expr, name: str, channels: int) -> Expr:
        return layers.conv2d_transpose(x, name=name, channels=channels, kernel_size=4, strides=2, padding=1, **layouts)

    x = ir.var("data", shape=(batch_size, random_len), dtype=dtype) if code is None else code
    x = nn.relu(nn.dense(x, ir.var("dense_weight"), 8 * ngf * 4 * 4))
    x = op.reshape(x, reorder((-1, 8 * ngf, 4, 4), "NCHW", layout))
    for name, channels in ("g2", 4 * ngf), ("g3", 2 * ngf), ("g4", ngf):
        x = double(x, f"{name}_deconv", channels)
        x = layers.bn_relu(x, f"{name}_batch_norm", layout, epsilon=1e-5 + 1e-12, scale=False)
    return layers.network(op.tanh(double(x, "g5_deconv", oshape[-3])))


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, random_len, oshape, ngf, None, layout, dtype))
