"""What the example device gets of a model, with the defaults and 32 samples, and its error on inputs it has not seen.

Needs scikit-image and tokenizers.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
from measuring import command_line, first_output, print_header, print_row
from quantization_data import samples_and_tests

import baton
from baton import relay

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from int8_backend import Int8Accelerator

MODELS = ("mobilenetv2", "resnet18", "minilm")
TESTS = 24


def integer_layers(parts: baton.IRModule) -> set[str]:
    """The names of the products in the subgraphs."""
    names = set()

    def visit(node: relay.Expr) -> None:
        if isinstance(node, relay.Call) and getattr(node.op, "name", "") in ("qnn.conv2d", "qnn.dense"):
            names.add(str(node.span))

    for function in parts.functions.values():
        if "Compiler" in function.attrs:
            relay.analysis.post_order_visit(function, visit)
    return names


def measure(name: str, folder: Path, device: baton.Backend) -> None:
    module, (samples, tests) = baton.load(folder / f"{name}.onnx"), samples_and_tests(name, TESTS)
    report = baton.quantize_and_report(module, samples, backend=device, threads=1)
    parts = baton.partition(report.module, [device])
    weighted = [layer for layer in report.layers if layer.operator in ("nn.conv2d", "nn.dense")]
    handed, work = integer_layers(parts), sum(layer.multiply_adds for layer in weighted)
    narrow, wide = (
        sum(layer.multiply_adds for layer in weighted if layer.name in handed and layer.is_int16 == is_wide) / work
        for is_wide in (False, True)
    )
    models = [baton.compile(each, threads=1) for each in (parts, module)]
    actual, expected = np.hstack([[first_output(model, x).ravel() for model in models] for x in tests])
    error = np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()
    print_row(name, len(parts.functions) - 1, *(f"{share:.1%}" for share in (narrow, wide, error)))


def main() -> None:
    parser = command_line(__doc__, MODELS, folder=True)
    parser.add_argument("--int8", action="store_true", help="as a device without int16")
    arguments, device = parser.parse_args(), Int8Accelerator()
    device.arithmetic = dataclasses.replace(device.arithmetic, int16=not arguments.int8)
    print_header(["model"], ["subgraphs", "weights' multiply-adds in int8", "in int16", "error"])
    for name in arguments.names:
        measure(name, arguments.folder, device)


if __name__ == "__main__":
    main()
