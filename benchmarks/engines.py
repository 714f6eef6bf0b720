"""The engines in the race. Each lives in a process of its own, so that their thread pools never meet.

With `fixed`, an engine is told the shapes of the inputs.
"""

import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Runner = Callable[[], Arrays]
Engine = Callable[[Path, Arrays, int], Runner]


def baton(
    model: Path, inputs: Arrays, threads: int, target: str = "llvm", precision: str = "float32", fixed: bool = True
) -> Runner:
    import baton

    shapes = {name: array.shape for name, array in inputs.items()} if fixed else None
    compiled = baton.compile(model, target, threads=threads, shapes=shapes, precision=precision)
    return lambda: compiled.run(inputs)


def onnxruntime(model: Path, inputs: Arrays, threads: int, fixed: bool = True) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for value in onnx.load(model, load_external_data=False).graph.input:
        if fixed and value.name in inputs:
            for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True):
                if dim.dim_param:
                    options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, inputs), strict=True))


def openvino_core() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Without it, OpenVINO reports nothing.
    import openvino

    return openvino.Core()


def openvino(model: Path, inputs: Arrays, threads: int, float32: bool = True, fixed: bool = True) -> Runner:
    """Unless it is held to `float32`, it chooses its precision, which is bfloat16 on a CPU that has it."""
    core = openvino_core()
    graph = core.read_model(model)
    if fixed:
        graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
    settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: {port.any_name: array for port, array in request.infer(inputs, share_inputs=True).items()}


def serve(pipe: Connection, engine: Engine, model: Path, inputs: Arrays, threads: int) -> None:
    """Send the outputs, or why there are none. Then answer each number of seconds with the best time within them."""
    try:
        run = engine(model, inputs, threads)
        pipe.send(run())
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
        return
    while seconds := pipe.recv():
        pipe.send(best_time(run, seconds))


def best_time(run: Runner, seconds: float) -> float:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
