"""What `weights=4` costs a language model on real text, beside onnxruntime's 4-bit file from export_decoders.py.

The text is cut into equal parts. The start of each is scored, and the samples come from its end.
"""

import time
from pathlib import Path

import numpy as np
from engines import onnxruntime_session
from measuring import command_line
from transformers import AutoModelForCausalLM, AutoTokenizer

import baton

PARTS, SCORED, SAMPLED = 16, 256, 256


def surprise(logits: np.ndarray, tokens: np.ndarray) -> float:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return float(np.mean(np.log(np.exp(shifted).sum(axis=-1)) - shifted[np.arange(len(tokens)), tokens]))


def in_baton(module: baton.IRModule, texts: np.ndarray) -> float:
    model = baton.compile(module)
    return np.exp(
        np.mean([surprise(model.session().run({"input_ids": t[None, :-1]})["logits"][0], t[1:]) for t in texts])
    )


def in_onnxruntime(path: Path, texts: np.ndarray) -> float:
    """The file gives only the last position's logits, so it goes token by token."""
    session, count, losses = onnxruntime_session(path, threads=1), len(texts), []
    past = {x.name: np.zeros((count, x.shape[1], 0, x.shape[3]), "float32") for x in session.get_inputs()[3:]}
    for at in range(texts.shape[1] - 1):
        inputs = {"input_ids": texts[:, at, None], "attention_mask": np.ones((count, at + 1), "int64")}
        logits, *present = session.run(None, inputs | {"position_ids": np.full((count, 1), at)} | past)
        past = dict(zip(past, present, strict=True))
        losses.append(surprise(logits[:, 0], texts[:, at + 1]))
    return np.exp(np.mean(losses))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model", help="its name on Hugging Face, or a folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("--peer", type=Path, help="the same model, as ONNX")
    args = parser.parse_args()
    tokens = AutoTokenizer.from_pretrained(args.model)(args.text.read_text("utf-8"), verbose=False)["input_ids"]
    if len(tokens) < PARTS * (SCORED + SAMPLED):
        parser.error(f"the text needs {PARTS * (SCORED + SAMPLED)} tokens, and has {len(tokens)}")
    parts = np.array(tokens[: len(tokens) // PARTS * PARTS]).reshape(PARTS, -1)
    texts, module = parts[:, :SCORED], baton.from_torch(AutoModelForCausalLM.from_pretrained(args.model))

    print(f"float32: {in_baton(module, texts):.2f}", flush=True)
    for label, samples in (("weights=4", None), ("weights=4, with samples", list(parts[:, None, -SAMPLED:]))):
        start = time.perf_counter()
        small = baton.quantize(module, samples, weights=4)
        seconds = time.perf_counter() - start
        print(f"{label}: {in_baton(small, texts):.2f}, quantized in {seconds:.0f} s", flush=True)
    if args.peer:
        print(f"{args.peer.name} in onnxruntime: {in_onnxruntime(args.peer, texts):.2f}")


if __name__ == "__main__":
    main()
