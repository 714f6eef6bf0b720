from frontends.onnx.case import case, fixed, tensor, weight

IMAGE = tensor(2, 4, 7, 8)
ANY_IMAGE = tensor(("n", 2), 4, ("h", 7), ("w", 8))
STATISTICS = {"g": weight(4), "b": weight(4), "m": weight(4), "v": weight(4, within=(0.5, 2))}
PRODUCTS = [((3, 4), (4, 5)), ((4,), (4,)), ((4,), (2, 4, 5)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (3, 4, 5))]
WINDOWS = [
    "strides=[2, 1], pads=[0, 1, 2, 1]",
    'strides=[2, 2], auto_pad="SAME_UPPER"',
    'strides=[2, 3], auto_pad="SAME_LOWER"',
    'auto_pad="VALID"',
]

CASES = [
    *(case("y = MatMul(a, b)", a=tensor(*a), b=tensor(*b)) for a, b in PRODUCTS),
    case("y = MatMul(a, b)", a=tensor(("n", 2), ("m", 7), 4), b=weight(4, 19)),
    case("y = MatMul(a, b)", a=tensor(4), b=weight(4, 5)),
    case("y = MatMul(a, b)", since=9, a=tensor(3, 4, dtype="int32"), b=tensor(4, 5, dtype="int32")),
    case("y = Gemm<transB=1>(a, b, c)", a=tensor(3, 4), b=weight(5, 4), c=weight(5)),
    case("y = Gemm<transA=1, alpha=0.5, beta=-2.0>(a, b, c)", a=tensor(4, 3), b=tensor(4, 5), c=tensor(3, 1)),
    case("y = Gemm(a, b)", since=11, a=tensor(3, 4), b=tensor(4, 5)),
    *(case(f"y = Conv<{window}>(x, w, b)", x=IMAGE, w=weight(5, 4, 3, 3), b=weight(5)) for window in WINDOWS),
    case("y = Conv<group=2, dilations=[2, 1], kernel_shape=[2, 3]>(x, w)", x=IMAGE, w=tensor(6, 2, 2, 3)),
    case("y = Conv<group=4, pads=[1, 1, 1, 1]>(x, w)", x=IMAGE, w=weight(8, 1, 3, 3)),
    case('y = Conv<strides=[2, 2], auto_pad="SAME_UPPER">(x, w)', x=ANY_IMAGE, w=weight(5, 4, 3, 3)),
    case("y = Conv<pads=[2, 0]>(x, w)", x=tensor(1, 3, 9), w=weight(2, 3, 3)),
    case("y = Conv(x, w)", x=tensor(1, 2, 3, 4, 5), w=weight(3, 2, 2, 2, 2)),
    case("c = Conv(x, w, b) y = Sigmoid(c)", x=tensor(1, 2, 3, 3), w=weight(1, 2, 3, 3), b=weight(1)),
    *(
        case(f"y = {op}<kernel_shape=[3, 3], {window}>(x)", x=IMAGE)
        for op in ("MaxPool", "AveragePool")
        for window in WINDOWS
    ),
    *(
        case(f"y = {op}<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1>(x)", since=10, x=x)
        for op in ("MaxPool", "AveragePool")
        for x in (tensor(1, 4, 6, 8), tensor(1, 4, ("h", 6), ("w", 8)))
    ),
    case("y = MaxPool<kernel_shape=[2], dilations=[3]>(x)", since=10, x=tensor(1, 3, 9)),
    case("y = AveragePool<kernel_shape=[2, 2], dilations=[2, 3]>(x)", since=19, x=IMAGE),
    case("y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1>(x)", x=IMAGE),
    case("y = MaxPool<kernel_shape=[2, 2, 2]>(x)", x=tensor(1, 2, 3, 4, 5)),
    *(
        case(f"y = Global{kind}Pool(x)", x=x)
        for kind in ("Max", "Average")
        for x in (IMAGE, ANY_IMAGE, tensor(2, 3, 5))
    ),
    *(case("y = BatchNormalization<epsilon=0.1>(x, g, b, m, v)", x=x, **STATISTICS) for x in (IMAGE, tensor(3, 4))),
    case("y = InstanceNormalization<epsilon=0.1>(x, g, b)", x=IMAGE, g=weight(4), b=weight(4)),
    case("y = LayerNormalization(x, g, b)", x=tensor(("n", 3), 19), g=weight(19), b=weight(19)),
    case("y, mean, scale = LayerNormalization<axis=-2, epsilon=0.1>(x, g)", x=IMAGE, g=weight(7, 8)),
    case("y = LayerNormalization(x, g, b)", x=tensor(2, 3, 8), g=tensor(2, 1, 8), b=tensor(2, 1, 8)),
    case("y = RMSNormalization(x, g)", x=tensor(3, 19), g=weight(19)),
    case("y = RMSNormalization<axis=2, epsilon=0.1>(x, g)", x=IMAGE, g=weight(7, 8)),
    case("y = Dropout<ratio=0.3>(x)", until=11, x=tensor(5)),
    case("y, mask = Dropout(x, rate, training)", since=12, x=tensor(5), rate=fixed(0.3), training=fixed(0, "bool")),
    case('y = Einsum<equation="bij,bkj->bik">(a, b)', a=tensor(("n", 2), 3, 4), b=tensor(("n", 2), 5, 4)),
    case("y = Det(x)", x=tensor(2, 4, 4)),
    case("y, mean, var = BatchNormalization<training_mode=1>(x, g, b, m, v)", since=14, x=IMAGE, **STATISTICS),
    case("y = BatchNormalization<spatial=0>(x, g, g, g, g)", until=8, x=tensor(2, 3, 4), g=weight(3, 4, within=(1, 2))),
    case("y = GroupNormalization<num_groups=2>(x, g, b)", since=21, x=IMAGE, g=weight(4), b=weight(4)),
    case("y = MeanVarianceNormalization(x) z = LpNormalization(x) w = LpNormalization<p=1, axis=1>(x)", x=IMAGE),
    case("y = LRN<size=3, alpha=0.5>(x)", x=IMAGE),
    case(
        "y = NegativeLogLikelihoodLoss<ignore_index=1>(x, t, w) "
        'z, log = SoftmaxCrossEntropyLoss<reduction="none">(x, t)',
        x=tensor(3, 4, 5),
        t=tensor(3, 5, dtype="int64", within=(0, 4)),
        w=weight(4, within=(0.5, 2)),
    ),
]
