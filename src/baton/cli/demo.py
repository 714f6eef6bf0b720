"""`baton demo`: the whole job on a built-in network, with nothing to download."""

import statistics
import time

import numpy as np

from baton import dims, interpreter, target
from baton.cli import console, opening
from baton.errors import BatonError
from baton.report import timing
from baton.report.terminal import count, duration
from baton.runtime import CompiledModel
from baton.zoo.demo import resnet18

_TOLERANCE = 1e-3


def run_demo(threads: int | None) -> None:
    module, machine = resnet18(), target.host()
    inputs = {"image": np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)}
    console.say("Network   ResNet-18 with random weights, on one 224 x 224 image")

    start = time.perf_counter()
    compiled = opening.compile_module(module, machine, exact=False)
    model, seconds = CompiledModel(compiled, threads), time.perf_counter() - start
    console.say(f"Compiled  {count(len(compiled.steps), 'kernel')} for {machine.cpu} in {duration(seconds)}")

    actual, expected = model.run(inputs)["scores"], interpreter.run(module, inputs)["scores"]
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= _TOLERANCE:
        raise BatonError(f"the compiled network differs from the interpreter by {error:.1e} of its largest output")
    console.say(f"Checked   it matches the NumPy interpreter to {error:.0e} of the largest output")

    times = timing.measure(model, inputs)
    rate = sum(dims.evaluate(step.flops, {}) for step in compiled.steps) / statistics.median(times) / 1e9
    console.say(f"Speed     {timing.latency(times, model.threads)}: {rate:.0f} GFLOP/s")
    console.say("\nFor a model of your own: baton run model.onnx --inputs in.npz --output out.npz")
