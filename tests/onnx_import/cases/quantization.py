import numpy as np
from onnx_import.case import case, fixed, tensor, weight

TIES = np.float32([[-1000, -0.75, -0.25, 0.25], [0.75, 1.25, 0.3, 1000]])
BYTES = {"dtype": "uint8", "within": (0, 256)}
BOTH_WAYS = "q = QuantizeLinear{0}(x, s, z) y = DequantizeLinear{0}(q, s, z) r = Identity(q)"
SCALES = {"s": fixed(0.02), "z": fixed(131, "uint8"), "ys": fixed(0.37), "yz": fixed(100, "uint8")}

CASES = [
    case(BOTH_WAYS.format(""), x=TIES, s=fixed(0.5), z=fixed(3, "uint8")),
    case(BOTH_WAYS.format("<axis=0>"), since=13, x=TIES, s=np.float32([0.5, 0.1]), z=np.int8([-3, 4])),
    case(
        BOTH_WAYS.format("<axis=1, block_size=3>"),
        since=21,
        x=TIES,
        s=weight(2, 2, within=(0.01, 0.1)),
        z=weight(2, 2, dtype="int16"),
    ),
    case("y, s, z = DynamicQuantizeLinear(x)", x=tensor(3, 11)),
    case(
        "y = MatMulInteger(a, b, az, bz)",
        a=tensor(2, 3, 40, **BYTES),
        b=weight(40, 5, **BYTES),
        az=fixed(9, "uint8"),
        bz=weight(5, **BYTES),
    ),
    case(
        "y = ConvInteger<pads=[1, 1, 0, 1], group=2>(x, w, z, z)",
        x=tensor(1, 4, 5, 6, **BYTES),
        w=weight(6, 2, 2, 3, **BYTES),
        z=fixed(200, "uint8"),
    ),
    case("y = QLinearMatMul(a, s, z, b, s, z, ys, yz)", a=tensor(3, 40, **BYTES), b=weight(40, 5, **BYTES), **SCALES),
    case(
        "y = QLinearConv<pads=[1, 0, 1, 1], strides=[2, 1]>(x, s, z, w, ws, z, ys, yz, b)",
        x=tensor(1, 4, 5, 6, **BYTES),
        w=weight(3, 4, 2, 3, **BYTES),
        ws=weight(3, within=(0.01, 0.03)),
        b=weight(3, dtype="int32", within=(-9000, 9000)),
        **SCALES,
    ),
]
