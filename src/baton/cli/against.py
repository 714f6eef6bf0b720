"""`baton bench --against onnxruntime`: the gain on a user's own model, and the difference in its outputs."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.cli.report import timing
from baton.cli.report.check import differences
from baton.runtime import CompiledModel
from baton.runtime.coding import as_arrays
from baton.runtime.inputs import gather
from baton.runtime.model import program_of

_ROUNDS = 5
_SETTLING = 0.05  # Seconds. An engine's idle threads spin for a while, and would slow the other.


def open_onnxruntime(path: Path, threads: int) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError as error:
        raise BatonError("--against onnxruntime needs that package: pip install onnxruntime") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # Its errors have no class in common.
        raise BatonError(
            f"onnxruntime cannot open {path}, and --against needs an ONNX file that it can: {error}"
        ) from error


def race(model: CompiledModel, session: Any, inputs: Mapping[str, Array], runs: int | None) -> list[str]:
    """The two take turns, so that a busy spell slows both."""
    taken = {value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())}
    feed = {name: array for name, array in inputs.items() if name in taken}
    specs = [spec for spec in program_of(model).inputs if spec.name in feed and feed[spec.name].dtype.kind in "biuf"]
    feed |= zip((spec.name for spec in specs), gather(specs, {s.name: feed[s.name] for s in specs}), strict=True)
    try:
        expected = dict(zip((value.name for value in session.get_outputs()), session.run(None, feed), strict=True))
    except Exception as error:
        raise BatonError(f"onnxruntime cannot run these inputs: {error}") from error
    calls: list[Callable[[], object]] = [lambda: model.run(feed), lambda: session.run(None, feed)]
    ours, theirs = list[float](), list[float]()
    for number in range(min(_ROUNDS, runs or _ROUNDS)):
        for call, times in zip(calls, (ours, theirs), strict=True):
            time.sleep(_SETTLING)
            times += timing.repeat(call, runs and len(range(number, runs, _ROUNDS)), 1 / _ROUNDS, fewest=1)
    gain = statistics.median(theirs) / statistics.median(ours)
    return [
        f"Latency:     {timing.latency(ours, model.threads)}",
        f"onnxruntime: {timing.latency(theirs, model.threads)}",
        f"Baton is {gain:.2f} times as fast as onnxruntime.",
        *differences(as_arrays(model.run(feed)), as_arrays(expected), "onnxruntime"),
    ]
