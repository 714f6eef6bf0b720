import numpy as np
from frontends.onnx.case import case, fixed, ints, tensor

X = tensor(2, 3, 4)
ANY_X = tensor(("n", 2), ("m", 3), 4)
FAR = 2**63 - 1
SLICES = [(1, FAR, 1), (-2, -1, 1), (0, 100, 2), (-1, -FAR, -1), (100, 0, -2), (2, 1, 1), (-5, -FAR, -1), (-2, -9, -1)]
SLICES += [(1, FAR, -1), (-1, 2**31 - 1, -2)]
MODES = {"constant": 11, "edge": 11, "reflect": 11, "wrap": 19}


def scalar(value):
    return fixed(value, "int64")


CASES = [
    case("y = Constant<value=float[2] {1.5, -2.0}>()"),
    case(
        "a = Constant<value_float=1.5>() b = Constant<value_floats=[1.0, 2.0]>()"
        "c = Constant<value_int=3>() d = Constant<value_ints=[4, 5]>()",
        since=12,
    ),
    case("y = ConstantOfShape(s) z = ConstantOfShape<value=int32[1] {7}>(s)", s=ints(2, 3)),
    case("s = Shape(x) y = ConstantOfShape<value=float[1] {2.0}>(s)", x=ANY_X),
    *(
        case("y = Range(a, b, c)", a=scalar(a), b=scalar(b), c=scalar(c))
        for a, b, c in [(1, 8, 3), (5, -2, -2), (3, 1, 1)]
    ),
    case("y = Range(a, b, c)", a=fixed(0), b=fixed(1), c=fixed(0.1)),
    case("y = Range(a, b, c)", a=fixed(0.1), b=fixed(1.1), c=fixed(0.25)),
    case("n = Size(x) y = Range(a, n, c)", x=ANY_X, a=scalar(1), c=scalar(5)),
    case("y = Identity(x) z = Identity(x)", x=X),
    *(case("y = Shape(x) z = Size(x)", x=x) for x in (X, ANY_X, tensor())),
    case("y = Shape<start=1>(x) z = Shape<start=-9, end=-1>(x)", since=15, x=ANY_X),
    *(case("y = Reshape(x, s)", x=x, s=s) for x in (X, ANY_X) for s in (ints(0, -1), ints(-1, 0, 2), ints(4, 6))),
    case("y = Reshape<allowzero=1>(x, s)", since=14, x=tensor(2, 0), s=ints(0, 5)),
    case("y = Reshape(x, s)", x=tensor(1, 1), s=ints()),
    case(
        "s = Shape(x) n = Gather(s, first) m = Mul(n, two) t = Concat<axis=0>(m, rest) y = Reshape(x, t)",
        x=ANY_X,
        first=ints(1),
        two=ints(2),
        rest=ints(-1),
    ),
    case("y = Flatten(x) z = Flatten<axis=0>(x) w = Flatten<axis=3>(x)", x=ANY_X),
    case("y = Flatten<axis=-1>(x)", since=11, x=X),
    case("y = Squeeze(x) z = Squeeze<axes=[2]>(x) w = Unsqueeze<axes=[4, 0]>(x)", until=12, x=tensor(1, 3, 1)),
    case(
        "y = Squeeze(x) z = Squeeze(x, a) w = Unsqueeze(x, b)", since=13, x=tensor(1, 3, 1), a=ints(-1), b=ints(-1, 1)
    ),
    case("y = Transpose(x) z = Transpose<perm=[1, 2, 0]>(x)", x=X),
    case("y = Expand(x, s)", x=tensor(3, 1), s=ints(2, 1, 4)),
    case("y = Expand(x, s)", x=ANY_X, s=ints(1)),
    *(case("y = Tile(x, r)", x=x, r=ints(2, 1, 3)) for x in (X, ANY_X)),
    case("y = Concat<axis=1>(x, e, z, x)", x=X, e=tensor(2, 0, 4), z=tensor(2, 1, 4)),
    case("y = Concat<axis=-2>(x, z)", since=11, x=ANY_X, z=tensor(("n", 2), ("k", 5), 4)),
    case("a, b = Split<axis=2>(x)", until=17, x=X),
    case("a, b = Split<axis=1, split=[1, 2]>(x)", until=12, x=X),
    case("a, b, c = Split<axis=-1>(x, s)", since=13, x=ANY_X, s=ints(1, 0, 3)),
    *(case("a, b, c = Split<num_outputs=3>(x)", since=18, x=x) for x in (tensor(7), tensor(("n", 7)))),
    case("y = Slice<starts=[1, -3], ends=[9, -1], axes=[0, 2]>(x) z = Slice<starts=[1], ends=[2]>(x)", until=9, x=X),
    case("y = Slice(x, a, b)", since=10, x=X, a=ints(1, 0), b=ints(2, -1)),
    *(
        case("y = Slice(x, a, b, axes, c)", since=10, x=x, a=ints(a), b=ints(b), c=ints(c), axes=ints(1))
        for x in (X, ANY_X)
        for a, b, c in SLICES
    ),
    case("y = Gather<axis=1>(x, i)", x=ANY_X, i=np.int64([[0, -1], [2, -3]])),
    case("y = Gather(x, i)", x=X, i=np.array(1, "int32")),
    case("y = GatherElements<axis=1>(x, i)", x=tensor(3, 4), i=np.int64([[0, -1], [3, -4]])),
    case(
        'y = Pad<pads=[0, 1, 2, 0, 0, 1], value=1.5>(x) z = Pad<pads=[0, 1, 2, 0, 0, 1], mode="edge">(x)', until=10, x=X
    ),
    *(
        case(f'y = Pad<mode="{mode}">(x, p)', since=since, x=x, p=p)
        for mode, since in MODES.items()
        for x, p in [(ANY_X, ints(0, 1, 2, 0, 2, 1)), (tensor(2, 6), ints(0, -2, 0, 3))]
    ),
    case("y = Pad(x, p, v, axes)", since=18, x=X, p=ints(1, 2), v=tensor(), axes=ints(-2)),
    case("y = Trilu(x) z = Trilu<upper=0>(x, k)", x=ANY_X, k=np.array(-1, "int64")),
    case("y = Trilu(x, k)", x=tensor(3, 4, dtype="bool"), k=scalar(1)),
]
