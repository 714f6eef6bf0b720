"""Compare optimized native code with the interpreter on random graphs.

    python tools/fuzz.py 5000          # seeds 0 to 4999
    python tools/fuzz.py 1234 1235     # seed 1234 alone
    python tools/fuzz.py --sizes 1000  # ONNX graphs with symbolic sizes, against onnxruntime at sizes down to 0

Each failure is printed with its seed, as the Relay text of the first step that fails alone. The graphs run in a child
process, so one that crashes or hangs is a failure like any other.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import sized
from compiler.passes.fuzzing import random_graph

MOST_SECONDS = 30  # Of processor time, for one graph.


def failure(seed: int) -> str | None:
    try:
        graph = random_graph(seed)
    except Exception:
        return f"the graph could not be drawn\n{traceback.format_exc(-4)}"

    def attempt(outputs: list[object]) -> str | None:
        try:
            graph.check(outputs)
        except Exception as error:
            detail = str(error) if isinstance(error, AssertionError) and str(error) else traceback.format_exc(-4)
            return f"{detail.strip()}\n{graph.module(outputs)}"
        return None

    whole = attempt(graph.outputs)
    return whole and next(filter(None, (attempt([step]) for step in graph.steps)), whole)


def sized_failure(seed: int) -> str | None:
    try:
        sized.draw(seed).check()
    except Exception as error:
        return str(error) if isinstance(error, AssertionError) else traceback.format_exc(-4)
    return None


def work(find: Callable[[int], str | None], seeds: range, results: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports, and ends this process.
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        results.send(find(seed))


def run(seeds: range, sizes: bool = False) -> list[int]:
    """Returns the seeds that fail."""
    failed, done, find = [], 0, sized_failure if sizes else failure
    try:
        while done < len(seeds):
            receiver, sender = multiprocessing.Pipe(duplex=False)
            arguments = (find, seeds[done:], sender)
            child = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
            child.start()
            sender.close()
            while done < len(seeds) and not receiver.closed:
                try:
                    problem = receiver.recv()
                except EOFError:
                    receiver.close()
                    child.join()
                    problem = f"the process ended with status {child.exitcode}"
                    if child.exitcode == -signal.SIGPROF:  # Drawing the graph again might hang as well.
                        problem = f"it took more than {MOST_SECONDS} s"
                    else:
                        problem += f"\n{sized.draw(seeds[done]).nodes if sizes else random_graph(seeds[done]).module()}"
                if problem:
                    failed.append(seeds[done])
                    print(f"--- seed {seeds[done]}: {problem}", flush=True)
                done += 1
                if done % 100 == 0:
                    print(f"{done} of {len(seeds)}", file=sys.stderr, flush=True)
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        print(f"{done} graphs ran, and {len(failed)} failed", *failed, flush=True)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("start", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, help="one past the last seed")
    parser.add_argument("--sizes", action="store_true", help="draw graphs with symbolic sizes")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as cache:  # These kernels are of no use in the user's cache.
        os.environ["BATON_CACHE_DIR"] = cache
        sys.exit(bool(run(range(arguments.start, arguments.stop), arguments.sizes)))


if __name__ == "__main__":
    main()
