"""The float models of MLPerf Tiny with `integer_only`, beside the official int8 files.

Needs scikit-image, ai-edge-litert, espeak-ng and the Arm GCC. The float answers are LiteRT's. Each model is linked for
a Cortex-M0, to find what it needs of libgcc's soft floats.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measuring import command_line
from quantization_data import PHOTOS, pixels, spoken_words

import baton

SAMPLES, TESTS = 100, 2000
MODELS = {
    "resnet": ("image_classification", "pretrainedResnet", "pretrainedResnet_quant"),
    "kws": ("keyword_spotting", "kws_ref_model_float32", "kws_ref_model"),
    "vww": ("visual_wake_words", "vww_96_float", "vww_96_int8"),
}
LINK = "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -Os -nostartfiles -e model_run model.c -o model.elf"


def inputs(name: str, count: int, seed: int) -> list[np.ndarray]:
    if name == "kws":
        return [features[None, ..., None] for features in spoken_words(count, seed)]
    side, top = (32, 1) if name == "resnet" else (96, 255)
    return [image[None] / np.float32(top) for image in pixels(PHOTOS, count, seed, side, smallest=side)]


def in_litert(path: Path, arrays: list[np.ndarray]) -> Iterator[np.ndarray]:
    engine = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    engine.allocate_tensors()
    [given], [result] = engine.get_input_details(), engine.get_output_details()
    for array in arrays:
        is_float = given["dtype"] == np.float32
        engine.set_tensor(
            given["index"], array if is_float else baton.TensorScale(*given["quantization"]).quantize(array)
        )
        engine.invoke()
        scores = engine.get_tensor(result["index"])
        yield scores if is_float else baton.TensorScale(*result["quantization"]).dequantize(scores)


def firmware(model: baton.IRModule | Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        arena = baton.export_c(model, folder)["arena_bytes"]
        subprocess.run(LINK.split(), cwd=folder, check=True)
        symbols, sizes = (
            subprocess.run(
                [f"arm-none-eabi-{tool}", "model.elf"], cwd=folder, check=True, capture_output=True, text=True
            )
            for tool in ("nm", "size")
        )
    helpers = re.findall(r"__aeabi_(?:[fd]\w+|\w+2[fd])\b", symbols.stdout)
    return f"arena {arena:,}, flash {int(sizes.stdout.split()[6]):,}, {len(helpers)} float helpers"


def measure(name: str, tiny: Path, split: int) -> None:
    task, *stems = MODELS[name]
    original, official = (tiny / "benchmark/training" / task / "trained_models" / f"{stem}.tflite" for stem in stems)
    module, tests = baton.load(original), inputs(name, TESTS, 2 * split + 1)
    key = module["main"].params[0].name_hint
    small = baton.quantize(module, [{key: array} for array in inputs(name, SAMPLES, 2 * split)], integer_only=True)
    model, scales = baton.compile(small), baton.tensor_scales(small)
    ours = [scales.dequantize(model.run(scales.quantize({key: array}))).popitem()[1] for array in tests]
    expected = np.concatenate(list(in_litert(original, tests)))
    for label, source, scores in (("integer_only", small, ours), ("official", official, in_litert(official, tests))):
        actual = np.concatenate(list(scores))
        agreement = np.mean(actual.argmax(-1) == expected.argmax(-1))
        error = np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()
        print(f"{name:7}{label:13}{agreement:.2%} agree, error {error:.1%}, {firmware(source)}", flush=True)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("tiny", type=Path, help="a checkout of github.com/mlcommons/tiny")
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--split", type=int, default=0, help="draws other samples and tests")
    arguments = parser.parse_args()
    for name in arguments.models:
        measure(name, arguments.tiny, arguments.split)


if __name__ == "__main__":
    main()
