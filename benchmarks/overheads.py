"""What Baton costs around a model: its import, one call, memory over many calls, idling, spare threads, and batches."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import baton
from baton import relay

CALLS = 100_000
BATCH = 16


def best(*runs: Callable[[], object], seconds: float = 3) -> list[float]:
    """The least time of each, as they take turns."""
    times, deadline = [np.inf] * len(runs), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for number, run in enumerate(runs):
            start = time.perf_counter()
            run()
            times[number] = min(times[number], time.perf_counter() - start)
    return times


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
    print(f"a call of a one-operator model       {np.median(times) * 1e6:.1f} microseconds (median)")
    print(f"memory gained over {CALLS:,} calls      {grown / 1024:.0f} KiB")


def with_any_batch(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def network(path: Path) -> None:
    one, graph = dict(np.load(path.with_suffix(".inputs.npz"))), with_any_batch(path)
    many = {name: np.repeat(array, BATCH, 0) for name, array in one.items()}

    def runner(inputs: dict[str, np.ndarray], threads: int | None = None) -> Callable[[], object]:
        model = baton.compile(graph, threads=threads, shapes={name: array.shape for name, array in inputs.items()})
        return lambda: model.run(inputs)

    single, batched, threads = runner(one), runner(many), 4 * len(os.sched_getaffinity(0))
    alone, together = best(lambda: [single() for _ in range(BATCH)], batched)
    print(f"an image at batch {BATCH}, over batch 1    {together / alone:.2f}")
    crowded = runner(one, threads)
    usual, slowed = best(lambda: [single() for _ in range(BATCH)], lambda: [crowded() for _ in range(BATCH)])
    print(f"four threads a core, over one        {slowed / usual:.2f}")
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(2)
    print(f"CPU used in two idle seconds         {(time.process_time() - start) * 1e3:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz; the first axes are the batch")
    args = parser.parse_args()
    [seconds] = best(lambda: subprocess.run([sys.executable, "-c", "import baton"], check=True), seconds=1)
    print(f"python -c 'import baton'             {seconds:.2f} s")
    one_operator()
    network(args.model)


if __name__ == "__main__":
    main()
