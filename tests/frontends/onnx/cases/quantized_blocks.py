import ml_dtypes
import numpy as np
from frontends.onnx.case import Weight, case, fixed, tensor, weight

X = tensor(("batch", 2), 3, 70)
IDS = np.int64([[4, 0, -1], [2, 2, -5]])


def packed(*shape):
    return weight(*shape, dtype="uint8", within=(0, 256))


def nibbles(dtype, *shape):
    codes = np.random.default_rng(0).integers(0, 16, shape) - (8 if dtype == "int4" else 0)
    return Weight(codes.astype(getattr(ml_dtypes, dtype)))


def n_bits(inputs, bits=4, block=32, x=X, depth=70, **values):
    blocks, attributes = -(-depth // block), f"K={depth}, N=21, bits={bits}, block_size={block}"
    values = {"b": packed(21, blocks, block * bits // 8), "s": weight(21, blocks), **values}
    return case(f"y = com.microsoft.MatMulNBits<{attributes}>(x, b, s{inputs})", since=21, until=21, x=x, **values)


def gather(attributes, inputs="", **values):
    nodes = f"y = com.microsoft.GatherBlockQuantized<block_size=16, {attributes}>(t, i, s{inputs})"
    return case(nodes, since=21, until=21, i=IDS, **values)


def dequantized(user, axis, block=16, **values):
    return case(
        f"w = DequantizeLinear<axis={axis}, block_size={block}>(q, s, z) y = {user}", since=21, until=21, **values
    )


ALONG_K = {"q": nibbles("int4", 70, 21), "s": weight(5, 21), "z": nibbles("int4", 5, 21), "x": X}
ALONG_N = {"q": nibbles("uint4", 70, 21), "s": weight(70, 2), "z": nibbles("uint4", 70, 2)}

CASES = [
    n_bits(""),
    n_bits("", x=tensor(70), block=128),
    n_bits(", z, , c", z=packed(21, 2), c=weight(21)),
    n_bits(", z", z=weight(21, 3, within=(6, 9))),
    n_bits(", z", bits=8, block=16, z=packed(21, 5)),
    n_bits(", z", bits=2, block=16, z=packed(21, 2)),
    n_bits(", , g", g=fixed(np.arange(96) % 3, "int32"), x=tensor(2, 96), depth=96),
    n_bits("", b=tensor(21, 3, 16, dtype="uint8", within=(0, 256))),
    gather("bits=4", t=packed(5, 16), s=weight(5, 2)),
    gather("bits=4", ", z", t=packed(5, 20), s=weight(5, 3), z=packed(5, 2)),
    gather("bits=8, quantize_axis=2", ", z", t=packed(5, 2, 32), s=weight(5, 2, 2), z=packed(5, 2, 2)),
    gather("quantize_axis=1", t=nibbles("uint4", 5, 40), s=weight(5, 3)),
    gather("quantize_axis=0, gather_axis=1", ", z", t=nibbles("int4", 20, 5), s=weight(2, 5), z=nibbles("int4", 2, 5)),
    dequantized("MatMul(x, w)", 0, **ALONG_K),
    dequantized("MatMul(x, w)", 1, **ALONG_N, x=X),
    dequantized("Gather(w, i)", 1, **ALONG_N, i=IDS),
    dequantized("Add(w, x)", 1, **ALONG_N, x=tensor(21)),
    dequantized("MatMul(x, w)", 0, 35, q=packed(70, 21), s=weight(2, 21), z=packed(2, 21), x=X),
]
