"""How `precision="fast"` agrees with float32 on real inputs: the classes of photos, and embeddings of sentences."""

import numpy as np
from measuring import command_line, first_output
from quantization_data import PHOTOS, SAMPLES, crops, sentences

import baton


def main() -> None:
    parser = command_line(__doc__, ["resnet50", "vit", "minilm"], folder=True)
    parser.add_argument("--crops", type=int, default=1000)
    args = parser.parse_args()
    for name in args.names:
        models = [baton.compile(args.folder / f"{name}.onnx", precision=each) for each in ("float32", "fast")]
        samples = sentences()[SAMPLES:] if name == "minilm" else crops(PHOTOS, args.crops, seed=1)
        pairs = ([first_output(model, sample)[0].astype(float) for model in models] for sample in samples)
        if name == "minilm":
            embeddings = ([x.mean(0) / np.linalg.norm(x.mean(0)) for x in pair] for pair in pairs)
            print(f"{name}: the least cosine is {min(a @ b for a, b in embeddings):.7f}")
        else:
            results = np.array([(a.argmax() == b.argmax(), abs(a - b).max() / abs(a).max()) for a, b in pairs])
            print(f"{name}: the same class for {results[:, 0].mean():.1%}; worst error {results[:, 1].max():.1e}")


if __name__ == "__main__":
    main()
