"""Whatever is done to a file, its reader gives a result or a BatonError."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from frontends import samples
from hypothesis import settings

from baton import BatonError, ir, relay
from baton.frontends.relay_json import load_json, save_json

ROUNDS = settings().max_examples * 25
JUNK = ["", "0", "-1", "1e999", "9" * 30, "None", "?", '"x"', "[]", "[[1]]", "{", "%0", "é", "\0", "0.5f", "True"]


@pytest.fixture
def rng():
    return np.random.default_rng(0 if settings().derandomize else None)


def pick(rng, options):
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("metadata", [False, True])
def test_text(rng, metadata):
    words = re.findall(r"[%@\w.]+|.", samples.with_metadata().astext() if metadata else samples.SOURCE, re.DOTALL)
    solid, refused = [i for i, word in enumerate(words) if word.strip()], 0
    for _ in range(ROUNDS):
        damaged = list(words)
        damaged[pick(rng, solid)] = pick(rng, JUNK) if rng.random() < 0.5 else words[pick(rng, solid)]
        try:
            relay.parse("".join(damaged[: pick(rng, solid)] if rng.random() < 0.1 else damaged)).astext()
        except BatonError:
            refused += 1
    assert refused > ROUNDS // 2


@pytest.mark.parametrize("metadata", [False, True])
def test_json(rng, metadata):
    text = save_json(samples.with_metadata() if metadata else relay.parse(samples.SOURCE))
    refused = 0
    for _ in range(ROUNDS):
        nodes = (table := json.loads(text))["nodes"]
        holder = pick(rng, nodes) if rng.random() < 0.95 else table
        while holder and isinstance(holder[key := pick(rng, _keys(holder))], dict | list) and rng.random() < 0.9:
            holder = holder[key]
        number = int(rng.integers(len(nodes)))
        if holder:
            holder[key] = pick(
                rng, [number, str(number), str(number), pick(rng, JUNK), None, pick(rng, nodes)["type_key"]]
            )
        try:
            if isinstance(module := load_json(json.dumps(table)), ir.IRModule):
                ir.infer_types(module).astext()
        except BatonError:
            refused += 1
    assert refused > ROUNDS // 4


def _keys(holder):
    return list(holder) if isinstance(holder, dict) else range(len(holder))


@pytest.mark.parametrize("save", [relay.save_param_dict, safetensors.numpy.save])
def test_parameters(rng, save):
    content = bytes(save({"x": samples.X, "flags": samples.W > 0, "empty": np.zeros((0, 2), "int8")}))
    for length in range(len(content)):
        with pytest.raises(BatonError, match=r"empty|neither|truncated"):
            relay.load_param_dict(content[:length])
    for _ in range(ROUNDS * 4):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = pick(rng, [0, 1, 127, 255, rng.integers(256)])
        with suppress(BatonError):
            assert len(relay.load_param_dict(damaged)) <= 3


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"type_key": "Array", "data": [0]}], "node 0 contains itself"),
        ([{"type_key": "Array", "data": [7]}], "node 0 of the JSON is not valid: there is no node 7"),
        ([{"type_key": "Op", "repr_str": "nn.relo"}], "there is no operator named 'nn.relo'"),
        ([{"type_key": "tir.PrimFunc"}], "it is a tir.PrimFunc, which is no part of a Relay program"),
        ([{"type_key": "relay.RefType", "attrs": {}}], "'value' is missing"),
        ([{"type_key": "relay.RefType", "attrs": {"value": "1"}}, {"type_key": "Array"}], "value cannot be node 1"),
    ],
)
def test_json_errors_name_the_node(nodes, message):
    with pytest.raises(BatonError, match=message):
        load_json(json.dumps({"root": 0, "nodes": nodes}))
