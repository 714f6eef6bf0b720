"""Runs the onnx package's node tests through `baton.onnx_backend`, and prints each case that does not pass.

    python tools/node_tests.py                  # all of them
    python tools/node_tests.py 'resize|pad'     # by a regular expression on their names
    python tools/node_tests.py --op Loop,Scan   # by the operators that they use

A case is refused (a BatonError), WRONG (another value) or a CRASH (any other exception). Only a refusal is acceptable.
"""

import argparse
import faulthandler
import json
import re
import sys
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper

from baton import BatonError, onnx_backend
from baton.base import files

# Making the cases takes far longer than running a few, so they are kept.
ARCHIVE = Path(platformdirs.user_cache_dir("baton")) / f"node-tests-{onnx.__version__}.zip"


def write_archive() -> None:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
    with files.writing(ARCHIVE) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
            if value is None or isinstance(value, list | tuple):
                return value and [store(each) for each in value]
            if not isinstance(value, onnx.TensorProto | onnx.ModelProto):
                value = numpy_helper.from_array(np.asarray(value))
            archive.writestr(name := str(len(archive.filelist)), value.SerializeToString())
            return name

        index = [
            {
                "name": case.name,
                "operators": sorted({node.op_type for node in case.model.graph.node}),
                "model": store(case.model),
                "data": store(case.data_sets),
                "tolerance": {"rtol": case.rtol, "atol": case.atol},
            }
            for case in cases
            if case.model
        ]
        archive.writestr("index", json.dumps(index))


def fetch(archive: zipfile.ZipFile, stored: Any) -> Any:
    if isinstance(stored, str):
        return numpy_helper.to_array(onnx.TensorProto.FromString(archive.read(stored)))
    return stored and [fetch(archive, each) for each in stored]


def differences(actual: Any, expected: Any, rtol: float, atol: float) -> Iterator[str]:
    """As strict as `onnx.backend.test.runner.Runner`."""
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            yield f"not a sequence of {len(expected)}"
        else:
            yield from (
                found for pair in zip(actual, expected, strict=True) for found in differences(*pair, rtol, atol)
            )
    elif expected is None or not isinstance(actual, np.ndarray):
        if actual is not expected:
            yield f"{type(actual).__name__} in place of {type(expected).__name__}"
    elif (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        yield f"{actual.dtype}{list(actual.shape)} in place of {expected.dtype}{list(expected.shape)}"
    elif expected.dtype == object:
        if actual.tolist() != expected.tolist():
            yield "other strings"
    else:
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        close = np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
        if not close.all():
            first = f"{actual[~close][0]} in place of {expected[~close][0]}"
            yield f"{(~close).sum()} of {close.size} elements differ, first {first}"


def judge(archive: zipfile.ZipFile, case: dict[str, Any], verbose: bool) -> tuple[str, str]:
    try:
        prepared = onnx_backend.prepare(onnx.ModelProto.FromString(archive.read(case["model"])), threads=1)
        for inputs, expected in fetch(archive, case["data"]):
            for difference in differences(list(prepared.run(inputs)), expected, **case["tolerance"]):
                return "WRONG", difference
    except Exception as error:
        detail = traceback.format_exc() if verbose else " ".join(str(error).split())[:240]
        return ("refused", detail) if isinstance(error, BatonError) else ("CRASH", f"{type(error).__name__}: {detail}")
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that the name must contain")
    parser.add_argument("--op", help="operators, with commas between them; a case must use one")
    parser.add_argument("--skip", help="a regular expression that the name must not contain")
    parser.add_argument("-v", "--verbose", action="store_true", help="print passes and tracebacks too")
    options = parser.parse_args()
    faulthandler.enable()
    if not ARCHIVE.exists():
        write_archive()
    counts: Counter[str] = Counter()
    with zipfile.ZipFile(ARCHIVE) as archive:
        for case in json.loads(archive.read("index")):
            if not re.search(options.pattern, case["name"]) or (options.skip and re.search(options.skip, case["name"])):
                continue
            if options.op and set(options.op.split(",")).isdisjoint(case["operators"]):
                continue
            verdict, detail = judge(archive, case, options.verbose)
            counts[verdict] += 1
            if verdict != "passed" or options.verbose:
                print(f"{verdict:8}{case['name']}: {detail}", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "refused", "WRONG", "CRASH")))
    return int(bool(counts["WRONG"] or counts["CRASH"]))


if __name__ == "__main__":
    sys.exit(main())
