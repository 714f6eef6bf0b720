"""Time single ONNX operators against onnxruntime and OpenVINO in float32, and list them, the worst ratio first.

All are compiled before any is timed. A time includes the call from Python. Exits with 1 if an output is wrong.
"""

import re
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import engines
import onnx
from engines import Engine, Runner
from measuring import TOLERANCE, Arrays, best_time, command_line, error
from operator_cases import CASES, Case

import baton

TURN_SECONDS = 0.01
PEERS: dict[str, Engine] = {"onnxruntime": engines.onnxruntime, "openvino": engines.openvino}


def compiled(model: Path, inputs: Arrays, threads: int) -> Runner:
    loaded = baton.load_compiled(model.with_suffix(".baton"), threads)
    return lambda: loaded.run(inputs)


def build(cases: list[Case], folder: Path, target: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for case in cases:
        onnx.save(case.model(), path := folder / f"{case}.onnx")
        baton.compile(path, target).save(path.with_suffix(".baton"))


def measure(case: Case, folder: Path, entrants: dict[str, Engine], threads: int) -> tuple[dict[str, float], float]:
    """The seconds of each engine, and Baton's error. One engine lives at a time, so that no idle threads spin."""
    inputs, seconds, outputs = case.inputs(), {}, {}
    for name, engine in entrants.items():
        try:
            run = engine(folder / f"{case}.onnx", inputs, threads)
        except RuntimeError:
            if name != "openvino":
                raise
            continue
        outputs[name], seconds[name] = run(), best_time(run, TURN_SECONDS)
        del run
    return seconds, error(outputs["baton"], outputs["onnxruntime"])


def report(cases: list[Case], folder: Path, peers: list[str], threads: int, rounds: int) -> int:
    entrants = {"baton": compiled, **{name: PEERS[name] for name in peers}}
    best: defaultdict[Case, dict[str, float]] = defaultdict(dict)
    errors: dict[Case, float] = {}
    for case in cases * rounds:
        seconds, errors[case] = measure(case, folder, entrants, threads)
        best[case] = {name: min(time, best[case].get(name, time)) for name, time in seconds.items()}
    ratios = {case: min(row[peer] for peer in peers if peer in row) / row["baton"] for case, row in best.items()}
    wrong = [case for case in cases if not errors[case] <= TOLERANCE]
    print(f"ratio {' '.join(f'{name:>11}' for name in entrants)}  (microseconds; the faster peer's over Baton's)")
    for case in sorted(cases, key=ratios.__getitem__):
        times = (f"{best[case][name] * 1e6:11.1f}" if name in best[case] else " " * 11 for name in entrants)
        print(f"{ratios[case]:5.2f} {' '.join(times)}  {case}{f'  WRONG by {errors[case]:.1e}' * (case in wrong)}")
    print(f"{statistics.geometric_mean(ratios.values()):5.2f} is the geometric mean of {len(cases)} cases")
    print(f"Baton is behind in {sum(ratio < 1 for ratio in ratios.values())}")
    return 1 if wrong else 0


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases by name")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--target", default="llvm", help="Baton's; the others use all that the CPU has")
    parser.add_argument("--without-openvino", action="store_true")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--compile-to", type=Path, metavar="FOLDER", help="only compile")
    steps.add_argument("--time-from", type=Path, metavar="FOLDER", help="only time what --compile-to wrote")
    args = parser.parse_args()
    if not (cases := [case for case in CASES if re.search(args.pattern, str(case))]):
        parser.error(f"no case matches {args.pattern!r}")
    peers = ["onnxruntime"] if args.without_openvino else list(PEERS)
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.compile_to or args.time_from or Path(temporary)
        if not args.time_from:
            build(cases, folder, args.target)
        return 0 if args.compile_to else report(cases, folder, peers, args.threads, args.rounds)


if __name__ == "__main__":
    sys.exit(main())
