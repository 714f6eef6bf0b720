"""Write the wide set of benchmark models as NAME.onnx, with seeded NAME.inputs.npz.

These are architectures that people deploy beyond the ten of export_models.py. Their weights are seeded and random, so
nothing is downloaded. Needs torch, transformers and onnx.
"""

from collections.abc import Callable

import torch
import transformers as hf
from export_models import IMAGE, SEQUENCE, Inputs, Recipe, main
from torch import Tensor, nn
from torch.nn import functional as F

Source = tuple[nn.Module, Inputs]


def pixels(size: int) -> Inputs:
    return {"pixel_values": torch.randn(1, 3, size, size)}


def words(length: int, batch: int = 1) -> Inputs:
    ids = torch.randint(5, 2000, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def sizes(width: int, layers: int, heads: int, inner: int) -> dict[str, int]:
    names = "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    return dict(zip(names, (4000, width, layers, heads, inner), strict=True))


class Plain(nn.Module):
    """Parts, and a function of them and of the input."""

    def __init__(self, function: Callable[[nn.ModuleList, Tensor], Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.function(self.parts, x),)


def chain(*parts: nn.Module) -> Plain:
    return Plain(lambda p, x: p[0](x), nn.Sequential(*parts))


def settled(model: nn.Module, inputs: Inputs) -> Source:
    """One batch sets the statistics of the batch norms, so that activations do not vanish."""
    for norm in model.eval().modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1.0
            nn.init.ones_(norm.weight)
            nn.init.normal_(norm.bias, std=0.1)
    model(**{name: torch.cat([value, torch.randn_like(value)]) for name, value in inputs.items()})
    return model, inputs


def conv(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, norm: Callable[[int], nn.Module] = nn.BatchNorm2d
) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), norm(outputs), nn.SiLU())


def detector() -> Source:
    """Split-and-concatenate stages, pyramid pooling, upsampling and a box head, as one-stage detectors have."""

    def stage(width: int) -> nn.Module:
        def forward(p: nn.ModuleList, x: Tensor) -> Tensor:
            a, b = p[0](x).chunk(2, 1)
            return p[3](torch.cat([a, b, b + p[2](p[1](b))], 1))

        half = width // 2
        return Plain(forward, conv(width, width, 1), conv(half, half), conv(half, half), conv(3 * half, width, 1))

    def forward(p: nn.ModuleList, x: Tensor) -> Tensor:
        fine = p[4](p[3](p[2](p[1](p[0](x)))[0]))[0]
        pools = [p[6](p[5](fine))[0]]
        pools += [F.max_pool2d(pools[0], size, 1, size // 2) for size in (5, 9, 13)]
        coarse = p[7](torch.cat(pools, 1))
        fine = p[8](torch.cat([F.interpolate(coarse, scale_factor=2.0), fine], 1))
        boxes, scores = torch.cat([p[9](fine).flatten(2), p[10](coarse).flatten(2)], 2).split([64, 80], 1)
        boxes = (boxes.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([boxes, scores.sigmoid()], 1)

    body = conv(3, 16, 3, 2), conv(16, 32, 3, 2), stage(32), conv(32, 64, 3, 2), stage(64), conv(64, 128, 3, 2)
    head = stage(128), conv(512, 128, 1), conv(192, 64, 1), nn.Conv2d(64, 144, 1), nn.Conv2d(128, 144, 1)
    return settled(Plain(forward, *body, *head), {"x": torch.randn(1, 3, 416, 416)})


def unet() -> Source:
    def forward(p: nn.ModuleList, x: Tensor) -> Tensor:
        a = p[0](x)
        b = p[1](F.max_pool2d(a, 2))
        c = p[2](F.max_pool2d(b, 2))
        b = p[4](torch.cat([p[3](c), b], 1))
        return p[6](p[5](torch.cat([F.interpolate(b, scale_factor=2.0, mode="bilinear"), a], 1)))

    def block(inputs: int, outputs: int) -> nn.Module:
        return conv(inputs, outputs, norm=lambda width: nn.GroupNorm(8, width))

    parts = block(3, 32), block(32, 64), block(64, 128), nn.ConvTranspose2d(128, 64, 2, 2), block(128, 64)
    return Plain(forward, *parts, block(96, 32), nn.Conv2d(32, 4, 1)), {"x": torch.randn(1, 3, 192, 192)}


def upscaler() -> Source:
    layers = [part for _ in range(4) for part in (nn.Conv2d(48, 48, 3, padding=1), nn.PReLU(48))]
    model = chain(nn.Conv2d(3, 48, 5, padding=2), *layers, nn.PixelShuffle(4))
    return model, {"x": torch.randn(1, 3, 120, 160)}


def volume() -> Source:
    widths = [(1, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2)]
    layers = [p for i, o, s in widths for p in (nn.Conv3d(i, o, 3, s, 1), nn.InstanceNorm3d(o), nn.LeakyReLU())]
    return chain(*layers, nn.ConvTranspose3d(64, 8, 2, 2)), {"x": torch.randn(1, 1, 32, 48, 48)}


def perceptron() -> Source:
    model = chain(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8))
    return model, {"x": torch.randn(1, 64)}


def gru() -> Source:
    rnn = nn.GRU(80, 192, 2, batch_first=True, bidirectional=True)
    model = Plain(lambda p, x: p[1](p[0](x)[0]).log_softmax(-1), rnn, nn.Linear(384, 100))
    return model, {"x": torch.randn(8, 100, 80)}


def retrieval() -> Source:
    model = Plain(lambda p, x: p[0](F.normalize(x)).topk(10)[0], nn.Linear(128, 50_000, bias=False))
    return model, {"x": torch.randn(4, 128)}


def llama() -> Source:
    config = hf.LlamaConfig(**sizes(512, 4, 8, 1376), num_key_value_heads=2, use_cache=False)
    return hf.LlamaForCausalLM(config), words(512)


def bert(length: int, batch: int) -> Source:
    return hf.BertModel(hf.BertConfig(**sizes(384, 4, 12, 1536))), words(length, batch)


def deberta() -> Source:
    relative = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
    return hf.DebertaV2Model(hf.DebertaV2Config(**sizes(384, 4, 6, 1536), **relative)), words(128)


def vocoder() -> Source:
    model = hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=128, initializer_range=0.05))
    return Plain(lambda p, x: p[0](x), model), {"x": torch.randn(1, 100, 80)}


def wav2vec2() -> Source:
    return hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=2)), {"input_values": torch.randn(1, 32_000)}


def efficientnet() -> Source:
    config = hf.EfficientNetConfig(image_size=224, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    return settled(hf.EfficientNetModel(config), pixels(224))


def segformer() -> Source:
    return settled(hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=19)), pixels(320))


MODELS = {
    "convnext": Recipe(lambda: (hf.ConvNextModel(hf.ConvNextConfig(depths=[2, 2, 3, 2])), pixels(224)), IMAGE),
    "efficientnet": Recipe(efficientnet),
    "swin": Recipe(lambda: (hf.SwinModel(hf.SwinConfig(depths=[2, 2, 2, 2])), pixels(224))),
    "segformer": Recipe(segformer, IMAGE),
    "detector": Recipe(detector, IMAGE),
    "unet": Recipe(unet, IMAGE),
    "upscaler": Recipe(upscaler, IMAGE),
    "volume": Recipe(volume, ("batch", "", "depth", "height", "width")),
    "bert_query": Recipe(lambda: bert(12, 1), SEQUENCE),
    "bert_batch": Recipe(lambda: bert(64, 16), SEQUENCE),
    "deberta": Recipe(deberta, SEQUENCE),
    "llama": Recipe(llama, SEQUENCE),
    "wav2vec2": Recipe(wav2vec2, SEQUENCE),
    "vocoder": Recipe(vocoder, SEQUENCE),
    "gru": Recipe(gru, SEQUENCE),
    "perceptron": Recipe(perceptron),
    "retrieval": Recipe(retrieval),
}

if __name__ == "__main__":
    main(MODELS)
