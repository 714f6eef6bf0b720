"""resnet18 on VTA's simulator: its exactness and top-1 agreement; and what tuning does to its layers' cycles.

Needs scikit-image.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from measuring import Arrays, command_line, first_output, print_header, print_row
from quantization_data import samples_and_tests

import baton
from baton import autotvm, relay, vta

SIMULATED = 4


def count(name: str, functions: Iterable[relay.Function]) -> int:
    return sum(relay.analysis.list_op_freqs(baton.IRModule.from_expr(each)).get(name, 0) for each in functions)


def network(module: baton.IRModule, quantized: baton.IRModule, images: Iterable[Arrays]) -> None:
    parts = baton.partition(quantized, ["vta"])
    offloaded = [function for name, function in parts.functions.items() if name.name_hint != "main"]
    for name in ("nn.conv2d", "nn.dense"):
        print(f"{name}: {count(name, offloaded)} of {count(name, [quantized['main']])} on VTA")

    on_device, on_cpu, in_float = map(baton.compile, (parts, quantized, module))
    rows = []
    for number, image in enumerate(images):
        rows.append([first_output(model, image)[0] for model in (on_cpu, in_float)])
        if number < SIMULATED:
            vta.simulator.clear_stats()
            print(f"The same bits as on the CPU: {np.array_equal(first_output(on_device, image)[0], rows[-1][0])}")
    print(vta.simulator.stats())

    actual, expected = np.swapaxes(rows, 0, 1)
    found = np.argsort(-actual, axis=1, kind="stable")[:, :5] == expected.argmax(axis=1)[:, None]
    print(f"Of {len(rows)} crops, run on the CPU, {found[:, 0].mean():.1%} agree with float in top-1")
    print(f"Float's answer is in the top 5 for {found.any(axis=1).mean():.1%}")


def cycles(task: Any, config: autotvm.ConfigEntity, **changes: object) -> int:
    stored = config.to_json_dict()
    stored["entity"] = [(name, kind, changes.get(name, value)) for name, kind, value in stored["entity"]]
    return vta.estimate_cycles(*task.instantiate(autotvm.ConfigEntity.from_json_dict(stored)))


def tuning(quantized: baton.IRModule, trials: int) -> None:
    """The plain schedule has one thread, and does one row of one block of output channels at a time."""
    target, runner = vta.get_env().target, autotvm.EstimateRunner(vta.estimate_cycles, timeout=60)
    print_header(["input", "output channels, window, stride"], ["plain", "plain with two threads", "default", "tuned"])
    rows = []
    for task in autotvm.task.extract_from_program(quantized, None, target, ops=[relay.op.get("nn.conv2d")]):
        (_, data, _), (_, kernel, _), (stride, _) = task.args[:3]
        with target:
            default = vta.estimate_cycles(*task.func(*task.args))
        tuner = autotvm.tuner.GATuner(task, pop_size=12)
        tuner.tune(trials, autotvm.measure_option("local", runner))
        best = tuner.best_config
        row = {"tile_h": [-1, 1], "tile_w": [-1, data[3] // stride], "tile_ci": [-1, data[1]], "tile_co": [-1, 1]}
        plain = [cycles(task, best, **row, oc_nthread=threads, h_nthread=1) for threads in (1, 2)]
        layer = f"{data[1] * data[5]} x {data[2]} x {data[3]}", f"{kernel[0] * kernel[4]}, {kernel[2]}, {stride}"
        rows.append([*plain, default, cycles(task, best)])
        print_row(*layer, *rows[-1])
    print_row("all", "", *map(sum, zip(*rows, strict=True)))


def main() -> None:
    parser = command_line(__doc__, ["network", "tuning"], folder=True)
    parser.add_argument("--crops", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=36)
    args = parser.parse_args()
    module, (samples, tests) = baton.load(args.folder / "resnet18.onnx"), samples_and_tests("resnet18", args.crops)
    quantized = baton.quantize(module, samples, backend="vta")
    if "network" in args.names:
        network(module, quantized, tests)
    if "tuning" in args.names:
        tuning(quantized, args.trials)


if __name__ == "__main__":
    main()
