"""Write the benchmark models (batch 1) as NAME.onnx, with seeded NAME.inputs.npz.

Needs torch, transformers, safetensors and onnx (and onnxscript for --dynamo).
Weights come from Hugging Face, except mobilenetv2 and lstm (seeded random).
minilm and piper are their publishers' ONNX files, unchanged (dynamic shapes).
"""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from measuring import command_line, example_file
from safetensors.torch import load_file
from torch import Tensor, nn

Inputs = dict[str, Tensor]
Source = tuple[nn.Module | str, Inputs]  # a module to export, or a ready ONNX file
SEQUENCE, IMAGE = ("batch", "length"), ("batch", "", "height", "width")


class Recipe(NamedTuple):
    build: Callable[[], Source]
    open_axes: tuple[str, ...] = ("batch",)  # Their names in every input, with --open. One without a name is fixed.


class FirstOutput(nn.Module):
    """Give a model positional inputs and a single tensor output."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *args: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, args, strict=True)))[0]


def image() -> Inputs:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def tokens(length: int) -> Inputs:
    ids = torch.randint(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def resnet18() -> Source:
    """Load timm's weights into transformers' ResNet: timm itself needs torchvision."""
    config = hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
    model = hf.ResNetForImageClassification(config)
    stem = model.resnet.embedder.embedder
    parts = {"conv1": stem.convolution, "bn1": stem.normalization, "fc": model.classifier[1]}
    for s, stage in enumerate(model.resnet.encoder.stages, 1):
        for b, block in enumerate(stage.layers):
            for i, layer in enumerate(block.layer, 1):
                parts[f"layer{s}.{b}.conv{i}"] = layer.convolution
                parts[f"layer{s}.{b}.bn{i}"] = layer.normalization
            for i, part in enumerate(block.shortcut.children()):
                parts[f"layer{s}.{b}.downsample.{i}"] = part
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for prefix, part in parts.items():
        part.load_state_dict({key: weights[f"{prefix}.{key}"] for key in part.state_dict()})
    return model, image()


def mobilenetv2() -> Source:
    """Random weights; one batch sets the batch-norm statistics so activations don't vanish."""
    config = hf.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = hf.MobileNetV2ForImageClassification(config).train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.normal_(module.bias, std=0.1)
    model(torch.randn(4, 3, 224, 224))
    return model, image()


def classifier(repo: str) -> Source:
    return hf.AutoModelForImageClassification.from_pretrained(repo), image()


def minilm() -> Source:
    inputs = tokens(128) | {"token_type_ids": torch.zeros(1, 128, dtype=torch.int64)}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs


def distilbert() -> Source:
    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return hf.AutoModelForSequenceClassification.from_pretrained(repo), tokens(128)


def whisper_encoder() -> Source:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, {"input_features": torch.randn(1, 80, 3000)}


def distilgpt2() -> Source:
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, tokens(64)


def lstm() -> Source:
    return nn.LSTM(256, 256, num_layers=2), {"input": torch.randn(64, 1, 256)}


def piper() -> Source:
    """Both noise scales are 0, so the output's length and values are repeatable."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    inputs = {
        "input": torch.randint(14, 60, (1, 64)),
        "input_lengths": torch.tensor([64]),
        "scales": torch.tensor([0.0, 1.0, 0.0]),
    }
    return hf_hub_download("rhasspy/piper-voices", file), inputs


MODELS = {
    "resnet50": Recipe(lambda: classifier("microsoft/resnet-50"), IMAGE),
    "resnet18": Recipe(resnet18, IMAGE),
    "mobilenetv2": Recipe(mobilenetv2, IMAGE),
    "minilm": Recipe(minilm),
    "distilbert": Recipe(distilbert, SEQUENCE),
    "vit": Recipe(lambda: classifier("google/vit-base-patch16-224")),
    "whisper_encoder": Recipe(whisper_encoder),
    "distilgpt2": Recipe(distilgpt2, SEQUENCE),
    "lstm": Recipe(lstm, ("length", "batch")),
    "piper": Recipe(piper),
}


@torch.no_grad()
def export(recipe: Recipe, path: Path, *, dynamo: bool = False, leave_open: bool = False) -> None:
    torch.manual_seed(0)
    model, inputs = recipe.build()
    if isinstance(model, str):
        shutil.copyfile(model, path)
    else:
        open_axes = {axis: name for axis, name in enumerate(recipe.open_axes) if name}
        torch.onnx.export(
            FirstOutput(model, list(inputs)).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys(inputs, open_axes) if leave_open else None,
            dynamo=dynamo,
            opset_version=18 if dynamo else 17,
            external_data=False,
        )
    np.savez(example_file(path), **{k: v.numpy() for k, v in inputs.items()})


def main(models: Mapping[str, Recipe]) -> None:
    parser = command_line("Write benchmark models as ONNX.", models, folder=True)
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--dynamo", action="store_true", help="default: TorchScript exporter")
    kinds.add_argument("--open", action="store_true", help="leave the batch, the length or the image's size open")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        export(models[name], args.folder / f"{name}.onnx", dynamo=args.dynamo, leave_open=args.open)
        print("wrote", name, flush=True)


if __name__ == "__main__":
    main(MODELS)
