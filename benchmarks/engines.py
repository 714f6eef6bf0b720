"""The engines that race, and how they take turns. Each lives in a process of its own, so that their threads never meet.

With `fixed`, an engine is told the shapes of the inputs.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from measuring import REST_SECONDS, Arrays, best_time, shapes_of

Runner = Callable[[], Arrays]
Engine = Callable[[Path, Arrays, int], Runner]

TURN_SECONDS = 0.25


def baton(
    model: Path, inputs: Arrays, threads: int, target: str = "llvm", precision: str = "float32", fixed: bool = True
) -> Runner:
    import baton

    shapes = shapes_of(inputs) if fixed else None
    compiled = baton.compile(model, target, threads=threads, shapes=shapes, precision=precision)
    return lambda: compiled.run(inputs)


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def onnxruntime_session(model: Path, threads: int, sizes: dict[str, int] | None = None) -> Any:
    library = import_onnxruntime()
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return library.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime(model: Path, inputs: Arrays, threads: int, fixed: bool = True) -> Runner:
    import onnx

    sizes = {
        dim.dim_param: size
        for value in onnx.load(model, load_external_data=False).graph.input
        if fixed and value.name in inputs
        for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True)
        if dim.dim_param
    }
    session = onnxruntime_session(model, threads, sizes)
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
        graph.reshape({name: list(shape) for name, shape in shapes_of(inputs).items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if float32 else {}
    settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: {port.any_name: array for port, array in request.infer(inputs, share_inputs=True).items()}


@dataclass
class Entry:
    pipe: Connection
    outputs: Arrays
    seconds: list[float] = field(default_factory=list)  # The best of each round.


def compete(entrants: dict[str, tuple[Engine, Path]], inputs: Arrays, threads: int, rounds: int) -> dict[str, Entry]:
    """An entrant that cannot run its model is left out."""
    context, pipes, entries, processes = multiprocessing.get_context("spawn"), {}, {}, []
    for name, (engine, model) in entrants.items():  # They compile at once; nothing is timed until all are ready.
        pipes[name], far_end = context.Pipe()
        processes.append(context.Process(target=_serve, args=(far_end, engine, model, inputs, threads), daemon=True))
        processes[-1].start()
        far_end.close()
    for name, pipe in pipes.items():
        if isinstance(answer := pipe.recv(), str):
            print(f"{name} cannot run {entrants[name][1].stem}: {answer}", file=sys.stderr)
        else:
            entries[name] = Entry(pipe, answer)
    for _ in range(rounds):
        for entry in entries.values():
            time.sleep(REST_SECONDS)
            entry.pipe.send(TURN_SECONDS)
            entry.seconds.append(entry.pipe.recv())
    for entry in entries.values():
        entry.pipe.send(0)
    for process in processes:
        process.join()
    return entries


def _serve(pipe: Connection, engine: Engine, model: Path, inputs: Arrays, threads: int) -> None:
    """Send the outputs, or why there are none. Then answer each number of seconds with the best time within them."""
    try:
        run = engine(model, inputs, threads)
        pipe.send(run())
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
        return
    while seconds := pipe.recv():
        pipe.send(best_time(run, seconds))
