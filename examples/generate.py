"""Stream a language model's answer, token by token.

    python examples/generate.py "Why is the sky blue?" --weights 4 --save smollm.baton

It needs torch and transformers, and takes the model from Hugging Face, or from a folder.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import baton


def compile_model(name: str, weights: int | None) -> baton.CompiledModel:
    net = AutoModelForCausalLM.from_pretrained(name)
    module = baton.from_torch(net, kwargs={"logits_to_keep": 1})  # Only the last position's logits are needed.
    return baton.compile(baton.quantize(module, weights=weights) if weights else module)


def likeliest_tokens(model: baton.CompiledModel, tokens: list[int]) -> Iterator[int]:
    """The model keeps its cache, so after the prompt each call takes one token."""
    while True:
        tokens = [int(model.run({"input_ids": np.array([tokens])})["logits"][0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream a language model's answer.")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name, or a folder")
    parser.add_argument("--weights", type=int, choices=[4, 8], help="quantize them to so many bits")
    parser.add_argument("--tokens", type=int, default=200, help="the most to write")
    parser.add_argument("--save", type=Path, help="write the compiled model to this .baton file")
    parser.add_argument("--load", type=Path, help="run such a file, and compile nothing")
    args = parser.parse_args()

    model = baton.load_compiled(args.load) if args.load else compile_model(args.model, args.weights)
    if args.save:
        model.save(args.save)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    else:
        prompt = tokenizer(args.prompt)

    streamer, times = TextStreamer(tokenizer, skip_special_tokens=True), []
    for token in islice(likeliest_tokens(model, prompt["input_ids"]), args.tokens):
        times.append(time.perf_counter())
        streamer.put(np.array([token]))
        if token == tokenizer.eos_token_id:
            break
    streamer.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
