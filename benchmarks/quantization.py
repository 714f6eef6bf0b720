"""What `baton.quantize` costs with its defaults and 32 samples, on real inputs that it has not seen.

Needs scikit-image, scikit-learn, tokenizers and onnxruntime. Each model is saved as QDQ ONNX, and that file is then run
by Baton and by ONNX Runtime.
"""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from engines import onnxruntime_session
from measuring import Arrays, command_line, first_output
from quantization_data import SAMPLES, samples_and_tests

import baton
from baton import relay

Outputs = Sequence[np.ndarray]
Case = tuple[baton.IRModule, list[Arrays], Iterable[Arrays], Callable[[Outputs, Outputs], str]]  # It ends in a judge.


def resnet18(folder: Path, split: int) -> Case:
    def agreement(actual: Outputs, expected: Outputs) -> str:
        return f"{np.mean(np.argmax(actual, -1) == np.argmax(expected, -1)):.1%} of top-1 answers agree"

    return baton.load(folder / "resnet18.onnx"), *samples_and_tests("resnet18", 1000, split), agreement


def minilm(folder: Path, split: int) -> Case:
    def cosine(actual: Outputs, expected: Outputs) -> str:
        a, b = (np.array([tokens[0].mean(axis=0) for tokens in each]) for each in (actual, expected))
        cosines = np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return f"mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}"

    return baton.load(folder / "minilm.onnx"), *samples_and_tests("minilm", 100), cosine


def digits(folder: Path, split: int) -> Case:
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

    def accuracy(actual: Outputs, expected: Outputs) -> str:
        after, before = (np.mean(np.argmax(each, -1).ravel() == answers) for each in (actual, expected))
        return f"{after:.2%} right, against {before:.2%} in float"

    samples, tests = ([{"pixels": row[None]} for row in rows] for rows in (train[:SAMPLES], test))
    return baton.IRModule.from_expr(y), samples, tests, accuracy


def measure(case: Callable[[Path, int], Case], folder: Path, split: int) -> None:
    module, samples, tests, judge = case(folder, split)
    report = baton.quantize_and_report(module, samples)
    print(f"== {case.__name__}\n{report}")
    with tempfile.TemporaryDirectory() as scratch:
        original, small = folder / f"{case.__name__}.onnx", Path(scratch, "int8.onnx")
        if not original.exists():
            baton.save_onnx(module, original := Path(scratch, "float.onnx"))
        baton.save_onnx(report.module, small)
        print(f"File      {small.stat().st_size / original.stat().st_size:.1%} of the float one")
        session = onnxruntime_session(small, threads=1)
        models = [baton.compile(each, threads=1) for each in (module, small)]
    rows = [[*(first_output(model, x) for model in models), session.run(None, x)[0]] for x in tests]
    expected, in_baton, in_onnxruntime = zip(*rows, strict=True)
    print(f"Held out  on {len(rows)} inputs, {judge(in_baton, expected)}")
    print(f"          in ONNX Runtime, {judge(in_onnxruntime, expected)}\n", flush=True)


def main() -> None:
    cases = {case.__name__: case for case in (resnet18, minilm, digits)}
    parser = command_line(__doc__, cases, folder=True)
    parser.add_argument("--split", type=int, default=0, choices=range(4), help="which photos or digits are seen")
    arguments = parser.parse_args()
    for name in arguments.names:
        measure(cases[name], arguments.folder, arguments.split)


if __name__ == "__main__":
    main()
