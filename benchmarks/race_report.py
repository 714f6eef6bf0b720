"""Print the table of a race that race.py saved, and draw its chart. Exits with 1 if an engine missed its tolerance."""

import json
import statistics
import sys
from pathlib import Path
from typing import TypedDict

from chart import Panel, Series, bar_chart
from measuring import TOLERANCE, command_line, milliseconds, print_header, print_row

FAST_TOLERANCE, FAST_TOLERANCES = 5e-3, {"piper": 5e-2}
MEAN = "geometric mean"
ENGINES = {  # The name and the colour of each.
    "baton": ("Baton, float32", "#2f7de1"),
    "onnxruntime": ("onnxruntime, float32", "#a5adb8"),
    "openvino": ("OpenVINO, float32", "#9a7fd1"),
    "baton_fast": ("Baton, fast", "#e8833a"),
    "openvino_default": ("OpenVINO, default", "#3fa796"),
}
FLOAT32_PEERS = ("onnxruntime", "openvino")
COMPARISONS = {
    "float32 vs the faster float32 peer": ("baton", FLOAT32_PEERS),
    "fast vs the faster float32 peer": ("baton_fast", FLOAT32_PEERS),
    "fast vs OpenVINO's default": ("baton_fast", ("openvino_default",)),
}
OWN_COMPARISONS = {
    "Baton's time in float32 over that with fast": ("baton_fast", "baton"),
    "Baton's time with open shapes over that with fixed ones": ("baton_fixed", "baton"),
}


class Measurement(TypedDict):
    seconds: list[float]  # The best of each round.
    error: float


Models = dict[str, dict[str, Measurement]]  # By model, then by engine. One that could not run is left out.


class Results(TypedDict):
    cpu: str
    target: str
    shapes: str  # "fixed", or "open".
    openvino_default: str  # The element type that it chooses on this CPU.
    threads: dict[str, Models]


def is_miss(model: str, engine: str, measurement: Measurement | None) -> bool:
    """OpenVINO need not run every model, and its default is held to no tolerance."""
    if measurement is None:
        return not engine.startswith("openvino")
    tolerance = FAST_TOLERANCES.get(model, FAST_TOLERANCE) if engine == "baton_fast" else TOLERANCE
    return engine != "openvino_default" and not measurement["error"] <= tolerance


def speedups(models: Models, engine: str, peers: tuple[str, ...]) -> dict[str, float]:
    """The time of the fastest of `peers` over that of `engine`, for each model that has both, and their mean."""
    ratios = {}
    for model, row in models.items():
        if engine in row and (times := [min(row[peer]["seconds"]) for peer in peers if peer in row]):
            ratios[model] = min(times) / min(row[engine]["seconds"])
    return ratios | {MEAN: statistics.geometric_mean(ratios.values())} if ratios else {}


def print_table(models: Models) -> None:
    print_header(["model"], [*(name for name, _ in ENGINES.values()), *COMPARISONS])
    columns = [speedups(models, engine, peers) for engine, peers in COMPARISONS.values()]
    for model in [*models, MEAN]:
        cells = ["" if model == MEAN else _cell(model, engine, models[model].get(engine)) for engine in ENGINES]
        print_row(model, *cells, *(f"{each[model]:.2f}" if model in each else "" for each in columns))
    print()
    for title, (engine, other) in OWN_COMPARISONS.items():
        if ratios := speedups(models, engine, (other,)):
            print(f"{title}: {', '.join(f'{model} {ratio:.2f}' for model, ratio in ratios.items())}")


def _cell(model: str, engine: str, measurement: Measurement | None) -> str:
    if measurement is None:
        return "cannot run"
    error = "" if engine == "onnxruntime" else f", {measurement['error']:.1e}"
    return milliseconds(min(measurement["seconds"])) + error + " **miss**" * is_miss(model, engine, measurement)


def chart(results: Results) -> str:
    """Of the last number of threads."""
    threads, models = list(results["threads"].items())[-1]

    def series(engine: str, remark: str = "") -> Series:
        notes = {}
        for model, row in models.items():
            if (measurement := row.get(engine)) and engine != "onnxruntime":
                word = "MISS" if is_miss(model, engine, measurement) else "error"
                notes[model] = f"{word} {measurement['error']:.1e}"
        ratios = speedups(models, engine, FLOAT32_PEERS)
        name, colour = ENGINES[engine]
        return Series(name + remark, colour, {model: (ratio, notes.get(model, "")) for model, ratio in ratios.items()})

    float32 = [series("baton"), series("onnxruntime", " (the reference for errors)"), series("openvino")]
    reduced = [
        series("baton_fast", " (int16 products)"),
        series("openvino_default", f" ({results['openvino_default']})"),
    ]
    return bar_chart(
        f"Speed on {results['cpu']}, {threads} threads. Longer is faster",
        [
            "Bars in one panel compare like with like. 1x is the faster of onnxruntime and OpenVINO in float32.",
            "The error is the largest difference from onnxruntime's output, over that output's largest value.",
        ],
        [*models, MEAN],
        [Panel("Float32 against float32", float32), Panel("Reduced precision against reduced precision", reduced)],
    )


def report(results: Results, chart_path: Path | None) -> int:
    setting = f"target {results['target']}; {results['shapes']} shapes"
    print(f"{results['cpu']}; {setting}; OpenVINO's default is {results['openvino_default']}.")
    for threads, models in results["threads"].items():
        print(f"\nOn {threads} threads. Each time is followed by that engine's error against onnxruntime.\n")
        print_table(models)
    if chart_path:
        chart_path.write_text(chart(results))
    misses = [
        f"{engine} on {model}"
        for models in results["threads"].values()
        for model, row in models.items()
        for engine in ENGINES
        if is_miss(model, engine, row.get(engine))
    ]
    if misses:
        print(f"failed, or missed the tolerance: {', '.join(misses)}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("results", type=Path, help="the JSON file that race.py wrote")
    parser.add_argument("--chart", type=Path, help="draw the last number of threads in this SVG file")
    args = parser.parse_args()
    sys.exit(report(json.loads(args.results.read_text()), args.chart))
