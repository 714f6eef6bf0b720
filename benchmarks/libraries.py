"""Libraries from PyPI, on onnxruntime and on `baton.InferenceSession`: the time of a whole task, and its results.

    pip install rapidocr magika silero-vad

They use the models that come in their packages. Each time is the median of interleaved rounds.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from engines import import_onnxruntime
from measuring import command_line, in_turns, milliseconds, print_header, print_row

import baton

onnxruntime = import_onnxruntime()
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
    tasks, results = [], []
    for Switch.engine in ENGINES:
        tasks.append(LIBRARIES[name]())
        results.append(tasks[-1]())
    (their_decisions, their_scores), (decisions, scores) = results
    theirs, ours = np.median(in_turns(tasks, rounds), axis=0)
    difference = f"{np.abs(np.subtract(scores, their_scores)).max():.0e}"
    remark = "" if decisions == their_decisions else ", with OTHER results"
    print_row(name, milliseconds(theirs), milliseconds(ours), f"{theirs / ours:.1f}", difference + remark)


def main() -> None:
    parser = command_line(__doc__, LIBRARIES)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    onnxruntime.InferenceSession = Switch
    print_header(["library"], [*ENGINES, "times as fast", "scores within"])
    for name in args.names:
        compare(name, args.rounds)


if __name__ == "__main__":
    main()
