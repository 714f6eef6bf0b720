"""How well `precision="fast"` agrees with float32 on real inputs: the classes of photos, and embeddings of sentences.

Usage: fast_agreement.py MODELS_DIR [NAME...]
"""

import argparse
from pathlib import Path

import numpy as np
from quantization_data import PHOTOS, crops, sentences

import baton

CROPS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare fast precision with float32 on real inputs.")
    parser.add_argument("folder", type=Path, help="holds the files of export_models.py")
    parser.add_argument("names", nargs="*", default=["resnet50", "vit", "minilm"])
    args = parser.parse_args()
    for name in args.names:
        models = [baton.compile(args.folder / f"{name}.onnx", precision=each) for each in ("float32", "fast")]
        samples = sentences()[1] if name == "minilm" else crops(PHOTOS, CROPS, seed=1)
        pairs = ([next(iter(model.run(sample).values()))[0].astype(float) for model in models] for sample in samples)
        if name == "minilm":
            embeddings = ([x.mean(0) / np.linalg.norm(x.mean(0)) for x in pair] for pair in pairs)
            print(f"{name}: the least cosine is {min(a @ b for a, b in embeddings):.7f}")
        else:
            results = np.array([(a.argmax() == b.argmax(), abs(a - b).max() / abs(a).max()) for a, b in pairs])
            print(f"{name}: the same class for {results[:, 0].mean():.1%}; worst error {results[:, 1].max():.1e}")


if __name__ == "__main__":
    main()
