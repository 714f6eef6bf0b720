"""A model of one operator for each way that an operator is used. Each function takes a `Maker`."""

import numpy as np
from frontends.tflite.building import RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, Op, T, draw, fixed, flexbuffers

FLOAT, SIGNED, ALL = ("float32",), ("float32", "int8"), ("float32", "int8", "uint8")
WEIGHTED = (*ALL, "dynamic")  # That is, floats with int8 weights.
NO_INT16 = {  # LiteRT has no kernel for these in int16, or one that is at fault. See test_int16.py for some.
    *("ARG_MAX", "ARG_MIN", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "ELU", "HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1"),
    *("L2_NORMALIZATION", "LOG_SOFTMAX", "SQUARED_DIFFERENCE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "PRELU", "QUANTIZE"),
    *("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "SQRT", "RSQRT", "SVDF"),
}
CASES = {}


class Maker:
    def __init__(self, kind, seed):
        self.kind, self.rng = kind, np.random.default_rng(seed)
        self.dtype = "float32" if kind == "dynamic" else kind
        self.is_float, self.middle = self.dtype == "float32", 128 * (kind == "uint8")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def t(self, *shape, scale=0.04, zero=None, exactly=False):
        if self.is_float:
            return T(shape)
        if self.kind == "int16":  # The same range, and no zero point.
            return T(shape, "int16", np.float32(scale / 256 if exactly else scale / 256 * self.rng.uniform(0.7, 1.4)))
        zero = self.rng.integers(-40, 40) if zero is None else zero
        scale = np.float32(scale if exactly else scale * self.rng.uniform(0.7, 1.4))
        return T(shape, self.dtype, scale, self.middle + zero)

    def like(self, x, *shape):
        return T(shape, x.dtype, x.scale, x.zero)

    def weight(self, *shape, axis=None):
        if self.kind == "float32":
            return fixed(draw(self.rng, shape, "float32"), "float32")
        if self.kind == "uint8":
            return fixed(draw(self.rng, shape, "uint8"), "uint8", scale=np.float32(0.004), zero=121)
        scale = np.float32(self.rng.uniform(0.002, 0.005, () if axis is None else shape[axis]))
        return fixed(self.rng.integers(-127, 128, shape), "int8", scale=scale, axis=axis or 0)

    def bias(self, count, x, weight, wide=("int32", "int64")):
        if self.is_float:
            return fixed(draw(self.rng, count, "float32"), "float32")
        if self.kind == "int16":
            return fixed(self.rng.integers(-(10**6), 10**6, count), self.pick(*wide), scale=x.scale * weight.scale)
        return fixed(self.rng.integers(-3000, 3000, count), scale=x.scale * weight.scale)

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, RELU, RELU6, RELU_N1_TO_1)}

    def window(self):
        return {"padding": self.pick(SAME, VALID), "strideH": self.pick(1, 2), "strideW": self.pick(1, 2, 3)}


def case(names, kinds=ALL):
    def register(function):
        for name in names.split():
            for kind in (*kinds, *["int16"] * ("int8" in kinds and name not in NO_INT16)):
                CASES[f"{name}-{function.__name__}-{kind}"] = name, kind, function
        return function

    return register


@case("CONV_2D DEPTHWISE_CONV_2D", WEIGHTED)
def convolution(m, name):
    x, options = m.t(2, 9, 8, 4), m.window() | m.activation() | {"dilationHFactor": m.pick(1, 2)}
    if name == "CONV_2D":
        w = m.pick(m.weight(6, 3, 2, 4, axis=m.pick(0, None)), m.weight(6, 3, 2, 2, axis=0))
        return Op(name, [x, w, m.bias(6, x, w)], [m.t(scale=0.08)], ("Conv2D", options))
    w = m.weight(1, 3, 2, 4 * (multiplier := m.pick(1, 2)), axis=3)
    options["depthMultiplier"] = multiplier
    return Op(name, [x, w, m.bias(w.shape[3], x, w, ["int64"])], [m.t()], ("DepthwiseConv2D", options))


@case("CONV_3D", FLOAT)
def volume(m, name):
    x, w = m.t(1, 4, 5, 6, 2), m.weight(2, 3, 2, 2, 3)
    return Op(name, [x, w, m.bias(3, x, w)], [m.t()], ("Conv3D", m.window() | {"strideD": 2} | m.activation()))


@case("TRANSPOSE_CONV", WEIGHTED)
def transposed(m, name):
    x, w, options = m.t(2, 4, 5, 3), m.weight(2, 3, m.pick(1, 2, 4), 3, axis=0), m.window() | m.activation()
    strides = np.array([options["strideH"], options["strideW"]])
    size = strides * (4, 5) + (np.maximum(w.shape[1:3] - strides, 0) if options["padding"] == VALID else 0)
    return Op(name, [fixed([2, *size, 2]), w, x, m.bias(2, x, w)], [m.t()], ("TransposeConv", options))


@case("FULLY_CONNECTED", WEIGHTED)
def dense(m, name):
    x, w = m.t(2, 3, 16), m.weight(20, 16, axis=m.pick(0, None))
    options = m.activation() | {"keepNumDims": m.pick(False, True), "asymmetricQuantizeInputs": m.pick(False, True)}
    return Op(name, [x, w, m.pick(None, m.bias(20, x, w))], [m.t(scale=0.08)], ("FullyConnected", options))


@case("BATCH_MATMUL", (*SIGNED, "dynamic"))
def product(m, name):
    options = {"adjX": m.pick(False, True), "adjY": m.pick(False, True)}
    b = m.weight(8, 8) if m.kind == "dynamic" else m.t(3, 8, 8)
    return Op(name, [m.t(2, 1, 8, 8), b], [m.t(scale=0.5)], ("BatchMatMul", options))


@case("AVERAGE_POOL_2D MAX_POOL_2D")
@case("L2_POOL_2D", FLOAT)
def pool(m, name):
    x, options = m.t(2, 7, 8, 5), m.window() | m.activation() | {"filterHeight": 3, "filterWidth": 2}
    return Op(name, [x], [m.like(x)], ("Pool2D", options))


@case("RESIZE_BILINEAR")
@case("RESIZE_NEAREST_NEIGHBOR")
def resize(m, name):
    x, options = m.t(2, 5, 6, 3), m.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    size = fixed([m.pick(1, 3, 10, 13), m.pick(4, 12, 17)])
    return Op(name, [x, size], [m.like(x)], (name.title().replace("_", ""), options))


@case("ADD SUB MUL")
def arithmetic(m, name):
    return Op(name, [m.t(4, 5, 16), m.t(*m.pick((4, 5, 16), (5, 1)))], [m.t(scale=0.1)], (name.title(), m.activation()))


@case("DIV")
def quotient(m, name):
    divisor = m.t(64, zero=0)
    # With a larger divisor, LiteRT shifts a small quotient by more than 31 bits and gives nonsense.
    divisor.data = ((m.rng.integers(-7, 8, 64) | 1) + m.middle).astype(m.dtype)
    return Op(name, [m.t(16, 64), divisor], [m.t()], ("Div", m.activation()))


@case("SQUARED_DIFFERENCE", SIGNED)
@case("PRELU")
@case("ADD_N", FLOAT)
def pair(m, name):
    return Op(name, [m.t(20, 16), m.t(20, 16)], [m.t(scale=0.1)])


@case("FLOOR_DIV FLOOR_MOD RIGHT_SHIFT BITWISE_XOR POW ADD MUL DIV", FLOAT)
def integers(m, name):
    return Op(name, [T((8, 3), "int32"), fixed([1, 3, 2])], [T((), "int32")])


@case("MAXIMUM MINIMUM")
def extreme(m, name):
    return Op(name, [x := m.t(4, 5), m.like(x, 5)], [m.like(x)])


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")
def comparison(m, name):
    return Op(name, [m.t(40, 1), m.t(30)], [T((), "bool")])


@case("LOGICAL_AND LOGICAL_OR LOGICAL_NOT REDUCE_ALL REDUCE_ANY", FLOAT)
def logic(m, name):
    rest = [] if "NOT" in name else [fixed([1])] if "REDUCE" in name else [T((2,), "bool")]
    return Op(name, [T((9, 2), "bool"), *rest], [T((), "bool")], ("Reducer", {}) if "REDUCE" in name else ())


@case("SELECT SELECT_V2")
def select(m, name):
    return Op(name, [T((4,), "bool"), x := m.t(4, 4), m.like(x, 4, 4)], [m.like(x)])


@case("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH GELU LEAKY_RELU")
@case("ELU EXP ABS", SIGNED)
@case("CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE ZEROS_LIKE", FLOAT)
def function(m, name):
    options = {"GELU": ("Gelu", {"approximate": m.pick(0, 1)}), "LEAKY_RELU": ("LeakyRelu", {"alpha": m.pick(0.2, -1)})}
    return Op(name, [m.t(1000, scale=m.pick(0.01, 0.04))], [m.t(scale=0.03)], options.get(name, ()))


@case("LOG SQRT RSQRT", SIGNED)
def of_positives(m, name):
    x = m.t(1000, zero=-128)
    return (Op("ABS", [m.t(1000)], [x]),) * m.is_float + (Op(name, [x], [m.t(scale=0.02)]),)


@case("LOGISTIC SOFTMAX TANH L2_NORMALIZATION")
@case("LOG_SOFTMAX")
def normalized(m, name):
    scale, zero = {"LOG_SOFTMAX": (1 / 16, 127), "TANH": (1 / 128, 0), "L2_NORMALIZATION": (1 / 128, 0)}.get(
        name, (1 / 128 if m.kind == "int16" else 1 / 256, -128)
    )
    x = m.t(50, m.pick(2, 10, 37), scale=m.pick(0.004, 0.04, 0.4))
    options = {"SOFTMAX": ("Softmax", {"beta": m.pick(1, 0.6)}), "L2_NORMALIZATION": ("L2Norm", {})}.get(name, ())
    return Op(name, [x], [m.t(scale=scale, zero=zero, exactly=True)], options)


@case("LOCAL_RESPONSE_NORMALIZATION", FLOAT)
def neighbours(m, name):
    options = {
        "radius": 9,  # LiteRT's reference kernel, unlike its usual one, leaves out a window's last element.
        "bias": 1.5,
        "alpha": 0.3,
        "beta": 0.7,
    }
    return Op(name, [m.t(1, 2, 3, 9)], [m.t()], ("LocalResponseNormalization", options))


@case("MEAN SUM REDUCE_MAX REDUCE_MIN")
@case("REDUCE_PROD", FLOAT)
def reduction(m, name):
    x, axes = m.t(3, 7, 5, 16), m.pick([1, 2], -1, [0, 2, 2])
    y = m.t(scale=0.01 if name == "MEAN" else 0.2) if name in ("MEAN", "SUM") else m.like(x)
    return Op(name, [x, fixed(axes)], [y], ("Reducer", {"keepDims": m.pick(False, True)}))


@case("ARG_MAX ARG_MIN")
def position(m, name):
    dtype, code = m.pick(("int32", 2), ("int64", 4))
    return Op(name, [m.t(5, 200), fixed([1])], [T((), dtype)], (name.title().replace("_", ""), {"outputType": code}))


@case("TOPK_V2")
def top(m, name):
    return Op(name, [x := m.t(3, 60), fixed(9)], [m.like(x), T((), "int32")])


@case("CUMSUM", FLOAT)
def scan(m, name):
    return Op(name, [m.t(3, 6), fixed(1)], [m.t()], ("Cumsum", {"exclusive": m.pick(0, 1), "reverse": m.pick(0, 1)}))


@case("QUANTIZE")
def quantize(m, name):
    return Op(name, [m.t(999)], [Maker(m.pick("int8", "uint8"), 0).t(scale=m.pick(0.01, 0.1))])


@case("DEQUANTIZE", ("int8", "uint8"))
def dequantize(m, name):
    return Op(name, [m.t(300)], [T()])


@case("DEQUANTIZE", FLOAT)
def half_weights(m, name):
    w = T((4, 3, 3, 2))
    widen = Op(name, [fixed(draw(m.rng, w.shape, "float16"), "float16")], [w])
    return widen, Op("CONV_2D", [x := m.t(1, 5, 5, 2), w, m.bias(4, x, w)], [m.t()], ("Conv2D", m.window()))


@case("FAKE_QUANT", FLOAT)
def fake(m, name):
    return Op(name, [m.t(99)], [m.t()], ("FakeQuant", {"min": -0.8, "max": 1.1, "numBits": 6}))


@case("CAST BITCAST", FLOAT)
def cast(m, name):
    return Op(name, [m.t(99)], [T((), "int32")])


@case("CONCATENATION PACK")
def joined(m, name):
    x, options = m.t(3, 8), {"axis": m.pick(0, -1)} | ({"valuesCount": 2} if name == "PACK" else {})
    other = m.t(3, 8) if (name, m.kind) == ("CONCATENATION", "uint8") else m.like(x, 3, 8)
    return Op(name, [x, other], [m.like(x)], (name.title(), options))


@case("SPLIT SPLIT_V UNPACK")
def parted(m, name):
    x = m.t(6, 3)
    inputs, options = {
        "SPLIT": ([fixed(-2), x], ("Split", {"numSplits": 3})),
        "SPLIT_V": ([x, fixed([1, -1, 2]), fixed(0)], ("SplitV", {"numSplits": 3})),
        "UNPACK": ([x], ("Unpack", {"num": 3, "axis": 1})),
    }[name]
    return Op(name, inputs, [m.like(x) for _ in range(3)], options)


MOVES = {  # The other inputs and the options, for a tensor of shape [4, 4, 6, 4].
    "BATCH_TO_SPACE_ND": ([[2, 2], [[0, 1], [2, 0]]], ()),
    "BROADCAST_TO": ([[2, 4, 4, 6, 4]], ()),
    "DEPTH_TO_SPACE": ([], ("DepthToSpace", {"blockSize": 2})),
    "EXPAND_DIMS": ([-2], ()),
    "GATHER": ([[[3, 0], [1, 1], [5, 2], [0, 0]]], ("Gather", {"axis": 2, "batchDims": 1})),
    "GATHER_ND": ([[[3, 0], [1, 2], [0, 3]]], ()),
    "MIRROR_PAD": ([[[0, 0], [1, 2], [3, 0], [0, 1]]], ("MirrorPad", {"mode": 0})),
    "PAD": ([[[0, 0], [1, 2], [3, 0], [0, 1]]], ()),
    "RESHAPE": ([[3, -1]], ()),
    "REVERSE_V2": ([[1, 2]], ()),
    "SLICE": ([[1, 0, 2, 1], [2, -1, -1, 1]], ()),
    "SPACE_TO_BATCH_ND": ([[2, 3], [[1, 1], [3, 0]]], ()),
    "SPACE_TO_DEPTH": ([], ("SpaceToDepth", {"blockSize": 2})),
    "TILE": ([[1, 2, 1, 3]], ()),
    "TRANSPOSE": ([[2, 0, 3, 1]], ()),
}


@case(" ".join(MOVES), SIGNED)
def move(m, name):
    x, (others, options) = m.t(4, 4, 6, 4), MOVES[name]
    return Op(name, [x, *map(fixed, others)], [m.like(x)], options)


@case("REVERSE_SEQUENCE", FLOAT)
def lengths(m, name):
    return Op(name, [m.t(3, 5), fixed([2, 5, 1])], [m.t()], ("ReverseSequence", {"seqDim": 1}))


@case("PADV2", SIGNED)
def filled(m, name):
    return Op(name, [x := m.t(2, 3), fixed([[1, 0], [0, 2]]), m.like(x)], [m.like(x)])


@case("SQUEEZE RESHAPE", FLOAT)
def by_options(m, name):
    options = {"squeezeDims": m.pick(None, [-1])} if name == "SQUEEZE" else {"newShape": [-1, 2]}
    return Op(name, [m.t(1, 4, 1)], [m.t()], (name.title(), options))


@case("STRIDED_SLICE", ("float32", "int8", "uint8"))
def strided(m, name):
    begin, end, strides, masks = m.pick(
        ([1, -1, 9], [3, -9, 0], [1, -2, -1], {}),
        ([1, 2, 1], [2, 0, 0], [1, -1, 2], {"shrinkAxisMask": 1, "endMask": 6}),
        ([0, 0, -2], [0, 0, -1], [1, 1, 1], {"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4}),
        ([2, 1, 1], [3, 2, 3], [-1, 1, 1], {"beginMask": 1, "endMask": 1}),
        ([1, 1, 2], [2, 3, 2], [1, 1, 1], {"offset": True}),
    )
    x = m.t(4, 5, 6)
    return Op(name, [x, fixed(begin), fixed(end), fixed(strides)], [m.like(x)], ("StridedSlice", masks))


def small_integers(*shape):
    """An operator that gives values from 0 to 2 as the model runs, and its result."""
    return Op("FLOOR_MOD", [T(shape, "int32"), fixed(3)], [result := T(shape, "int32")]), result


@case("SLICE DYNAMIC_UPDATE_SLICE SCATTER_ND ONE_HOT EMBEDDING_LOOKUP", FLOAT)
def indexed(m, name):
    first, places = small_integers(*((5, 2) if name == "SCATTER_ND" else (2,)))
    inputs = {
        "SLICE": [m.t(5, 6), places, fixed([2, 3])],
        "DYNAMIC_UPDATE_SLICE": [m.t(5, 6), m.t(4, 2), places],
        "SCATTER_ND": [places, m.t(5, 2), fixed([3, 3, 2])],
        "ONE_HOT": [places, fixed(4), m.t(), m.t()],
        "EMBEDDING_LOOKUP": [places, Maker(m.pick("float32", "int8"), 0).weight(3, 4)],
    }[name]
    return first, Op(name, inputs, [m.t()], ("OneHot", {"axis": -1}) if name == "ONE_HOT" else ())


@case("SHAPE RANK RANGE FILL BROADCAST_ARGS", FLOAT)
def sizes(m, name):
    x, shape, both, rank, steps, full = m.t(2, 1), *(T((), "int32") for _ in range(4)), m.t()
    floats, total = m.t(), m.t()
    return (
        Op("SHAPE", [x], [shape], ("Shape", {"outType": 2})),
        Op("BROADCAST_ARGS", [shape, fixed([3])], [both]),
        Op("FILL", [both, m.t()], [full]),
        Op("RANK", [x], [rank]),
        Op("RANGE", [rank, fixed(7), fixed(2)], [steps]),
        Op("CAST", [steps], [floats]),
        Op("ADD", [full, floats], [total]),
    )


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", (*SIGNED, "dynamic"))
def lstm(m, name):
    is_time_major, is_coupled = m.pick(False, True), m.pick(False, False, True)
    has_extras = m.is_float and m.pick(False, True)
    x, width = m.t(*((6, 2, 5) if is_time_major else (2, 6, 5))), 3 if has_extras else 8
    weights, recurrent = [m.weight(8, 5) for _ in range(4)], [m.weight(8, width) for _ in range(4)]
    biases, peepholes = [m.bias(8, x, w) for w in weights], [m.weight(8) if has_extras else None for _ in range(3)]
    if is_coupled:
        weights[0] = recurrent[0] = biases[0] = peepholes[0] = None
    projection = [m.weight(3, 8), m.bias(3, x, None)] if has_extras else [None, None]
    y = m.t(scale=1 / 128, zero=3)
    hidden, cell = m.like(y, 2, width), T((2, 8)) if m.is_float else T((2, 8), "int16", 2.0 ** m.pick(-11, -12, -15))
    hidden.variable = cell.variable = True
    options = {"fusedActivationFunction": TANH, "timeMajor": is_time_major, "cellClip": m.pick(0, 0.9, 10)}
    options["asymmetricQuantizeInputs"] = m.pick(False, True)
    inner = [] if m.is_float else [*(T((0,)) for _ in range(4)), m.like(y, 0)]
    inputs = [x, *weights, *recurrent, *peepholes, *biases, *projection, hidden, cell, *[None] * 4]
    return Op(name, inputs, [y], ("UnidirectionalSequenceLSTM", options), inner)


@case("UNIDIRECTIONAL_SEQUENCE_RNN", (*FLOAT, "dynamic"))
def rnn(m, name):
    inputs = [m.t(2, 4, 3), m.weight(5, 3), m.weight(5, 5), m.bias(5, None, None), T((2, 5), variable=True)]
    options = {"fusedActivationFunction": m.pick(TANH, RELU), "asymmetricQuantizeInputs": m.pick(False, True)}
    return Op(name, inputs, [m.t()], ("SequenceRNN", options))


@case("SVDF", (*SIGNED, "dynamic"))
def svdf(m, name):
    rank, x, w = m.pick(1, 2, 3), m.t(2, 7), m.weight(12, 7)
    options = {"rank": rank, "fusedActivationFunction": RELU, "asymmetricQuantizeInputs": m.pick(False, True)}
    if m.is_float:
        by_time, state = m.weight(12, 3), T((2, 36), variable=True)
        options["fusedActivationFunction"] = m.pick(0, RELU, RELU6, TANH)
    else:
        by_time = fixed(m.rng.integers(-999, 999, (12, 3)), "int16", scale=np.float32(1e-3))
        state = T((2, 36), "int16", np.float32(m.pick(1e-4, 1e-3)), variable=True)
    return Op(name, [x, w, by_time, m.bias(12 // rank, state, by_time), state], [m.t()], ("SVDF", options))


@case("TFLite_Detection_PostProcess", ("float32", "uint8"))
def detections(m, name):
    options = {
        "max_detections": 5,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "use_regular_nms": m.pick(False, True),
    }
    options |= {
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4,
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 6.0,
    }
    sides = m.rng.integers(30, 200, (40, 4))
    anchors = fixed(sides / 256, "float32") if m.is_float else fixed(sides, "uint8", scale=1 / 256)
    from_map = bytes(flexbuffers.Dumps(options))
    return Op(name, [m.t(1, 40, 4), T((1, 40, 4)), anchors], [T() for _ in range(4)], from_map)
