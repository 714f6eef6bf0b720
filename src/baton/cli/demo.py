"""`baton demo`: the whole job on a built-in network, with nothing to download."""

import statistics
import time

import numpy as np

from baton.base import dims, target
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.cli import console, opening
from baton.cli.report import timing
from baton.cli.report.overview import Overview
from baton.cli.report.quantization import quantize_and_report
from baton.cli.report.terminal import count, duration
from baton.cli.zoo import DIRECTIONS, SIDE, StandIn, network, stripes
from baton.compiler.options import Options
from baton.ops import interpreter
from baton.runtime import CompiledModel
from baton.transforms.offload.calibration import calibrate
from baton.transforms.offload.partitioning.partition import partition

_TOLERANCE = 1e-3
_SAMPLES = 32


def run_demo(threads: int | None, tests: int = 400) -> None:
    """The two networks are compared on `tests` pictures."""
    console.say(f"Network   a small ResNet that tells {DIRECTIONS} directions of stripes, in {SIDE} x {SIDE} pictures")
    module, machine = network(), target.host()
    samples = [{"image": picture} for picture in stripes(_SAMPLES, seed=1)[0]]

    start = time.perf_counter()
    compiled = opening.compile_module(module, Options(machine))
    model, seconds = CompiledModel(compiled, threads), time.perf_counter() - start
    actual, expected = model.run(samples[0])["scores"], interpreter.run(module, samples[0])["scores"]
    if not (error := np.abs(actual - expected).max() / np.abs(expected).max()) <= _TOLERANCE:
        raise BatonError(f"the compiled network differs from the interpreter by {error:.1e} of its largest output")
    work = sum(dims.evaluate(step.flops, {}) for step in compiled.steps)
    rate = work / statistics.median(timing.repeat(lambda: model.run(samples[0]), None, 0.03)) / 1e9
    console.say(f"Float     {count(len(compiled.steps), 'kernel')} for {machine.cpu}, compiled in {duration(seconds)}")
    console.say(f"          it runs at {rate:.0f} GFLOP/s, and matches the NumPy interpreter to {error:.0e}")

    parts = partition(module, [StandIn()], withhold=["head"])
    console.say(f"Partition {Overview(parts).headline()}")
    console.say("          npu stands in for an accelerator, and runs on this CPU")

    with console.progress_bar() as progress:
        calibration = calibrate(parts, samples, threads=threads, progress=progress)
    for name, boundary in calibration.subgraphs.items():
        entering, leaving = (f"{each[0].min:.2f} to {each[0].max:.2f}" for each in (boundary.inputs, boundary.outputs))
        console.say(f"Calibrate on {_SAMPLES} pictures, {name} takes {entering} and gives {leaving}")

    with console.progress_bar() as progress:
        report = quantize_and_report(parts, samples, threads=threads, progress=progress)
    console.say("Quantize  the offloaded layers\n")
    console.show(report)

    small = CompiledModel(opening.compile_module(report.module, Options(machine), calibration=calibration), threads)
    console.say("\nCompile   the int8 subgraph for npu, and the rest for the host")
    pictures, labels = stripes(tests, seed=2)
    before, after = _answers(model, pictures), _answers(small, pictures)
    console.say(
        f"Compare   on {tests} new pictures, float gets {np.mean(before == labels):.1%} right and int8 "
        f"{np.mean(after == labels):.1%}; they agree on {np.mean(before == after):.1%}"
    )
    console.say("\nFor a model of your own: baton run model.onnx --inputs in.npz --output out.npz")
    console.say("                         baton quantize model.onnx --data samples/ --output model.int8.onnx")


def _answers(model: CompiledModel, pictures: Array) -> Array:
    return np.array([model.run({"image": picture})["scores"].argmax() for picture in pictures])
