import numpy as np
from frontends.onnx.case import case, fixed, ints, tensor

X = tensor(2, 3, 5, within=(0.5, 2))
KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
TIES = np.float32([[1, 3, 3, 0, 0], [2, 2, 2, 2, 2]])


def forms(op):
    moved = 13 if op == "ReduceSum" else 18  # When the axes became an input.
    yield case(f"y = {op}<axes=[0, 2], keepdims=0>(x)", until=moved - 1, x=X)
    yield case(f"y = {op}<keepdims=0>(x, axes)", since=moved, x=X, axes=ints(-1, 0))
    yield case(f"y = {op}(x)", x=X)


CASES = [
    *(form for kind in KINDS for form in forms(f"Reduce{kind}")),
    case("y = ReduceSum<noop_with_empty_axes=1>(x, axes) z = ReduceSum(x, axes)", since=13, x=X, axes=ints()),
    case("y = ReduceSum(x, axes) z = ReduceProd(x, axes)", since=18, x=tensor(2, 0), axes=ints(1)),
    case("y = ReduceMean<axes=[1]>(x)", until=17, x=tensor(("n", 2), ("m", 19))),
    case("y = ReduceLogSumExp<axes=[1]>(x)", until=17, x=np.float32([[1000, 1001], [-1000, -np.inf]])),
    *(
        case(f"y = Reduce{kind}<axes=[1]>(x)", until=17, x=np.int32([[3, 4, 12], [1, 2, 5]]))
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Mean")
    ),
    # The squares and the sum are too large for half precision, and the results are not.
    case("y = ReduceL2(x)", x=np.float16([300, 400])),
    case("y = ReduceLogSum(x)", x=np.float16([60000, 50000])),
    case("y = ReduceMax(x, axes)", since=20, x=tensor(9, 2, dtype="bool"), axes=ints(1)),
    *(case(f"y = {op}(x) z = {op}<axis=1, keepdims=0>(x)", x=TIES) for op in ("ArgMax", "ArgMin")),
    *(case(f"y = {op}<axis=-1, select_last_index=1>(x)", since=12, x=TIES) for op in ("ArgMax", "ArgMin")),
    *(
        case(f"y = {op}{axis}(x)", x=tensor(2, 3, 5))
        for op in ("Softmax", "LogSoftmax")
        for axis in ("", "<axis=0>", "<axis=2>")
    ),
    case("y = Softmax(x)", x=np.float32([[1000, 1001, -np.inf]])),
    case("y = Hardmax(x) z = Hardmax<axis=0>(x)", x=TIES),
    case("y = CumSum(x, a) z = CumSum<reverse=1, exclusive=1>(x, a)", x=tensor(2, ("n", 3), 5), a=ints(-2)),
    case("y = CumProd<reverse=1>(x, a)", x=X, a=fixed(2, "int64")),
    case("y = LogCumSumExp<axis=1>(x)", x=np.float32([[-np.inf, -np.inf, 1, 2, 1000], [0, -1000, np.inf, np.inf, 1]])),
]
