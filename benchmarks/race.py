"""Race Baton, in both its precisions, against onnxruntime and OpenVINO, and check that they agree.

The engines take turns, and each is judged by its best time over all rounds, because a shared machine drifts between
a fast and a slow state. Models that the folder lacks are exported first, which needs torch and transformers.
The measurements are saved after each model, and race_report.py makes the table and the chart from them again.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import engines
from llvmlite.binding import get_host_cpu_name
from measuring import command_line, error, example
from race_report import Measurement, Results, report

MODELS = "resnet18 resnet50 mobilenetv2 minilm distilbert vit whisper_encoder distilgpt2 lstm piper".split()  # noqa: SIM905
WIDE_MODELS = (  # noqa: SIM905
    "convnext efficientnet swin segformer detector unet upscaler volume bert_query bert_batch deberta llama wav2vec2 "
    "vocoder gru perceptron retrieval"
).split()
EXPORTERS = {"export_models.py": MODELS, "export_wide.py": WIDE_MODELS}


def race(model: Path, threads: int, rounds: int, target: str, fixed: bool) -> dict[str, Measurement]:
    baton = partial(engines.baton, target=target, fixed=fixed)
    entrants = {
        "baton": baton,
        "onnxruntime": partial(engines.onnxruntime, fixed=fixed),
        "openvino": partial(engines.openvino, fixed=fixed),
        "baton_fast": partial(baton, precision="fast"),
        "openvino_default": partial(engines.openvino, float32=False, fixed=fixed),
    }
    if not fixed:
        entrants["baton_fixed"] = partial(baton, fixed=True)
    entries = engines.compete({name: (each, model) for name, each in entrants.items()}, example(model), threads, rounds)
    if "onnxruntime" not in entries:  # Nothing could be checked.
        return {}
    expected = entries["onnxruntime"].outputs
    return {name: {"seconds": each.seconds, "error": error(each.outputs, expected)} for name, each in entries.items()}


def main() -> int:
    parser = command_line(__doc__, folder=True)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, the ten of export_models.py")
    parser.add_argument("--wide", action="store_true", help="race those of export_wide.py")
    parser.add_argument("--open", action="store_true", help="race those of FOLDER/open, with their shapes left open")
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--target", default="llvm", help="Baton's; the others use all that the CPU has")
    parser.add_argument("--results", type=Path, help="the JSON file for the measurements; by default FOLDER/race.json")
    parser.add_argument("--chart", type=Path, help="draw the last number of threads in this SVG file")
    parser.add_argument("--rounds", type=int, default=8)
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
