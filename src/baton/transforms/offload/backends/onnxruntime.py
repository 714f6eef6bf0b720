"""ONNX Runtime's CPU engine as a back end. A compiled subgraph is an ONNX model."""

import os
from collections.abc import Collection, Hashable, Sequence
from importlib import import_module
from typing import Any

from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.ir import Call, Constant, Op
from baton.runtime.backends import Arithmetic, Backend, LoadContext, Runner, Subgraph

_MOST_ANSWERS = 4096


class OnnxRuntime(Backend):
    name = "onnxruntime"
    thread_safe = True
    arithmetic = Arithmetic(row_scales=True, qdq=True)

    def __init__(self) -> None:
        self._answers: dict[Hashable, str | None] = {}

    def objection(self, call: Call) -> str | None:
        from baton.export.onnx.model import small_constants  # Running a saved model needs no `onnx`.

        if not isinstance(call.op, Op):
            return _try_out(call, small_constants(call))
        # What it takes for any values is asked first, since one answer serves all the layers of a kind.
        reason = self._answer(call, ())
        return reason and self._answer(call, small_constants(call))

    def _answer(self, call: Call, constants: Collection[Constant]) -> str | None:
        values = [arg.value.tobytes() if isinstance(arg, Constant) and arg in constants else None for arg in call.args]
        if (question := (call.attrs, call.type_args, *values)) not in self._answers:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            self._answers[question] = _try_out(call, constants)
        return self._answers[question]

    def compile(self, subgraph: Subgraph) -> bytes:
        from baton.export.onnx import to_onnx

        compiled: bytes = to_onnx(subgraph.function).SerializeToString()
        return compiled

    def load(self, compiled: bytes, context: LoadContext) -> Runner:
        session, process = _session(compiled, context.threads), os.getpid()
        names = [value.name for value in session.get_inputs()]

        def run(arrays: Sequence[Array]) -> Sequence[Array]:
            nonlocal session, process
            if process != os.getpid() and context.threads > 1:
                _abandoned.append(session)
                session, process = _session(compiled, context.threads), os.getpid()
            results: list[Array] = session.run(None, dict(zip(names, arrays, strict=True)))
            return results

        return run


_abandoned: list[Any] = []  # A forked child lacks the threads of its parent's sessions, and would wait for them.


def _try_out(call: Call, constants: Collection[Constant]) -> str | None:
    """Only ONNX Runtime knows which element types and attributes its kernels take, so it is shown the call."""
    from baton.export.onnx.model import outline_call
    from baton.export.onnx.writer import element_code

    engine = _engine()
    if isinstance(outline := outline_call(call, constants), str):
        return outline
    if outline.caveats:
        return f"{outline.caveats[0]}, which ONNX leaves undefined"
    graph = outline.model.graph
    if any(value.type.tensor_type.elem_type == element_code("bfloat16") for value in (*graph.input, *graph.output)):
        return "ONNX Runtime does not exchange bfloat16 arrays"
    try:
        _session(outline.model.SerializeToString(), 1, engine.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error):
            types = sorted({str(getattr(arg.checked_type, "dtype", "these types")) for arg in call.args})
            return f"ONNX Runtime has no kernel for it on {' and '.join(types)}"
        return f"ONNX Runtime rejects it: {str(error).splitlines()[0]}"
    return None


def _session(model: bytes, threads: int, optimization: Any = None) -> Any:
    engine = _engine()
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4  # Errors are raised; they need not be printed too.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls, the cores are the host's.
    if optimization is not None:
        options.graph_optimization_level = optimization
    return engine.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def _engine() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module("onnxruntime")
    except ImportError as error:
        raise BatonError("the onnxruntime back end needs `pip install 'baton-compiler[onnxruntime]'`") from error
