"""Programs that TVM 0.18 wrote, with the outputs that it gave."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.frontends.relay_json import load_json

NETWORKS = ["mlp", "convnet_bn", "mobilenet_like", "lstm_unrolled", "fused_primitive", "split_concat_tuple"]
PROGRAMS = ["recursion_if", "closures_refs", "list_adt", "dynamic_any", "grad_first_order", "grad_higher_order"]
NAMES = [*NETWORKS, *PROGRAMS, "partitioned", "qnn_int8"]


@pytest.mark.parametrize("name", NAMES)
def test_text_and_json_hold_the_same_program(test_data, name):
    stem = test_data / "relay/interop" / name
    from_text = relay.parse(stem.with_suffix(".relay").read_text())
    ir.assert_structural_equal(from_text, load_json(stem.with_suffix(".json").read_text()))


@pytest.mark.parametrize("name", NETWORKS[:3])
def test_a_chain_of_layers_prints_as_in_tvm(test_data, name):
    stem = test_data / "relay/interop" / name
    text, wanted = load_json(stem.with_suffix(".json").read_text()).astext(), stem.with_suffix(".relay").read_text()
    assert text.partition("#[metadata]")[0] == wanted.partition("#[metadata]")[0]


@pytest.mark.parametrize("suffix", [".relay", ".json"])
@pytest.mark.parametrize("name", NAMES)
def test_outputs(test_data, name, suffix):
    stem = test_data / "relay/interop" / name
    params, arrays = stem.with_suffix(".params"), np.load(stem.with_suffix(".npz"))
    model = baton.compile(stem.with_suffix(suffix), params=params if params.exists() else None)
    outputs = model.run({name: arrays[name] for name in model.input_names})
    assert set(outputs) == set(arrays) - set(model.input_names)
    for output, actual in outputs.items():
        np.testing.assert_allclose(actual, arrays[output], rtol=1e-4, atol=1e-4, strict=True)
