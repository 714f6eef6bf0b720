"""What a model costs before it runs: compile time with an empty and a warm cache, load time, and peak memory.

Each figure comes from a fresh process, and is the best of several.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENGINES = ("baton", "onnxruntime")
LOAD = """
import sys, time, baton.runtime
start = time.perf_counter()
baton.load_compiled(sys.argv[1])
print(time.perf_counter() - start)
"""
OPEN = """
import importlib, sys, time, numpy
start = time.perf_counter()
session = importlib.import_module(sys.argv[1]).InferenceSession
imported = time.perf_counter()
session(sys.argv[2])
print(imported - start, time.perf_counter() - imported)
"""
ONNXRUNTIME = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


def measure(*arguments: str | Path, cache: Path) -> tuple[float, float, str]:
    """The seconds, the peak megabytes and the output of a Python process."""
    environment = os.environ | {"BATON_CACHE_DIR": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        log.seek(0)
        if status:
            sys.exit(log.read())
        return seconds, usage.ru_maxrss * 1024 / 1e6, log.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx, beside NAME.inputs.npz")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    inputs, rounds = args.model.with_suffix(".inputs.npz"), range(args.rounds)
    with tempfile.TemporaryDirectory() as folder:
        saved, cache = Path(folder, "model.baton"), Path(folder, "0")
        compile_ = ("-m", "baton", "compile", args.model, "--output", saved)
        run = ("-m", "baton", "run", saved, "--inputs", inputs)
        cold = min(measure(*compile_, cache=Path(folder, str(i)))[0] for i in rounds)
        warm = min(measure(*compile_, cache=cache)[0] for _ in rounds)
        load = min(float(measure("-c", LOAD, saved, cache=cache)[2]) for _ in rounds)
        memory = min(measure(*run, cache=cache)[1] for _ in rounds)
        peer = min(measure("-c", ONNXRUNTIME, args.model, inputs, cache=cache)[1] for _ in rounds)
        measure("-c", OPEN, "baton", args.model, cache=cache)
        opens = [{name: measure("-c", OPEN, name, args.model, cache=cache)[2] for name in ENGINES} for _ in rounds]
    print(f"baton compile, empty cache   {cold:.1f} s")
    print(f"baton compile, warm cache    {warm:.1f} s")
    print(f"baton.load_compiled          {load:.2f} s")
    for name in ENGINES:
        importing, opening = (min(float(each[name].split()[part]) for each in opens) for part in (0, 1))
        print(f"{name + '.InferenceSession':<28} {opening:.3f} s, after {importing:.3f} s of imports")
    print(f"peak memory of baton run     {memory:.0f} MB")
    print(f"peak memory of onnxruntime   {peer:.0f} MB")


if __name__ == "__main__":
    main()
