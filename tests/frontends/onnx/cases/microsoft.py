import numpy as np
from frontends.onnx.case import case, ints, tensor, weight

TOKENS = tensor(2, ("s", 3), 16)
NORM = {"x": TOKENS, "k": TOKENS, "g": weight(16), "b": weight(16)}
PROJECTED = {"x": TOKENS, "w": weight(16, 48, within=(-0.4, 0.4)), "b": weight(48)}
CROSS = {"q": tensor(2, 3, 16), "k": tensor(2, 5, 16), "v": tensor(2, 5, 12)}
GROUPED = {"q": tensor(2, 3, 64), "k": tensor(2, 3, 32), "v": tensor(2, 3, 32)}
ANGLES = {"c": weight(12, 8), "s": weight(12, 8)}
IMAGE = {"x": tensor(2, 4, 5, 6), "g": weight(6), "b": weight(6)}
GROUP_NORM = "f = Transpose<perm=[0, 3, 1, 2]>({}) n = GroupNormalization<num_groups=3>(f, g, b) "
GROUP_NORM += "{} = Transpose<perm=[0, 2, 3, 1]>(n)"
HEADS = "num_heads=4, kv_num_heads=2"


def int32(values):
    return np.array(values, "int32")


def past(length, batch=2, size=16):
    return {"pk": tensor(batch, 2, length, size), "pv": tensor(batch, 2, length, size)}


def fused(node, same_as="", **values):
    """`same_as` spells an operator that onnxruntime has only for GPUs with operators that it has for CPUs."""
    return case(node.replace(" = ", " = com.microsoft.", 1), since=21, until=21, same_as=same_as, **values)


CASES = [
    fused("y = Gelu(x)", x=TOKENS),
    *(fused(f"y = {name}(x, b)", x=TOKENS, b=weight(16)) for name in ("BiasGelu", "FastGelu")),
    fused("y = QuickGelu<alpha=1.3>(x)", x=TOKENS),
    fused("y = BiasAdd(x, b, k)", "t = Add(x, b) y = Add(t, k)", x=TOKENS, b=weight(16), k=TOKENS),
    fused(
        "y = BiasSplitGelu(x, b)",
        "t = Add(x, b) l, r = Split<axis=2, num_outputs=2>(t) g = Gelu(r) y = Mul(l, g)",
        x=TOKENS,
        b=weight(16),
    ),
    fused("y = GemmFastGelu(x, w, b)", "p = MatMul(x, w) y = com.microsoft.FastGelu(p, b)", **PROJECTED),
    fused(
        "y = FusedMatMul<alpha=0.5, transA=1, transBatchA=1, transBatchB=1>(a, b)", a=tensor(4, 2, 3), b=tensor(4, 2, 5)
    ),
    fused('y = CDist<metric="euclidean">(a, b)', a=tensor(3, 4), b=weight(5, 4)),
    fused('y = CDist<metric="sqeuclidean">(a, b)', a=tensor(3, 4), b=tensor(5, 4)),
    fused("y = TransposeMatMul<transB=1>(a, b)", a=tensor(2, 3, 4), b=weight(5, 4)),
    fused(
        'y = FusedGemm<transB=1, beta=0.5, activation="LeakyRelu", activation_alpha=0.2>(a, b, c)',
        a=tensor(3, 4),
        b=weight(5, 4),
        c=weight(5),
    ),
    fused(
        'y = FusedConv<activation="Clip", activation_params=[-1.0, 2.0], strides=[2, 1]>(x, w, b, z)',
        x=tensor(1, 3, 5, 4),
        w=weight(2, 3, 1, 2),
        b=weight(2),
        z=tensor(1, 2, 3, 3),
    ),
    fused(
        "y = NhwcConv(x, w)",
        "a = Transpose<perm=[0, 3, 1, 2]>(x) b = Transpose<perm=[0, 3, 1, 2]>(w) c = Conv(a, b) "
        "y = Transpose<perm=[0, 2, 3, 1]>(c)",
        x=tensor(1, 4, 5, 3),
        w=weight(2, 1, 2, 3),
    ),
    case("y, r = SimplifiedLayerNormalization<epsilon=0.1>(x, g)", since=17, x=TOKENS, g=weight(16)),
    fused('y, "", "", t = SkipLayerNormalization(x, k, g, b, c)', c=weight(16), **NORM),
    fused('y, "", "", t = SkipSimplifiedLayerNormalization<epsilon=0.1>(x, k, g, b)', **NORM),
    fused(
        "y, n, t = EmbedLayerNormalization(i, j, w, p, s, g, b, m)",
        i=int32([[1, 6, 2], [0, 3, 3]]),
        j=int32([[0, 0, 1], [0, 1, 1]]),
        m=int32([[1, 1, 0], [1, 1, 1]]),
        w=weight(7, 16),
        p=weight(5, 16),
        s=weight(2, 16),
        g=weight(16),
        b=weight(16),
    ),
    fused("y = GroupNorm<groups=3, activation=0>(x, g, b)", GROUP_NORM.format("x", "y"), **IMAGE),
    fused(
        "y = SkipGroupNorm<groups=3, activation=1>(x, g, b, k)",
        f"t = Add(x, k) {GROUP_NORM.format('t', 'z')} s = Sigmoid(z) y = Mul(z, s)",
        k=tensor(2, 1, 1, 6),
        **IMAGE,
    ),
    fused("y = Attention<num_heads=2, qkv_hidden_sizes=[12, 12, 24]>(x, w, b, m)", m=int32([3, 1]), **PROJECTED),
    fused(
        'y = Attention<num_heads=2, scale=0.2>(x, w, b, m, "", a)',
        m=int32([3, 2, 1, 0]),
        a=tensor(1, 2, 3, 3),
        **PROJECTED,
    ),
    fused(
        "y, n = Attention<num_heads=2, unidirectional=1>(x, w, b, m, p)",
        m=int32([[0, 1, 1, 1, 1], [1, 1, 1, 0, 1]]),
        p=tensor(2, 2, 2, 2, 8),
        **PROJECTED,
    ),
    fused(
        "y, nk, nv = MultiHeadAttention<num_heads=2>(q, k, v, b, m, a)",
        b=weight(44),
        m=int32(np.tri(3, 5, 1)[None].repeat(2, 0)),
        a=tensor(2, 1, 3, 5),
        **CROSS,
    ),
    fused(
        'y, nk, nv = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", pk, pv)',
        **dict.fromkeys("qkv", TOKENS),
        **past(("p", 4), size=8),
    ),
    fused("y = MultiHeadAttention<num_heads=2>(q, pk, pv, b)", q=TOKENS, b=weight(48), **past(4, size=8)),
    fused(
        "y = MultiHeadAttention<num_heads=2>(q, kv)",
        "a, b = Split<axis=3, num_outputs=2>(kv) k = Reshape(a, flat) v = Reshape(b, flat) "
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)",
        q=TOKENS,
        kv=tensor(2, 5, 2, 2, 8),
        flat=ints(2, 5, 16),
    ),
    fused(
        f"y, nk, nv = GroupQueryAttention<{HEADS}, local_window_size=2, softcap=2.0, do_rotary=1>"
        '(q, k, v, "", "", n, t, c, s, p)',
        p=np.array([[7, 2, 9], [1, 2, 3]]),
        **ANGLES,
        n=int32([2, 2]),
        t=weight(dtype="int32", within=(3, 3)),
        **GROUPED,
    ),
    fused(
        f'y, nk, nv = GroupQueryAttention<{HEADS}, do_rotary=1>(q, "", "", pk, pv, n, t, c, s, "", "", sink)',
        q=tensor(2, 1, 128),
        n=int32([4, 2]),
        t=weight(dtype="int32", within=(5, 5)),
        sink=weight(4),
        **past(4),
        **ANGLES,
    ),
    fused(
        f"y, nk, nv = GroupQueryAttention<{HEADS}, do_rotary=1, rotary_interleaved=1>"
        "(q, k, v, pk, pv, n, t, c, s, p, a)",
        q=tensor(1, 3, 64),
        k=tensor(1, 3, 32),
        v=tensor(1, 3, 32),
        a=tensor(1, 4, 3, 5),
        n=int32([4]),
        t=weight(dtype="int32", within=(5, 5)),
        p=np.array([[7, 2, 9]]),
        **past(8, batch=1),
        **ANGLES,
    ),
    fused("y = RotaryEmbedding(x, p, c, s)", x=tensor(2, ("s", 3), 32), p=np.array([4]), **ANGLES),
    fused(
        "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=16>(x, p, c, s)",
        x=tensor(1, 2, 3, 20),
        p=np.array([[5, 0, 11]]),
        **ANGLES,
    ),
]
