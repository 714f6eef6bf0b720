"""Language models against onnxruntime: a prompt, and one token after contexts of several lengths.

The models are those of export_decoders.py. Baton runs each with `state="auto"`, and again with the cache passed in and
out, as onnxruntime's is. Each engine has a process of its own, and they take turns. A time is a median, in ms,
and after it stands how many times as fast as the peer that is. With --gguf, the peer is llama.cpp on that file, through
llama-cpp-python.
"""

import argparse
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from engines import onnxruntime_session
from measuring import REST_SECONDS, Arrays, command_line, print_header, print_row

WITH_STATE, WITHOUT_STATE = "with state", "without state"
PROMPT, TOKENS_A_TURN, COMPARED_TOKENS = 128, 4, 32


class Conversation:
    """One sequence on one engine. `empty` is the cache that it starts with, if the engine does not keep one."""

    def __init__(self, run: Callable[[Arrays], Arrays], names: list[str], empty: Arrays, reset: Callable[[], None]):
        self._run, self._names, self._empty, self._reset = run, names, empty, reset
        self._past, self._length = empty, 0

    def step(self, ids: np.ndarray) -> tuple[int, float]:
        """The likeliest next token, and the time that it took."""
        positions = np.arange(self._length, self._length + len(ids))
        self._length += len(ids)
        given = {"input_ids": ids, "attention_mask": np.ones(self._length, np.int64), "position_ids": positions}
        inputs = {name: array[None] for name, array in given.items() if name in self._names} | self._past
        start = time.perf_counter()
        outputs = self._run(inputs)
        self._past = {name: outputs[name.replace("past_key_values", "present")] for name in self._past}
        del inputs  # Letting go of the old cache is part of the cost.
        elapsed = time.perf_counter() - start
        return int(outputs["logits"][0, -1].argmax()), 1e3 * elapsed

    def prompt(self, length: int) -> float:
        self._reset()
        self._past, self._length = self._empty, 0
        self._next, elapsed = self.step(np.random.default_rng(0).integers(100, 1000, length))
        return elapsed

    def generate(self, count: int) -> list[tuple[int, float]]:
        steps = []
        for _ in range(count):
            steps.append(self.step(np.array([self._next])))
            self._next = steps[-1][0]
        return steps

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


_conversation: Conversation  # This process's.


def llama_cpp_conversation(path: Path, threads: int) -> Conversation:
    import llama_cpp as llama

    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = 4096, threads, threads
    context = llama.llama_init_from_model(model, settings)
    shape = 1, 1, llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def run(given: Arrays) -> Arrays:
        ids = given["input_ids"][0].tolist()
        if llama.llama_decode(
            context, llama.llama_batch_get_one(tokens := (llama.llama_token * len(ids))(*ids), len(tokens))
        ):
            raise RuntimeError("llama.cpp failed")
        return {"logits": np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), shape)}

    return Conversation(run, ["input_ids"], {}, lambda: llama.llama_memory_clear(llama.llama_get_memory(context), True))


def start(path: Path, empty: Arrays, threads: int) -> None:
    global _conversation
    if path.suffix == ".gguf":
        _conversation = llama_cpp_conversation(path, threads)
    elif path.suffix == ".onnx":
        session = onnxruntime_session(path, threads)
        inputs, outputs = ([value.name for value in side] for side in (session.get_inputs(), session.get_outputs()))
        _conversation = Conversation(
            lambda given: dict(zip(outputs, session.run(None, given), strict=True)), inputs, empty, lambda: None
        )
    else:
        import baton

        model = baton.load_compiled(path, threads)
        past = {name: array for name, array in empty.items() if name in model.input_names}
        _conversation = Conversation(model.run, list(model.input_names), past, model.reset)


def perform(method: str, *args: int) -> Any:
    return getattr(_conversation, method)(*args)


def ask(worker: ProcessPoolExecutor, method: str, *args: int) -> Any:
    time.sleep(REST_SECONDS)
    return worker.submit(perform, method, *args).result()


def empty_cache(path: Path) -> Arrays:
    import onnx

    types = {x.name: x.type.tensor_type for x in onnx.load(path, load_external_data=False).graph.input}
    return {
        name: np.zeros(
            (1, *(dim.dim_value for dim in type_.shape.dim[1:])), onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type)
        )
        for name, type_ in types.items()
        if name.startswith("past_key_values")
    }


def compiled(path: Path, engine: str, folder: Path) -> Path:
    import baton

    if not (saved := folder / f"{path.stem}{'' if engine == WITH_STATE else '.pure'}.baton").exists():
        baton.compile(path, state="auto" if engine == WITH_STATE else None).save(saved)
    return saved


def race(path: Path, files: dict[str, Path], args: argparse.Namespace) -> None:
    empty, spawn = empty_cache(path), multiprocessing.get_context("spawn")
    workers = {
        engine: ProcessPoolExecutor(1, spawn, start, (file, empty, args.threads)) for engine, file in files.items()
    }
    peer = next(iter(files))
    times: dict[str, list[list[float]]] = {engine: [[] for _ in range(1 + len(args.contexts))] for engine in workers}
    for _ in range(args.rounds):
        for engine, worker in workers.items():
            times[engine][0] += [ask(worker, "prompt", PROMPT)]
    tokens = {engine: [x for x, _ in ask(worker, "generate", COMPARED_TOKENS)] for engine, worker in workers.items()}
    for column, length in enumerate(args.contexts, 1):
        for worker in workers.values():
            ask(worker, "prompt", length)
        for _ in range(args.rounds):
            for engine, worker in workers.items():
                times[engine][column] += [elapsed for _, elapsed in ask(worker, "generate", TOKENS_A_TURN)]
    medians = {engine: np.array(list(map(statistics.median, columns))) for engine, columns in times.items()}
    gains = {engine: medians[peer] / own for engine, own in medians.items()}
    print_row(
        path.stem,
        *(f"{own:.1f} ({gain:.1f})" for own, gain in zip(medians[WITH_STATE], gains[WITH_STATE], strict=True)),
        f"({gains[WITHOUT_STATE].min():.1f} to {gains[WITHOUT_STATE].max():.1f})" if WITHOUT_STATE in gains else "",
        f"{ask(workers[WITH_STATE], 'peak_megabytes'):.0f}",
        np.cumprod(np.equal(tokens[WITH_STATE], tokens[peer])).sum(),
    )
    for worker in workers.values():
        worker.shutdown()


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files")
    parser.add_argument("--compiled", type=Path, help="a folder that keeps the compiled models for the next run")
    parser.add_argument("--gguf", type=Path, help="the same model, for llama.cpp")
    parser.add_argument("--contexts", type=int, nargs="+", default=[129, 512, 2000])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    columns = [f"a prompt of {PROMPT}", *(f"a token after {length:,}" for length in args.contexts)]
    print_header(["file"], [*columns, WITHOUT_STATE, "peak MB", f"the same tokens, of {COMPARED_TOKENS}"])
    with TemporaryDirectory() as temporary:
        folder = args.compiled or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        engines = [WITH_STATE] if args.gguf else [WITH_STATE, WITHOUT_STATE]
        for path in args.models:
            files = {engine: compiled(path, engine, folder) for engine in engines}
            race(path, ({"llama.cpp": args.gguf} if args.gguf else {"onnxruntime": path}) | files, args)


if __name__ == "__main__":
    main()
