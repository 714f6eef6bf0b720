"""Hugging Face's causal language models, token by token, against the stock model on the whole text."""

import numpy as np
import pytest
from frontends.torch.eager import torch

import baton

transformers = pytest.importorskip("transformers", reason="install transformers")

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_attention_heads": 4, "max_position_embeddings": 12}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
IDS = torch.randint(3, 50, (2, 10), generator=torch.Generator().manual_seed(0))


def tiny(kind, **settings):
    torch.manual_seed(0)
    settings = {"num_hidden_layers": 1, "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2} | settings
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES | settings))


def assert_logits(pieces, expected):
    np.testing.assert_allclose(np.concatenate(pieces, axis=1), expected.logits.detach(), atol=1e-4)


def test_a_model_in_bfloat16_keeps_its_cache_past_a_sliding_window():
    net = tiny("mistral", sliding_window=4, num_hidden_layers=2, **GROUPED).eval().bfloat16()
    model = baton.compile(baton.from_torch(net))
    assert (model.input_names, model.output_names, net.dtype) == (("input_ids",), ("logits",), torch.bfloat16)
    for ids in (IDS[:1], IDS):
        model.reset()
        pieces = [model.run({"input_ids": part})["logits"] for part in ids.split([5, 1, 3, 1], dim=1)]
        assert_logits(pieces, net.float()(ids))
    with pytest.raises(baton.BatonError, match="13 positions long"):
        model.run({"input_ids": IDS[:, :3]})


def test_a_cache_among_the_examples_is_passed_in_and_out_with_a_mask_and_positions():
    net, mask = tiny("gpt2").eval(), torch.ones_like(IDS)
    mask[1, 1:3] = 0
    whole = {"input_ids": IDS, "attention_mask": mask, "position_ids": mask.cumsum(1) - 1}
    with torch.no_grad():
        expected = net(**whole)
    module = baton.from_torch(net, (), whole | {"past_key_values": expected[1]})
    assert baton.compile(module).output_names == ("logits", "present.0.key", "present.0.value")
    model, pieces = baton.compile(module, state="auto"), []
    for start, stop in ((0, 6), (6, 7), (7, 10)):
        inputs = {name: tensor[:, start:stop] for name, tensor in whole.items()} | {"attention_mask": mask[:, :stop]}
        pieces.append(model.run(inputs)["logits"])
    assert_logits(pieces, expected)


def test_another_kind_of_cache_is_refused_and_the_model_runs_without_one():
    with pytest.raises(baton.BatonError, match="not just keys and values; pass use_cache=False"):
        baton.from_torch(tiny("lfm2", num_hidden_layers=2, layer_types=["conv", "full_attention"], **GROUPED).eval())
    net = tiny("llama", **GROUPED).eval()
    model = baton.compile(baton.from_torch(net, (IDS,), {"use_cache": False}))
    assert_logits([model.run({"input_ids": IDS})["logits"]], net(IDS))
