import numpy as np
from frontends.onnx.case import case, fixed, tensor, weight

X = tensor(3, 11)
EXTREMES = np.float32([-np.inf, -100, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 100, np.inf, np.nan])
INTEGERS = tensor(3, 11, dtype="int32")
DIVISORS = np.int32([-7, -3, -2, -1, 1, 2, 3, 4, 5, 7, 11])
FLAGS = {"a": tensor(3, 1, dtype="bool"), "b": tensor(11, dtype="bool")}
BYTES = tensor(11, dtype="uint8")

SMOOTH = "Abs Asinh Atan Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid Sin"
CASES = [
    *(case(f"y = {op}(x)", x=X) for op in [*SMOOTH.split(), "Sinh", "Softplus", "Softsign", "Swish", "Tanh"]),
    *(case(f"y = {op}(x)", x=tensor(3, 11, within=(-0.9, 0.9))) for op in ("Acos", "Asin", "Atanh", "Tan")),
    *(case(f"y = {op}(x)", x=tensor(3, 11, within=(1, 9))) for op in ("Acosh", "Log", "Reciprocal", "Sqrt")),
    *(case(f"y = {op}(x)", x=EXTREMES) for op in ("Ceil", "Floor", "IsInf", "IsNaN", "Round", "Softplus")),
    case("y = Sign(x)", x=EXTREMES[:-1]),
    case("y = IsInf<detect_negative=0>(x) z = IsInf<detect_positive=0>(x)", x=EXTREMES),
    *(case(f"y = {op}<alpha=0.3>(x)", x=X) for op in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu")),
    case("y = Selu<alpha=2.0, gamma=3.0>(x) z = HardSigmoid<alpha=0.5, beta=0.6>(x)", x=X),
    case('y = Gelu<approximate="tanh">(x)', x=X),
    case("y = PRelu(x, slope)", x=tensor(2, 3, 4, 5), slope=weight(3, 1, 1)),
    *(case(f"y = {op}(a, b)", a=tensor(2, 1, 11), b=tensor(3, 1)) for op in ("Add", "Div", "Mul", "Sub")),
    case("y = Add(a, b)", a=tensor(("n", 3), 1), b=tensor(("m", 5))),
    case("y = Add(a, b)", a=tensor(("n", 1), 5), b=tensor(("m", 3), 5)),
    case("y = Add(a, b)", a=tensor(0, 3), b=tensor(3)),
    case("y = Mul(a, b)", a=tensor(), b=tensor()),
    case("y = Div(a, b) z = Mod(a, b) w = Mod<fmod=1>(a, b)", a=INTEGERS, b=DIVISORS),
    case("y = Mod<fmod=1>(a, b)", a=X, b=DIVISORS.astype("float32")),
    *(
        case(f"y = {op}(a, b)", since=11, a=INTEGERS, b=DIVISORS)
        for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    ),
    case("y = Greater(a, b) z = Less(b, a)", a=EXTREMES, b=fixed(0.5)),
    case("y = Equal(a, b)", a=INTEGERS, b=DIVISORS),
    *(case(f"y = {op}(a, b)", **FLAGS) for op in ("And", "Or", "Xor")),
    case("y = Not(x)", x=FLAGS["b"]),
    *(case(f"y = Bitwise{op}(a, b)", a=INTEGERS, b=DIVISORS) for op in ("And", "Or", "Xor")),
    case("y = BitwiseNot(x)", x=BYTES),
    *(
        case(f'y = BitShift<direction="{side}">(a, b)', a=BYTES, b=np.uint8([[0], [1], [7]]))
        for side in ("LEFT", "RIGHT")
    ),
    *(case(f"y = {op}(a, b, c)", since=8, a=X, b=tensor(11), c=tensor(3, 1)) for op in ("Max", "Mean", "Min", "Sum")),
    case("y = Sum(x, x, x, x) z = Mean(x)", x=X),
    case("y = Max(a, b) z = Min(b, a)", since=12, a=EXTREMES, b=fixed(1)),
    case("y = Pow(a, b)", a=tensor(3, 11, within=(0.1, 3)), b=tensor(11)),
    *(case("y = Pow(a, b)", a=X, b=fixed(exponent)) for exponent in (-1, 0, 0.5, 1, 2, 3, 4)),
    case("y = Pow(a, b)", since=12, a=X, b=np.int64([[1], [2], [3]])),
    case("y = Pow(a, b)", since=12, a=np.int32([1, 4, 10]), b=np.float32([3, 0.5, 1.5])),
    case("y = Pow(a, b)", since=12, a=DIVISORS, b=np.int32([[0], [2], [5]])),
    case("y = Where(c, a, b)", c=FLAGS["a"], a=tensor(11), b=tensor()),
    *(case(f"y = Cast<to={code}>(x)", x=np.float32([0, 0.4, 1.6, 2.5, 100.9])) for code in (2, 3, 6, 7, 9, 10, 11)),
    case("y = Cast<to=3>(x) z = Cast<to=9>(x) w = Cast<to=1>(x)", x=np.int64([-300, -1, 0, 200, 256, 2**40])),
    case("y = CastLike(x, like)", x=X, like=INTEGERS),
    case("y = Clip<min=-0.5, max=0.25>(x) z = Clip<max=0.0>(x)", until=10, x=X),
    case("y = Clip(x, low, high) z = Clip(x, , high) w = Clip(x)", since=11, x=X, low=fixed(-0.5), high=fixed(0.25)),
    case("y = Clip(x, low, high)", since=11, x=X, low=np.array(1, "float32"), high=np.array(-1, "float32")),
    case("y = Clip(x, low)", since=12, x=np.int64([0, 2**62]), low=fixed(2**60 + 1, "int64")),
    case("y = Shrink<bias=0.25, lambd=1.0>(x)", x=X),
    case("y = BitCast<to=6>(x)", x=X),
    case("y = Expm1(x) z = Log1p(x)", x=np.float32([-0.5, 0, 1e-20, 3])),
]
