"""The CPU time and peak memory of `baton compile` on each model, with an empty kernel cache and with a warm one.

Each figure comes from a fresh process. The time includes that of the compiler's workers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def measure(model: Path, folder: str) -> str:
    command = [sys.executable, "-m", "baton", "compile", str(model), "--output", f"{folder}/model.baton"]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"BATON_CACHE_DIR": folder})
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    models = parser.parse_args().models
    print("| model | empty cache | warm cache |\n| --- | ---: | ---: |")
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {Path(*model.parts[-2:])} | {measure(model, folder)} | {measure(model, folder)} |", flush=True)


if __name__ == "__main__":
    main()
