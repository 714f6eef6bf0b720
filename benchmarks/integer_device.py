"""What the example device gets of a model, with the defaults and 32 samples, and its error on inputs it has not seen.

Usage: integer_device.py MODELS_DIR [mobilenetv2] [resnet18] [minilm] [--int8]

MODELS_DIR is what export_models.py wrote. Needs scikit-image and tokenizers.
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path

import numpy as np
from quantization_data import PHOTOS, crops, sentences

import baton
from baton import relay

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from int8_backend import Int8Accelerator

MODELS = ("mobilenetv2", "resnet18", "minilm")
TESTS = 24


def inputs(name):
    if name == "minilm":
        samples, tests = sentences()
        return samples, tests[:TESTS]
    seen = PHOTOS[::4]
    return crops(seen, 32, seed=0), list(crops([photo for photo in PHOTOS if photo not in seen], TESTS, seed=1))


def integer_layers(parts):
    """The names of the products in the subgraphs."""
    names = set()

    def visit(node):
        if isinstance(node, relay.Call) and getattr(node.op, "name", "") in ("qnn.conv2d", "qnn.dense"):
            names.add(str(node.span))

    for function in parts.functions.values():
        if "Compiler" in function.attrs:
            relay.analysis.post_order_visit(function, visit)
    return names


def measure(name, folder, device):
    module, (samples, tests), start = baton.load(folder / f"{name}.onnx"), inputs(name), time.process_time()
    report = baton.quantize_and_report(module, samples, backend=device, threads=1)
    parts, seconds = baton.partition(report.module, [device]), time.process_time() - start
    weighted = [layer for layer in report.layers if layer.operator in ("nn.conv2d", "nn.dense")]
    handed, work = integer_layers(parts), sum(layer.multiply_adds for layer in weighted)
    narrow, wide = (
        sum(layer.multiply_adds for layer in weighted if layer.name in handed and layer.is_int16 == is_wide) / work
        for is_wide in (False, True)
    )
    actual, expected = (
        np.concatenate([next(iter(model.run(x).values())).ravel() for x in tests])
        for model in (baton.compile(each, threads=1) for each in (parts, module))
    )
    print(
        f"{name}: {len(parts.functions) - 1} subgraphs, with {narrow:.1%} of the weights' multiply-adds in int8 and "
        f"{wide:.1%} in int16. The error is {report.error:.1%} on the samples, and on the device "
        f"{np.sqrt(np.mean((actual - expected) ** 2)) / expected.std():.1%} on others. It took {seconds:.0f} s.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description="Run models on the example device.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--int8", action="store_true", help="as a device without int16")
    arguments, device = parser.parse_args(), Int8Accelerator()
    device.arithmetic = dataclasses.replace(device.arithmetic, int16=not arguments.int8)
    for name in arguments.names or MODELS:
        measure(name, arguments.folder, device)


if __name__ == "__main__":
    main()
