"""Libraries from PyPI, on onnxruntime and on `baton.InferenceSession`: the time of a whole task, and its results.

    pip install rapidocr magika silero-vad

They use the models that come in their packages. Each time is the median of interleaved rounds.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import baton

ROOT = Path(__file__).parents[1]
ENGINES = {"onnxruntime": onnxruntime.InferenceSession, "Baton": baton.InferenceSession}
Task = Callable[[], tuple[list[Any], Any]]  # It gives its decisions, and the scores behind them.


class Switch:
    """A library may keep the class that it imported, so this one stands for both."""

    engine = "Baton"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return ENGINES[cls.engine](*args, **kwargs)


def rapidocr() -> Task:
    """A page of twelve lines."""
    import rapidocr
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (960, 540), "white")
    lines = [line[: 20 + 4 * number] for number, line in enumerate((ROOT / "LICENSE").read_text().split(". ")[:12])]
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((20, 20 + 42 * number), " ".join(line.split()), "black", font_size=24)
    models = Path(rapidocr.__file__).with_name("models")
    paths = {f"{task}.model_path": str(next(models.glob(f"*_{task.lower()}_*.onnx"))) for task in ("Det", "Cls", "Rec")}
    engine = rapidocr.RapidOCR(params=paths | {"Global.log_level": "error"})

    def read() -> tuple[list[Any], Any]:
        result = engine(np.asarray(page))
        return [result.txts, result.boxes.tolist()], result.scores

    return read


def magika() -> Task:
    """The files of docs/ and benchmarks/, one at a time."""
    from magika import Magika

    engine = Magika()
    contents = [path.read_bytes() for name in ("docs", "benchmarks") for path in sorted(ROOT.glob(f"{name}/*.*"))]

    def identify() -> tuple[list[Any], Any]:
        results = list(map(engine.identify_bytes, contents))
        return [result.output.label for result in results], [result.score for result in results]

    return identify


def silero_vad() -> Task:
    """Ten seconds of a buzz that glides like a voice, with pauses."""
    import torch
    from silero_vad import load_silero_vad

    t = np.arange(160_000) / 16_000
    pitch, formant = 120 + 30 * np.sin(3 * t), 600 + 250 * np.sin(17 * t)
    phase = 2 * np.pi * np.cumsum(pitch) / 16_000
    voice = sum(np.sin(k * phase) / (1 + ((k * pitch - formant) / 150) ** 2) for k in range(1, 30))
    audio = torch.tensor(0.1 * voice * np.sin(11 * t) ** 2 * (np.sin(2 * t) > -0.3), dtype=torch.float32)
    engine = load_silero_vad(onnx=True)

    def listen() -> tuple[list[Any], Any]:
        scores = engine.audio_forward(audio, 16_000).numpy()
        return (scores > 0.5).tolist(), scores

    return listen


LIBRARIES = {make.__name__: make for make in (rapidocr, magika, silero_vad)}


def compare(name: str, rounds: int) -> None:
    tasks, results, starts, times = {}, {}, {}, {engine: list[float]() for engine in ENGINES}
    for Switch.engine in ENGINES:
        start = time.perf_counter()
        tasks[Switch.engine] = LIBRARIES[name]()
        results[Switch.engine] = tasks[Switch.engine]()
        starts[Switch.engine] = time.perf_counter() - start
    for _ in range(rounds):
        for engine, task in tasks.items():
            time.sleep(0.1)  # For the other's threads to stop spinning.
            start = time.perf_counter()
            task()
            times[engine].append(time.perf_counter() - start)
    (their_decisions, their_scores), (decisions, scores) = results.values()
    theirs, ours = map(statistics.median, times.values())
    print(
        f"{name:<11} onnxruntime {theirs * 1e3:.1f} ms, Baton {ours * 1e3:.1f} ms, {theirs / ours:.2f} times as fast; "
        f"{'the same' if decisions == their_decisions else 'OTHER'} results, "
        f"scores within {np.abs(np.subtract(scores, their_scores)).max():.1e}; "
        f"first result after {starts['Baton']:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(LIBRARIES), help=", ".join(LIBRARIES))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    onnxruntime.InferenceSession = Switch
    for name in args.names:
        compare(name, args.rounds)


if __name__ == "__main__":
    main()
