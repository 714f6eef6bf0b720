"""resnet18 on VTA's simulator: its time, exactness and top-1 agreement; and what tuning does to its layers' cycles.

Usage: vta.py MODELS_DIR [network] [tuning] [--crops N] [--trials N]

MODELS_DIR is what export_models.py wrote. Needs scikit-image.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from quantization_data import PHOTOS, crops

import baton
from baton import autotvm, relay, vta

SAMPLES, SIMULATED = 32, 4


def count(name, functions):
    return sum(relay.analysis.list_op_freqs(baton.IRModule.from_expr(each)).get(name, 0) for each in functions)


def logits(model, image):
    [result] = model.run(image).values()
    return result


def network(module, quantized, unseen, arguments):
    start = time.perf_counter()
    parts = baton.partition(quantized, ["vta"])
    on_device = baton.compile(parts)
    print(f"Partitioned and compiled in {time.perf_counter() - start:.0f} s")
    offloaded = [function for name, function in parts.functions.items() if name.name_hint != "main"]
    for name in ("nn.conv2d", "nn.dense"):
        print(f"{name}: {count(name, offloaded)} of {count(name, [quantized['main']])} on VTA")

    in_float, on_cpu = baton.compile(module), baton.compile(quantized)
    for image in crops(unseen, SIMULATED, seed=2):
        vta.simulator.clear_stats()
        start, result = time.perf_counter(), logits(on_device, image)
        seconds = time.perf_counter() - start
        print(f"{seconds:.1f} s an image; the same bits as on the CPU: {np.array_equal(result, logits(on_cpu, image))}")
    print(vta.simulator.stats())

    pairs = [(logits(on_cpu, image)[0], logits(in_float, image)[0]) for image in crops(unseen, arguments.crops, seed=1)]
    actual, expected = map(np.array, zip(*pairs, strict=True))
    best = expected.argmax(axis=1)
    among_five = (np.argsort(-actual, axis=1)[:, :5] == best[:, None]).any(axis=1)
    print(
        f"Of {len(best)} crops, run on the CPU, {np.mean(actual.argmax(axis=1) == best):.1%} agree with float in top-1"
    )
    print(f"Float's answer is in the top 5 for {among_five.mean():.1%}")


def cycles(task, config, **changes):
    stored = config.to_json_dict()
    stored["entity"] = [(name, kind, changes.get(name, value)) for name, kind, value in stored["entity"]]
    return vta.estimate_cycles(*task.instantiate(autotvm.ConfigEntity.from_json_dict(stored)))


def tuning(module, quantized, unseen, arguments):
    """The plain schedule has one thread, and does one row of one block of output channels at a time."""
    target, runner = vta.get_env().target, autotvm.EstimateRunner(vta.estimate_cycles, timeout=60)
    print("data, kernel, stride: the cycles of the plain schedule, of it with two threads, of the default, and tuned")
    for task in autotvm.task.extract_from_program(quantized, None, target, ops=[relay.op.get("nn.conv2d")]):
        (_, data, _), (_, kernel, _), (stride, _) = task.args[:3]
        with target:
            default = vta.estimate_cycles(*task.func(*task.args))
        tuner = autotvm.tuner.GATuner(task, pop_size=12)
        tuner.tune(arguments.trials, autotvm.measure_option("local", runner))
        best = tuner.best_config
        row = {"tile_h": [-1, 1], "tile_w": [-1, data[3] // stride], "tile_ci": [-1, data[1]], "tile_co": [-1, 1]}
        plain = [cycles(task, best, **row, oc_nthread=threads, h_nthread=1) for threads in (1, 2)]
        print(
            f"{data[1:4]} {kernel[:4]} {stride}:",
            *(f"{n:,}" for n in (*plain, default, cycles(task, best))),
            flush=True,
        )


def main():
    cases = {case.__name__: case for case in (network, tuning)}
    parser = argparse.ArgumentParser(description="Measure resnet18 on the VTA simulator.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(cases))
    parser.add_argument("--crops", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=36)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(cases):
        parser.error(f"unknown measurements: {', '.join(sorted(unknown))}")
    module, seen = baton.load(arguments.folder / "resnet18.onnx"), PHOTOS[::4]
    quantized = baton.quantize(module, crops(seen, SAMPLES, seed=0), backend="vta")
    for name in arguments.names or cases:
        cases[name](module, quantized, [photo for photo in PHOTOS if photo not in seen], arguments)


if __name__ == "__main__":
    main()
