"""Each operator against LiteRT's reference kernel."""

import os
import zlib

import numpy as np
import pytest
from frontends.tflite.building import Op, Reference, build
from frontends.tflite.cases import CASES, Maker
from support import assert_close

import baton
from baton import ir
from baton.frontends import tflite
from baton.ir.signature import input_specs
from baton.ir.state import state_of
from baton.ops import interpreter

DRAWS = 40 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 3


def model_of(key, draw):
    name, kind, function = CASES[key]
    maker = Maker(kind, [zlib.crc32(key.encode()), draw])
    operators = function(maker, name)
    content = build(operators) if isinstance(operators, Op) else build(*operators)
    return tflite.from_tflite(tflite.parse(content, key), {}, None, key), Reference(content), maker.rng


def calls(module):
    return 4 if state_of(module) else 1


def interpreted(module, sequence):
    shapes, state = {spec.name: spec.shape for spec in input_specs(module["main"])}, state_of(module)
    kept = {each.input: np.full(shapes[each.input], each.initial) for each in state}
    for inputs in sequence:
        outputs = interpreter.run(module, inputs | kept)
        kept = {each.input: outputs.pop(each.output) for each in state}
        yield inputs, outputs


def compare(actual, expected):
    assert list(actual) == list(expected)
    for ours, theirs in zip(actual.values(), expected.values(), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("key", CASES)
def test_the_graph_gives_the_reference_kernels_answer(key):
    for draw in range(DRAWS):
        module, reference, rng = model_of(key, draw)
        for inputs, outputs in interpreted(module, [reference.random_inputs(rng) for _ in range(calls(module))]):
            compare(outputs, reference.run(inputs))


@pytest.mark.parametrize(
    "key", [key for key, (_, kind, _) in CASES.items() if kind == "int8" or "LSTM" in key or "Detect" in key]
)
def test_compiled_code_gives_it_too(key):
    module, reference, rng = model_of(key, DRAWS)
    model = baton.compile(module, threads=1)
    for _ in range(calls(module)):
        compare(model.run(inputs := reference.random_inputs(rng)), reference.run(inputs))


def test_quantized_operators_need_no_floats():
    for key, (name, kind, _) in CASES.items():
        if kind in ("int8", "int16") and name != "DEQUANTIZE":
            calls = [node for node in ir.post_order(model_of(key, 0)[0]["main"]) if isinstance(node, ir.Call)]
            assert not any("float" in str(call.checked_type) for call in calls), key


def test_every_operator_has_a_case():
    tested = {name for name, _, _ in CASES.values()} | {"DENSIFY", "IF", "WHILE"}  # These are in test_files.py,
    tested |= {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"}  # and these in test_variables.py.
    assert {name.removesuffix(" (custom)") for name in tflite.registry.CONVERTERS} == tested
