import numpy as np
from frontends.onnx.case import case, fixed, tensor, weight
from frontends.onnx.cases.microsoft import fused

TIES = np.float32([[-1000, -0.75, -0.25, 0.25], [0.75, 1.25, 0.3, 1000]])
BYTES = {"dtype": "uint8", "within": (0, 256)}
BOTH_WAYS = "q = QuantizeLinear{0}(x, s, z) y = DequantizeLinear{0}(q, s, z) r = Identity(q)"
SCALES = {"s": fixed(0.02), "z": fixed(131, "uint8"), "ys": fixed(0.37), "yz": fixed(100, "uint8")}
IMAGE, TOKENS = tensor(1, 4, 5, 6, **BYTES), tensor(2, 3, 16, **BYTES)
INPUT = {"s": fixed(0.02), "z": fixed(131, "uint8")}
ODD = SCALES | {"ys": fixed(0.0731)}  # No result comes near a tie.
PROBABILITIES = {"ys": fixed(1 / 256), "yz": fixed(0, "uint8")}
GEMM = {"a": tensor(3, 9, **BYTES), "b": weight(5, 9, **BYTES), "c": weight(5, dtype="int32")}
PROJECTION = {
    "w": weight(16, 24, **BYTES),
    "ws": weight(24, within=(0.001, 0.003)),
    "wz": weight(24, dtype="uint8", within=(100, 150)),
    "b": weight(24),
}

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
    fused("y = QuantizeLinear(x, s, z)", x=TIES, s=fixed(0.5), z=fixed(3, "int16")),
    fused("y = DequantizeLinear(x, s, z)", x=IMAGE, **INPUT),
    *(
        fused(f"y = QLinear{name}(x, s, z, k, s, yz, ys, yz)", x=IMAGE, k=weight(6, **BYTES), **ODD)
        for name in ("Add", "Mul")
    ),
    *(
        fused(f"y = QLinear{name}(x, s, z, ys, yz)", x=IMAGE, **INPUT, ys=fixed(0.00613), yz=fixed(100, "uint8"))
        for name in (
            "Sigmoid",
            "LeakyRelu<alpha=0.2>",
            "GlobalAveragePool<channels_last=1>",
            "AveragePool<kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 1]>",
        )
    ),
    *(
        fused(f"y = QLinearSoftmax<opset={opset}, axis=2>(x, s, z, ys, yz)", x=IMAGE, **INPUT, **PROBABILITIES)
        for opset in (11, 13)
    ),
    fused("y = QLinearConcat<axis=1>(ys, yz, x, s, z, k, ys, yz)", x=IMAGE, k=IMAGE, **ODD),
    fused("y = QLinearWhere(c, x, s, z, k, ys, yz, ys, z)", c=tensor(6, dtype="bool"), x=IMAGE, k=IMAGE, **ODD),
    fused("y = QGemm<transB=1, alpha=0.7>(a, s, z, b, s, z, c, ys, yz)", **GEMM, **ODD),
    fused("y = QGemm<transB=1>(a, s, z, b, s, z, c)", **GEMM, **INPUT),
    fused("y = MatMulIntegerToFloat(x, w, s, ws, z, wz, b)", x=TOKENS, **INPUT, **PROJECTION),
    fused("y = DynamicQuantizeMatMul(x, w, ws, wz, b)", x=tensor(2, 3, 16), **PROJECTION),
    fused("y = QAttention<num_heads=2>(x, w, b, s, ws, m, z, wz)", x=TOKENS, m=np.int32([3, 2]), **INPUT, **PROJECTION),
    fused(
        "y, n = QEmbedLayerNormalization(i, , w, w, , g, g, , s, s, , s, s, z, z, , z, z)",
        i=np.int32([[4, 0, 2]]),
        w=weight(5, 8, **BYTES),
        g=weight(8, **BYTES),
        **INPUT,
    ),
]
