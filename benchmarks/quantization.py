"""What `baton.quantize` costs with its defaults and 32 samples, on real inputs that it has not seen.

Usage: quantization.py MODELS_DIR [resnet18] [minilm] [digits] [--split N]

MODELS_DIR is what export_models.py wrote. Needs scikit-image, scikit-learn, tokenizers and onnxruntime. Each model is
saved as QDQ ONNX, and that file is then run by Baton and by ONNX Runtime.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from quantization_data import PHOTOS, crops, sentences

import baton
from baton import relay

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SAMPLES = 32


def resnet18(folder, split):
    """A quarter of the photos give the samples, and the others 1,000 crops."""
    seen = PHOTOS[split::4]

    def agreement(actual, expected):
        return f"{np.mean(np.argmax(actual, -1) == np.argmax(expected, -1)):.1%} of top-1 answers agree"

    tests = crops([name for name in PHOTOS if name not in seen], 1000, seed=1)
    return baton.load(folder / "resnet18.onnx"), crops(seen, SAMPLES, seed=0), tests, agreement


def minilm(folder, split):
    def cosine(actual, expected):
        a, b = (np.array([tokens[0].mean(axis=0) for tokens in each]) for each in (actual, expected))
        cosines = np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return f"mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}"

    return baton.load(folder / "minilm.onnx"), *sentences(), cosine


def digits(folder, split):
    """A perceptron with two hidden layers, trained on half of scikit-learn's digits and tested on the rest."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    pixels, labels = load_digits(return_X_y=True)
    train, test, known, answers = train_test_split(np.float32(pixels / 16), labels, test_size=0.5, random_state=split)
    network = MLPClassifier((128, 64), max_iter=500, random_state=0).fit(train, known)
    y = relay.var("pixels", shape=(1, 64))
    for number, (weight, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        y = relay.nn.dense(relay.nn.relu(y) if number else y, relay.const(weight.T)) + relay.const(bias)

    def accuracy(actual, expected):
        after, before = (np.mean(np.argmax(each, -1).ravel() == answers) for each in (actual, expected))
        return f"{after:.2%} right, against {before:.2%} in float"

    samples, tests = ([{"pixels": row[None]} for row in rows] for rows in (train[:SAMPLES], test))
    return baton.IRModule.from_expr(y), samples, tests, accuracy


def measure(case, folder, split):
    import onnxruntime

    module, samples, tests, judge = case(folder, split)
    start = time.perf_counter()
    report = baton.quantize_and_report(module, samples)
    print(f"== {case.__name__}, quantized and timed in {time.perf_counter() - start:.0f} s\n{report}")
    with tempfile.TemporaryDirectory() as scratch:
        original, small = folder / f"{case.__name__}.onnx", Path(scratch, "int8.onnx")
        if not original.exists():
            baton.save_onnx(module, original := Path(scratch, "float.onnx"))
        baton.save_onnx(report.module, small)
        print(f"File      {small.stat().st_size / original.stat().st_size:.1%} of the float one")
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(small, settings)
        models = [baton.compile(each, threads=1) for each in (module, small)]
    rows = [[*(next(iter(model.run(x).values())) for model in models), session.run(None, x)[0]] for x in tests]
    expected, in_baton, in_onnxruntime = zip(*rows, strict=True)
    print(f"Held out  on {len(rows)} inputs, {judge(in_baton, expected)}")
    print(f"          in ONNX Runtime, {judge(in_onnxruntime, expected)}\n", flush=True)


def main():
    cases = {case.__name__: case for case in (resnet18, minilm, digits)}
    parser = argparse.ArgumentParser(description="Measure the accuracy of int8 models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(cases))
    parser.add_argument("--split", type=int, default=0, choices=range(4), help="which photos or digits are seen")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(cases):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    for name in arguments.names or cases:
        measure(cases[name], arguments.folder, arguments.split)


if __name__ == "__main__":
    main()
