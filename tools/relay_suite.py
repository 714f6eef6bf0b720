"""Runs Apache TVM v0.18.0's own tests on Baton, and prints how many of each group pass.

    python tools/relay_suite.py path/to/tvm              # every file in relay_suite.tsv
    python tools/relay_suite.py path/to/tvm ir passes    # only these groups

The checkout needs no build and is not changed. Each file runs in its own process, under `pytest -p baton.compat`.
The list says how many of a file's tests TVM itself passes on a CPU, so a test that skips here counts as a miss.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

SUITE = Path(__file__).with_suffix(".tsv")
FILE_SECONDS = 1800
OFFLINE = "not tophub and not bigendian_rpc"  # These two reach for other hosts.


def count_passes(test_file: Path, checkout: Path, logs: Path) -> int:
    """A file that crashes or runs out of time writes no report, and counts for nothing."""
    report = logs / f"{test_file.stem}.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-B", "-m", "pytest", "-q", "--noconftest", "-c", os.devnull, "--rootdir", str(logs)]
    command += ["-p", "no:cacheprovider", "-p", "baton.compat", f"--junitxml={report}", "-k", OFFLINE, str(test_file)]
    env = os.environ | {"TVM_SOURCE": str(checkout), "TVM_TEST_TARGETS": "llvm", "TOPHUB_LOCATION": "NONE"}
    with report.with_suffix(".log").open("w") as log, suppress(subprocess.TimeoutExpired):
        subprocess.run(command, cwd=logs, env=env, stdout=log, stderr=log, timeout=FILE_SECONDS, check=False)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return sum(not any(child.tag in ("failure", "error", "skipped") for child in case) for case in cases)


def main() -> int:
    rows = list(csv.DictReader(SUITE.read_text().splitlines(), delimiter="\t"))
    groups = sorted({row["group"] for row in rows})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("groups", nargs="*", default=groups, help=f"any of {', '.join(groups)}")
    parser.add_argument("--at-least", type=float, default=0, help="fail unless every group reaches this percentage")
    parser.add_argument("--logs", type=Path, help="the folder for logs and JUnit reports; by default a temporary one")
    args = parser.parse_args()
    checkout, rows = args.checkout.resolve(), [row for row in rows if row["group"] in args.groups]
    if unknown := [group for group in args.groups if group not in groups]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(groups)}")
    if missing := [row["file"] for row in rows if not (checkout / row["file"]).is_file()]:
        parser.error(f"{checkout} has no {missing[0]}; pass a checkout of TVM v0.18.0")
    logs = (args.logs or Path(tempfile.mkdtemp())).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    print(f"logs in {logs}")

    passed, possible = Counter[str](), Counter[str]()
    for row in rows:
        total = int(row["runnable"])
        count = min(total, count_passes(checkout / row["file"], checkout, logs))
        passed[row["group"]] += count
        possible[row["group"]] += total
        print(f"{count:5}/{total:<5} {row['file']}", flush=True)
    print(", ".join(f"{group} {passed[group]}/{total}" for group, total in possible.items()))
    return int(any(100 * passed[group] < args.at_least * total for group, total in possible.items()))


if __name__ == "__main__":
    sys.exit(main())
