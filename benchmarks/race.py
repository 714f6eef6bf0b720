"""Race Baton, in both its precisions, against onnxruntime and OpenVINO, and check that they agree.

The engines take turns, and each is judged by its best time over all rounds, because a shared machine drifts between
a fast and a slow state. Models that the folder lacks are exported first, which needs torch and transformers.
The measurements are saved after each model, and race_report.py makes the table and the chart from them again.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import engines
import numpy as np
from engines import Arrays, Engine, Runner, serve
from llvmlite.binding import get_host_cpu_name
from race_report import Measurement, Results, report

MODELS = "resnet18 resnet50 mobilenetv2 minilm distilbert vit whisper_encoder distilgpt2 lstm piper".split()  # noqa: SIM905
WIDE_MODELS = (  # noqa: SIM905
    "convnext efficientnet swin segformer detector unet upscaler volume bert_query bert_batch deberta llama wav2vec2 "
    "vocoder gru perceptron retrieval"
).split()
EXPORTERS = {"export_models.py": MODELS, "export_wide.py": WIDE_MODELS}
TURN_SECONDS = 0.25
REST_SECONDS = 0.1  # Long enough for the last engine's threads to stop spinning.


@dataclass
class Entry:
    pipe: Connection
    outputs: Arrays
    seconds: list[float] = field(default_factory=list)  # The best of each round.

    @property
    def best(self) -> float:
        return min(self.seconds)


def race(model: Path, threads: int, rounds: int, target: str, fixed: bool) -> dict[str, Measurement]:
    inputs = dict(np.load(model.with_suffix(".inputs.npz")))
    entrants: dict[str, Callable[..., Runner]] = {
        "baton": partial(engines.baton, target=target),
        "onnxruntime": engines.onnxruntime,
        "openvino": engines.openvino,
        "baton_fast": partial(engines.baton, target=target, precision="fast"),
        "openvino_default": partial(engines.openvino, float32=False),
    }
    entries = compete({n: (partial(each, fixed=fixed), model) for n, each in entrants.items()}, inputs, threads, rounds)
    if "onnxruntime" not in entries:  # Nothing could be checked.
        return {}
    expected = entries["onnxruntime"].outputs
    return {name: {"seconds": each.seconds, "error": error(each.outputs, expected)} for name, each in entries.items()}


def compete(entrants: dict[str, tuple[Engine, Path]], inputs: Arrays, threads: int, rounds: int) -> dict[str, Entry]:
    context, pipes, entries, processes = multiprocessing.get_context("spawn"), {}, {}, []
    for name, (engine, model) in entrants.items():  # They compile at once; nothing is timed until all are ready.
        pipes[name], far_end = context.Pipe()
        processes.append(context.Process(target=serve, args=(far_end, engine, model, inputs, threads), daemon=True))
        processes[-1].start()
        far_end.close()
    for name, pipe in pipes.items():
        if isinstance(answer := pipe.recv(), str):
            print(f"{name} cannot run {entrants[name][1].stem}: {answer}", file=sys.stderr)
        else:
            entries[name] = Entry(pipe, answer)
    for _ in range(rounds):
        for entry in entries.values():
            time.sleep(REST_SECONDS)
            entry.pipe.send(TURN_SECONDS)
            entry.seconds.append(entry.pipe.recv())
    for entry in entries.values():
        entry.pipe.send(0)
    for process in processes:
        process.join()
    return entries


def error(actual: Arrays, expected: Arrays) -> float:
    if any(name not in actual or actual[name].shape != array.shape for name, array in expected.items()):
        return np.inf
    return float(np.max([np.abs(actual[name] - array).max() / np.abs(array).max() for name, array in expected.items()]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, the ten of export_models.py")
    parser.add_argument("--wide", action="store_true", help="race those of export_wide.py")
    parser.add_argument("--open", action="store_true", help="race the models in FOLDER/open, with their shapes open")
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--target", default="llvm", help="Baton's; the others use all that the CPU has")
    parser.add_argument("--results", type=Path, help="the JSON file for the measurements; by default FOLDER/race.json")
    parser.add_argument("--chart", type=Path, help="draw the last number of threads in this SVG file")
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    names = [*args.names, *WIDE_MODELS * args.wide] or MODELS
    folder = args.folder / "open" if args.open else args.folder
    for exporter, known in EXPORTERS.items():
        if missing := [name for name in names if name in known and not (folder / f"{name}.onnx").exists()]:
            command = [sys.executable, Path(__file__).with_name(exporter), folder, *missing, *["--open"] * args.open]
            subprocess.run(command, check=True, stdout=sys.stderr)

    core = engines.openvino_core()
    results: Results = {
        "cpu": f"{core.get_property('CPU', 'FULL_DEVICE_NAME').strip()} ({get_host_cpu_name()})",
        "target": args.target,
        "shapes": "open" if args.open else "fixed",
        "openvino_default": core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name(),
        "threads": {},
    }
    for threads in args.threads:
        models = results["threads"][str(threads)] = {}
        for name in names:
            print(f"racing {name} on {threads} threads", file=sys.stderr)
            models[name] = race(folder / f"{name}.onnx", threads, args.rounds, args.target, not args.open)
            (args.results or folder / "race.json").write_text(json.dumps(results, indent=1))
    return report(results, args.chart)


if __name__ == "__main__":
    sys.exit(main())
