import numpy as np
from frontends.onnx.case import case, fixed, ints, tensor

X = tensor(("n", 3), 4, 5)
PLACES = np.int64([[0, -1], [2, 1], [0, 3]])
ALONG = {"x": tensor(3, 5), "i": np.int64([[1, -1], [0, 0], [4, 2]]), "u": tensor(3, 2)}
REPEATS = tensor(6, 3, 2, dtype="int64", within=(0, 2))
BOXES = {"b": tensor(2, 30, 4, within=(0.1, 1)), "s": tensor(2, 3, 30)}
LIMITS = {"most": np.int64([7]), "iou": fixed([0.3]), "least": fixed([-0.2])}

CASES = [
    case("y = GatherND(x, i)", x=X, i=PLACES),
    case("y = GatherND<batch_dims=1>(x, i)", since=12, x=X, i=PLACES),
    case("y = ScatterND(x, i, u)", x=X, i=PLACES[:2], u=tensor(2, 5)),
    case(
        'y = ScatterND<reduction="add">(x, i, u) z = ScatterND<reduction="max">(x, i, u)',
        since=18,
        x=X,
        i=PLACES,
        u=tensor(3, 5),
    ),
    case("y = Scatter<axis=1>(x, i, u)", until=10, **ALONG),
    case("y = ScatterElements<axis=-1>(x, i, u)", **ALONG),
    case('y = ScatterElements<axis=1, reduction="mul">(x, i, u)', since=16, **ALONG),
    case('y = ScatterElements<axis=1, reduction="mean">(x, i, u)', since=29, **ALONG),
    case(
        'y = TensorScatter(x, u, i) z = TensorScatter<mode="circular">(x, u, j) w = TensorScatter(x, u)',
        x=X,
        u=tensor(("n", 3), 2, 5),
        i=ints(0, 2, 1),
        j=np.int64([3, 0, 6]),
    ),
    case("y = OneHot<axis=1>(i, d, v)", since=11, i=np.int64([[0, -1, 7], [-9, 2, 3]]), d=ints(4), v=fixed([-1, 2])),
    case("y = OneHot(i, d, v)", i=np.float32([0, 2.5]), d=np.float32([3]), v=fixed([0, 1])),
    case("y = EyeLike<k=-1>(x) z = EyeLike<dtype=7>(x)", x=tensor(("n", 3), 4)),
    case("y = ReverseSequence(x, n)", x=X, n=np.int64([3, 0, 1, 2])),
    case("y = NonZero(x)", x=REPEATS),
    case("y = Compress<axis=1>(x, c) z = Compress(x, c)", x=X, c=np.array([True, False, True])),
    case("v, i = TopK<k=2, axis=1>(x)", until=9, x=X),
    case("v, i = TopK<largest=0, axis=0>(x, k) w, j = TopK(x, none)", since=11, x=REPEATS, k=ints(4), none=ints(0)),
    case("v, i = TopK(x, k)", since=10, x=X, k=np.int64([3])),
    case("y, first, which, counts = Unique<sorted=0>(x)", x=tensor(4, 5, dtype="int64")),
    case("y, first, which, counts = Unique<axis=0>(x)", x=tensor(20, 3, dtype="int64", within=(0, 2))),
    case("y = NonMaxSuppression(b, s, most, iou, least) z = NonMaxSuppression(b, s)", **BOXES, **LIMITS),
    case("y = NonMaxSuppression<center_point_box=1>(b, s, most)", **BOXES, most=ints(2**40)),
]
