"""Tune models for a budget of time each, and race the tuned model against the default.

The two take turns in one process. The gain is the median, over the rounds, of the ratio of their best times.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import (
    TOLERANCE,
    command_line,
    error,
    example,
    in_turns,
    milliseconds,
    print_header,
    print_row,
    shapes_of,
)

import baton

MODELS = ("resnet18", "resnet50", "mobilenetv2", "minilm")
TURN_SECONDS = 0.1


def main() -> None:
    parser = command_line(__doc__, folder=True)
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--records", type=Path, help="a folder in which to keep the records, and to resume from")
    args = parser.parse_args()

    print_header(["model"], ["spent", "trials", "tasks improved", "default", "tuned", "gain"])
    for name in args.names:
        inputs = example(path := args.folder / f"{name}.onnx")
        module = baton.load(path, shapes_of(inputs))
        with tempfile.TemporaryDirectory() as scratch:
            output, start = Path(args.records or scratch, f"{name}.json"), time.perf_counter()
            records = baton.tune(module, args.seconds, output=output, threads=args.threads)
            spent = time.perf_counter() - start
        runs = [partial(baton.compile(module, threads=args.threads, tuning=t).run, inputs) for t in (None, records)]
        if not error(runs[1](), runs[0]()) <= TOLERANCE:
            sys.exit(f"the tuned {name} gives other outputs")
        times = in_turns(runs, args.rounds, TURN_SECONDS, rest=False)
        trials, best = [record for record in records if record.kind == "trial"], records.best()
        improved = f"{len(best)} of {len({record.workload for record in trials})}"
        gain = np.median(times[:, 0] / times[:, 1])
        print_row(name, f"{spent:.0f} s", len(trials), improved, *map(milliseconds, times.min(0)), f"{gain:.2f}")
        for workload, record in best.items():
            print(f"  {record.default_seconds / record.seconds:.2f}x: {workload} with {record.config}", file=sys.stderr)


if __name__ == "__main__":
    main()
