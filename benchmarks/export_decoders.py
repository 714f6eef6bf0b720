"""Write language models that take and give their key-value cache, named as Optimum names it.

Each NAME becomes NAME.onnx in float32, and by onnxruntime's quantizers NAME_int8.onnx and NAME_q4.onnx. The weights
come from Hugging Face. Needs torch, transformers, onnxscript and onnxruntime.
"""

import logging
from pathlib import Path

import onnx
import torch
import transformers as hf
from engines import import_onnxruntime
from measuring import command_line
from torch import Tensor, nn

MODELS = {"smollm": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}
TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids")


class Decoder(nn.Module):
    """Gives the last token's logits, and then each layer's keys and values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: list[Tensor], past: list[Tensor]) -> list[Tensor]:
        cache = hf.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        output = self.model(**dict(zip(TOKEN_INPUTS, tokens, strict=True)), past_key_values=cache, logits_to_keep=1)
        return [output.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def export(model: nn.Module, path: Path) -> None:
    batch, old, new = 2, 5, 3  # No size may be 1, or the exporter would fix it.
    layers = model(torch.zeros(batch, old, dtype=torch.long), use_cache=True).past_key_values.layers
    past = {
        f"{number}.{kind}": tensor.detach().contiguous()
        for number, layer in enumerate(layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }
    tokens = [torch.ones(batch, length, dtype=torch.long) for length in (new, old + new, new)]
    token_axes = [{0: "batch", 1: length} for length in ("new", "total", "new")]
    torch.onnx.export(
        Decoder(model).eval(),
        (tokens, list(past.values())),
        path,
        input_names=[*TOKEN_INPUTS, *(f"past_key_values.{name}" for name in past)],
        output_names=["logits", *(f"present.{name}" for name in past)],
        dynamic_shapes=(token_axes, [{0: "batch", 2: "past"} for _ in past]),
        dynamo=True,
        verbose=False,
    )


def without_shapes(path: Path) -> onnx.ModelProto:
    """The quantizers transpose some weights, whose recorded shapes would then be wrong."""
    model = onnx.load(path)
    model.graph.ClearField("value_info")
    return model


def quantize(path: Path) -> None:
    import_onnxruntime()
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    int8, q4 = (path.with_stem(f"{path.stem}_{kind}") for kind in ("int8", "q4"))
    quantization.quantize_dynamic(without_shapes(path), int8, ["MatMul"], weight_type=quantization.QuantType.QInt8)
    blocks = MatMulNBitsQuantizer(without_shapes(path), block_size=32, is_symmetric=True, accuracy_level=4)
    blocks.process()
    onnx.save(blocks.model.model, q4)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}, or a Hugging Face model")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or MODELS:
        path = args.folder / f"{Path(name).name}.onnx"
        export(hf.AutoModelForCausalLM.from_pretrained(MODELS.get(name, name), dtype=torch.float32).eval(), path)
        quantize(path)


if __name__ == "__main__":
    main()
