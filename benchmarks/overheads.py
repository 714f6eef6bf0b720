"""What Baton costs around a model: its import, one call, memory over many calls, idling, spare threads, and batches."""

import os
import time
from pathlib import Path

import numpy as np
import onnx
from measuring import Arrays, Call, command_line, example, in_turns, print_header, print_row, python, shapes_of

import baton
from baton import relay

CALLS, BATCH, ROUNDS = 100_000, 16, 12


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def one_operator() -> None:
    model = baton.compile(baton.IRModule.from_expr(relay.nn.relu(relay.var("x", shape=(1, 16)))))
    inputs = {"x": np.ones((1, 16), "float32")}
    model.run(inputs)
    times = np.full(CALLS, np.nan)
    before = resident_bytes()
    for call in range(CALLS):
        start = time.perf_counter()
        model.run(inputs)
        times[call] = time.perf_counter() - start
    grown = resident_bytes() - before
    print_row("a call of a one-operator model, median", f"{np.median(times) * 1e6:.1f} microseconds")
    print_row(f"memory gained over {CALLS:,} such calls", f"{grown / 1024:.0f} KiB")


def with_any_batch(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def network(path: Path) -> None:
    one, graph = example(path), with_any_batch(path)
    many = {name: np.repeat(array, BATCH, 0) for name, array in one.items()}

    def runner(inputs: Arrays, calls: int, threads: int | None = None) -> Call:
        model = baton.compile(graph, threads=threads, shapes=shapes_of(inputs))
        return lambda: [model.run(inputs) for _ in range(calls)]

    runs = runner(one, BATCH), runner(many, 1), runner(one, BATCH, 4 * len(os.sched_getaffinity(0)))
    usual, batched, crowded = in_turns(runs, ROUNDS).min(0)
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(2)
    print_row("CPU used in two idle seconds", f"{(time.process_time() - start) * 1e3:.1f} ms")
    print_row(f"{path.stem}: an image at batch {BATCH}, over one at batch 1", f"{batched / usual:.2f}")
    print_row(f"{path.stem}: the time with four threads a core, over that with one", f"{crowded / usual:.2f}")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz; the first axes are the batch")
    args = parser.parse_args()
    print_header([""], [""])
    start = min(python("-c", "import baton").seconds for _ in range(ROUNDS))
    print_row("starting Python and `import baton`", f"{start:.2f} s")
    one_operator()
    network(args.model)


if __name__ == "__main__":
    main()
