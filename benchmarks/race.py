"""Race Baton against onnxruntime and OpenVINO, and check that they agree.

The engines take turns, and each is judged by its best time over all rounds, because a shared machine drifts between
a fast and a slow state. Models that the folder lacks are exported first, which needs torch and transformers.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from chart import bar_chart
from engines import ENGINES, Arrays, Engine, serve

MODELS = (
    "resnet18",
    "resnet50",
    "mobilenetv2",
    "minilm",
    "distilbert",
    "vit",
    "whisper_encoder",
    "distilgpt2",
    "lstm",
    "piper",
)
TOLERANCE = 1e-3  # Of the largest value that onnxruntime gives.
FAST_TOLERANCE = 5e-2  # For `--precision fast`. OpenVINO's default is held to none: its error is only shown.
TURN_SECONDS = 0.25
REST_SECONDS = 0.1  # Long enough for the last engine's threads to stop spinning.


@dataclass
class Entry:
    pipe: Connection
    outputs: Arrays
    best: float = np.inf


def race(model: Path, threads: int, rounds: int, target: str, precision: str = "float32") -> dict[str, Entry]:
    inputs = dict(np.load(model.with_suffix(".inputs.npz")))
    engines = ENGINES | {"baton": partial(ENGINES["baton"], target=target, precision=precision)}
    return compete({name: (engine, model) for name, engine in engines.items()}, inputs, threads, rounds)


def compete(entrants: dict[str, tuple[Engine, Path]], inputs: Arrays, threads: int, rounds: int) -> dict[str, Entry]:
    context, entries, processes = multiprocessing.get_context("spawn"), {}, []
    for name, (engine, model) in entrants.items():
        pipe, far_end = context.Pipe()
        processes.append(context.Process(target=serve, args=(far_end, engine, model, inputs, threads), daemon=True))
        processes[-1].start()
        far_end.close()
        if isinstance(answer := pipe.recv(), str):
            print(f"{name} cannot run {model.stem}: {answer}", file=sys.stderr)
        else:
            entries[name] = Entry(pipe, answer)
    for _ in range(rounds):
        for entry in entries.values():
            time.sleep(REST_SECONDS)
            entry.pipe.send(TURN_SECONDS)
            entry.best = min(entry.best, entry.pipe.recv())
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
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--target", default="llvm", help="Baton's; the others use all that the CPU has")
    parser.add_argument("--precision", choices=["float32", "fast"], default="float32", help="Baton's")
    parser.add_argument("--chart", type=Path, help="draw the ratios at the last number of threads in this SVG file")
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    if missing := [name for name in args.names if not (args.folder / f"{name}.onnx").exists()]:
        exporter = Path(__file__).with_name("export_models.py")
        subprocess.run([sys.executable, exporter, args.folder, *missing], check=True, stdout=sys.stderr)

    engines = [f"Baton, {args.precision}", "onnxruntime", "OpenVINO, float32", "OpenVINO, default"]
    print("Each time is followed by that engine's error against onnxruntime.\n")
    print(f"| model | threads | {' | '.join(engines)} | the faster float32 / Baton | OpenVINO's default / Baton |")
    print("| --- |" + " ---: |" * 7)
    allowed = dict.fromkeys(("baton", "onnxruntime", "openvino"), TOLERANCE)
    allowed |= {"baton": FAST_TOLERANCE} if args.precision == "fast" else {}
    agreed = True
    for threads in args.threads:
        ratios, against_default = {}, {}
        for name in args.names:
            entries = race(args.folder / f"{name}.onnx", threads, args.rounds, args.target, args.precision)
            if not {"baton", "onnxruntime"} <= entries.keys():
                agreed = False
                continue
            errors = {key: error(entry.outputs, entries["onnxruntime"].outputs) for key, entry in entries.items()}
            for engine in (engine for engine, most in allowed.items() if not errors.get(engine, 0) <= most):
                print(f"{engine} differs from onnxruntime on {name} by {errors[engine]:.1e}", file=sys.stderr)
                agreed = False
            best = {engine: entries[engine].best if engine in entries else np.nan for engine in ENGINES}
            ratios[name] = np.nanmin([best["onnxruntime"], best["openvino"]]) / best["baton"]
            against_default[name] = best["openvino_default"] / best["baton"]
            cells = [
                f"{seconds * 1e3:.{1 + (seconds < 0.01)}f} ms, {errors[engine]:.0e}" if engine in entries else ""
                for engine, seconds in best.items()
            ]
            cells += [f"{ratios[name]:.2f}", f"{against_default[name]:.2f}"]
            print(f"| {name} | {threads} | {' | '.join(cells)} |", flush=True)
        if ratios:
            ratios["geometric mean"] = statistics.geometric_mean(ratios.values())
            default = np.exp(np.nanmean(np.log(list(against_default.values()))))
            print(f"| geometric mean | {threads} | | | | | {ratios['geometric mean']:.2f} | {default:.2f} |")
    if args.chart and ratios:
        title = (
            f"Baton ({args.precision}) over the faster of ONNX Runtime and OpenVINO in float32, on {threads} threads"
        )
        args.chart.write_text(bar_chart(title, ratios))
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
