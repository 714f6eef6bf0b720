import numpy as np
from frontends.onnx.case import case, fixed, tensor, weight

MEL = {name: fixed(value, "int64") for name, value in {"bands": 20, "n": 256, "rate": 16000}.items()}
SIZE = fixed(9, "int64")
CASES = [
    case("y = DFT(x) z = DFT<inverse=1>(x, n)", x=tensor(2, 4, 6, 2), n=fixed(5, "int64")),
    case("y = DFT<onesided=1>(x, n, a)", since=20, x=tensor(2, 6, 3, 1), n=fixed(8, "int64"), a=fixed(1, "int64")),
    case("y = DFT<onesided=1, inverse=1>(x)", since=20, x=tensor(2, 5, 2)),
    case("y = STFT(x, step, w)", x=tensor(2, ("n", 40), 1), step=fixed(3, "int64"), w=weight(8)),
    case("y = STFT<onesided=0>(x, step, , n)", x=tensor(1, 20, 2), step=fixed(3, "int64"), n=SIZE),
    case("y = HannWindow(n) z = HammingWindow<periodic=0>(n) w = BlackmanWindow(n)", n=np.array(9)),
    case("y = HammingWindow<alpha=0.6, beta=0.3>(n)", since=29, n=SIZE),
    case("y = MelWeightMatrix(bands, n, rate, low, high)", **MEL, low=fixed(20), high=fixed(7600)),
]
