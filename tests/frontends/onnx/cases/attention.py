import numpy as np
from frontends.onnx.case import case, tensor

GROUPED = {"q": tensor(2, 4, 3, 8), "k": tensor(2, 2, 5, 8), "v": tensor(2, 2, 5, 6)}
FLAT = {"q": tensor(2, ("s", 3), 32), "k": tensor(2, ("s", 3), 16), "v": tensor(2, ("s", 3), 16)}
PAST = {"pk": tensor(2, 2, ("p", 4), 8), "pv": tensor(2, 2, ("p", 4), 8)}
ONE_ROW_HIDDEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
ANGLES = {"c": tensor(9, 2), "s": tensor(9, 2), "p": np.array([[0, 8, 3], [1, 2, 2]])}

CASES = [
    case('y, "", "", w = Attention<qk_matmul_output_mode=3>(q, k, v, m)', m=ONE_ROW_HIDDEN, **GROUPED),
    case(
        'y, "", "", w = Attention<scale=0.7, softcap=1.5, qk_matmul_output_mode=2>(q, k, v, m)',
        m=tensor(4, 3, 5),
        **GROUPED,
    ),
    case('y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, "", pk, pv)', **FLAT, **PAST),
    case(
        'y = Attention<is_causal=1, left_window_size=1>(q, k, v, m, "", "", n)',
        since=26,
        m=tensor(3, 4),
        n=np.array([4, 2]),
        **GROUPED,
    ),
    case("y = RotaryEmbedding(x, c, s)", x=tensor(2, 4, 3, 8), c=tensor(2, 3, 4), s=tensor(2, 3, 4)),
    case(
        "y = RotaryEmbedding<num_heads=2, interleaved=1, rotary_embedding_dim=4>(x, c, s, p)",
        x=tensor(2, 3, 16),
        **ANGLES,
    ),
]
