"""A model's state goes through calibration, quantization and partitioning."""

import numpy as np
import pytest
from support import assert_close, onnx_model, run_onnxruntime

import baton

rng = np.random.default_rng(0)
F = "float32"
WEIGHTS = {name: (rng.standard_normal((32, 32)) / 8).astype(F) for name in "wuv"}
CELL = onnx_model(
    "a = MatMul(x, w) b = MatMul(h, u) c = Add(a, b) new_h = Tanh(c) y = MatMul(new_h, v)",
    {"x": (F, [4, 32]), "h": (F, [4, 32])},
    ["y", "new_h"],
    WEIGHTS,
)
STREAM = [{"x": x} for x in rng.standard_normal((40, 4, 32)).astype(F)]


def reference():
    steps = [{"new_h": np.zeros((4, 32), F)}]
    for inputs in STREAM:
        steps.append(run_onnxruntime(CELL, inputs | {"h": steps[-1]["new_h"]}))
    return [np.stack([step[name] for step in steps[1:]]) for name in ("y", "new_h")]


YS, STATES = reference()


def streamed(model):
    assert (model.input_names, model.output_names) == (("x",), ("y",))
    return np.stack([model.run(inputs)["y"] for inputs in STREAM])


def test_calibration_sees_the_state_that_the_samples_leave():
    seen = baton.calibrate(baton.load(CELL, state="auto"), iter(STREAM)).tensors["h"]
    np.testing.assert_allclose([seen.min, seen.max], [STATES[:-1].min(), STATES[:-1].max()], rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"weights": 8}])
def test_quantizing_keeps_it(options):
    small = baton.quantize(baton.load(CELL, state="auto"), STREAM, **options)
    assert 0 < (streamed(baton.compile(small)) - YS).std() < 0.05 * YS.std()


def test_a_metric_gets_a_model_with_a_fresh_state():
    def metric(model):
        scores = streamed(model)
        model.reset()
        np.testing.assert_array_equal(streamed(model), scores)
        return 1 - (scores - YS).std()

    report = baton.quantize_and_report(baton.load(CELL, state="auto"), STREAM, metric=metric)
    assert report.scores[0] == pytest.approx(1, abs=1e-5)


def test_each_sample_of_a_decoder_starts_with_an_empty_cache():
    inputs = {"x": (F, ["new", 32]), "past": (F, ["old", 32])}
    decoder = onnx_model("present = Concat<axis=0>(past, x) y = Neg(present)", inputs, ["y", "present"])
    seen = baton.calibrate(baton.load(decoder, state="auto"), STREAM).tensors
    assert seen["y"].count == seen["x"].count == 40 * 4 * 32


def test_partitioning_keeps_it(tmp_path):
    parts = baton.partition(baton.load(CELL, state="auto"), ["onnxruntime"])
    assert len(parts.functions) > 1
    baton.compile(parts).save(tmp_path / "parts.baton")
    assert_close(streamed(baton.load_compiled(tmp_path / "parts.baton")), YS)


def test_a_pipeline_refuses_it():
    with pytest.raises(baton.BatonError, match="keeps state between calls"):
        baton.pipeline(baton.load(CELL, state="auto"))
