"""Models that keep state, against onnxruntime with the outputs fed back by hand."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, onnx_model, run_onnxruntime, runs_c

import baton
from baton import ir, relay
from baton.frontends.state import declare_state
from baton.ir.state import State, state_of, with_state
from baton.ir.table.writer import to_json
from baton.runtime.model import time_steps

rng = np.random.default_rng(0)
F = "float32"


def floats(*shape):
    return rng.standard_normal(shape).astype(F)


def lstm(batch="batch", state_batch="batch"):
    nodes = "y, hn, cn = LSTM<hidden_size=4>(x, w, r, , , h0, c0)"
    inputs = {"x": (F, [2, batch, 3]), "h0": (F, [1, state_batch, 4]), "c0": (F, [1, state_batch, 4])}
    return onnx_model(nodes, inputs, ["y", "hn", "cn"], {"w": floats(1, 16, 3), "r": floats(1, 16, 4)})


def decoder(batch="batch"):
    nodes = "present = Concat<axis=1>(past, x) y = ReduceSum<keepdims=0>(present, axes)"
    inputs = {"x": (F, [batch, "new", 3]), "past": (F, [batch, "old", 3])}
    return onnx_model(nodes, inputs, ["y", "present"], {"axes": np.int64([1])})


def lookup():
    """A running total of what the indices pick, which fails on one that is out of range."""
    nodes = "picked = Gather(table, i) total_next = Add(total, picked) y = Identity(total_next)"
    inputs = {"i": ("int64", []), "total": ("int64", [])}
    return onnx_model(nodes, inputs, ["y", "total_next"], {"table": np.int64([1, 10, 100])})


def check_stream(model, proto, pairs, start, chunks):
    state = dict(start)
    for x in chunks:
        expected = run_onnxruntime(proto, {"x": x, **state})
        state = {name: expected.pop(output) for name, output in pairs.items()}
        actual = model.run({"x": x})
        assert list(actual) == list(expected) == list(model.output_names)
        assert_close(actual["y"], expected["y"])


@pytest.mark.parametrize(
    ("batch", "state_batch", "target"),
    [("batch", "batch", "llvm"), (None, None, "llvm"), pytest.param(2, 2, "c", marks=runs_c)],
)
def test_a_recurrent_layer_carries_on_and_starts_again(batch, state_batch, target):
    proto = lstm(batch, state_batch)
    model = baton.compile(proto, target, state="auto")
    assert model.input_names == ("x",)
    for _ in range(2):
        start = dict.fromkeys(["h0", "c0"], np.zeros((1, 2, 4), F))
        check_stream(model, proto, {"h0": "hn", "c0": "cn"}, start, floats(3, 2, 2, 3))
        model.reset()


@pytest.mark.parametrize("batch", ["batch", None, 2])
def test_an_axis_that_grows_starts_empty(batch):
    proto = decoder(batch)
    chunks = [floats(2, length, 3) for length in (4, 1, 1, 2)]
    model = baton.compile(proto, state={"past": "present"})
    check_stream(model, proto, {"past": "present"}, {"past": floats(2, 0, 3)}, chunks)


def test_state_whose_size_depends_on_the_data():
    nodes = "keep = Greater(x, zero) new = Compress(x, keep) present = Concat<axis=0>(past, new) y = Neg(present)"
    proto = onnx_model(nodes, {"x": (F, [5]), "past": (F, ["old"])}, ["y", "present"], {"zero": np.float32(0)})
    check_stream(baton.compile(proto, state="auto"), proto, {"past": "present"}, {"past": floats(0)}, floats(4, 5))


def test_another_batch_needs_a_reset():
    model = baton.compile(decoder(), state="auto")
    model.run({"x": floats(2, 1, 3)})
    with pytest.raises(baton.BatonError, match=r"batch is 3 in these inputs, and 2 in the state.*reset\(\)"):
        model.run({"x": floats(3, 1, 3)})
    model.reset()
    assert_close(model.run({"x": (x := floats(3, 1, 3))})["y"], x[:, 0])


@pytest.fixture
def totals():
    model = baton.compile(lookup(), state="auto")
    assert model.run({"i": 1}) == {"y": 10}
    return model


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"i": 7}, "7"), ({}, "missing input 'i'"), ({"i": [0]}, "has shape"), ({"i": 0, "total": 5}, "'total' is state")],
)
def test_a_call_that_fails_leaves_the_state(totals, inputs, message):
    with pytest.raises(baton.BatonError, match=message):
        totals.run(inputs)
    assert totals.run({"i": 0}) == {"y": 11}


def test_copies_carry_on_and_sessions_and_files_start_afresh(totals, tmp_path):
    totals.save(tmp_path / "totals.baton")
    time_steps(totals, {"i": 2}, 2)
    for other in (copy.copy(totals), copy.deepcopy(totals), pickle.loads(pickle.dumps(totals))):
        assert other.run({"i": 2}) == {"y": 110}
    for other in (totals.session(), baton.load_compiled(tmp_path / "totals.baton")):
        assert other.run({"i": 2}) == {"y": 100}
    assert totals.run({"i": 0}) == {"y": 11}


def test_threads_take_turns(totals):
    with ThreadPoolExecutor(4) as pool:
        seen = sorted(int(y["y"]) for y in pool.map(totals.run, [{"i": 0}] * 400))
    assert seen == list(range(11, 411))


@pytest.mark.parametrize("width", [3, "width"])
def test_any_order_of_calls_failures_resets_and_copies(width):
    """Calls with the same shapes take a quicker way, which has to hand the state over to the usual one and back."""
    nodes = "p = Gather(table, i) s = ReduceSum<keepdims=0>(p, axes) new_total = Add(total, s) y = Neg(new_total)"
    inputs, table = {"i": ("int64", ["n", width]), "total": ("int64", [width])}, np.int64([1, 10, 100])
    proto = onnx_model(nodes, inputs, ["y", "new_total"], {"table": table, "axes": np.int64([0])})
    model, total, kept = baton.compile(proto, state="auto"), np.zeros(3, "int64"), []
    for action in np.random.default_rng(0).choice(["run"] * 8 + ["list", "longer", "fail", "reset", "copy"], 400):
        i = rng.integers(0, 3, (1 + (action == "longer"), 3))
        if action == "fail":
            with pytest.raises(baton.BatonError, match="9"):
                model.run({"i": i * 0 + [0, 0, 9]})
        elif action == "reset":
            model.reset()
            total = total * 0
        elif action == "copy":
            other = copy.copy(model)
            kept.append((other.run({"i": i})["y"], -total - table[i[0]]))
        else:
            total = total + table[i].sum(0)
            kept.append((model.run({"i": i.tolist() if action == "list" else i})["y"], -total))
    np.testing.assert_equal(*zip(*kept, strict=True))


def test_a_model_without_state_has_sessions_too():
    model = baton.compile(lookup())
    model.reset()
    assert model.session().run({"i": 1, "total": 2}) == {"y": 12, "total_next": 12}


@pytest.mark.parametrize("in_machine", [False, True])
def test_the_state_shares_no_memory_with_the_caller(in_machine):
    """A delay line: the input is the next state as it is, and the state the output."""
    x, first, second = (ir.var(name, shape=(2,)) for name in ("x", "first", "second"))
    fields = [second, x, first, x, *([relay.argwhere(x)] if in_machine else [])]
    module = ir.IRModule({"main": ir.Function([first, x, second], ir.Tuple(fields))})
    model, buffer = baton.compile(module, state={"first": "out1", "second": "out2"}), np.zeros(2, F)
    for step in range(1, 6):
        buffer[:] = step
        outputs = model.run({"x": buffer})
        np.testing.assert_array_equal(outputs["out0"], [max(step - 2, 0)] * 2)
        for array in outputs.values():
            array.fill(-1)


def test_replacing_a_default_keeps_the_state():
    inputs = {"x": (F, []), "total": (F, []), "gain": (F, [])}
    nodes = "part = Mul(x, gain) new_total = Add(total, part) y = Identity(new_total)"
    model = baton.compile(onnx_model(nodes, inputs, ["y", "new_total"], {"gain": np.float32(2)}), state="auto")
    assert [model.run({"x": 1, **more})["y"] for more in ({}, {"gain": 10}, {})] == [2, 12, 14]


@pytest.mark.parametrize("suffix", ["relay", "json", "baton"])
def test_files_keep_the_state_and_its_initial_value(tmp_path, suffix):
    x, total = ir.var("x", shape=(2,)), ir.var("total", shape=(2,))
    module = ir.IRModule({"main": ir.Function([x, total], ir.Tuple([total, total + x]))})
    module, path = with_state(module, [State("total", "out1", np.float32([3, 4]))]), tmp_path / f"model.{suffix}"
    if suffix == "baton":
        baton.compile(module).save(path)
    else:
        path.write_text(module.astext() if suffix == "relay" else to_json(module))
    model = baton.load_compiled(path) if suffix == "baton" else baton.compile(path)
    assert [model.run({"x": [1, 1]})["out0"].tolist() for _ in range(2)] == [[3, 4], [4, 5]]


def passing(inputs, outputs):
    params = [ir.var(name, shape=(2,)) for name in inputs]
    main = ir.Function(params, ir.Tuple(params[:1] * len(outputs)), attrs={"output_tensor_names": tuple(outputs)})
    return ir.IRModule({"main": main})


@pytest.mark.parametrize(
    "pairs",
    [
        {"past_key_values.0.key": "present.0.key", "past_key_values.0.value": "present.0.value"},
        {
            "past_key_values.1.decoder.key": "present.1.decoder.key",
            "past_key_values.11.decoder.key": "present.11.decoder.key",
        },
        {"past_0": "present_0", "past_key_self_0": "present_key_self_0"},
        {"state": "stateN"},
        {"h": "hn", "c": "cn"},
        {"h0": "hn", "c_0": "c_n"},
        {"initial_h": "Y_h", "initial_c": "Y_c"},
        {"acc_in": "acc_out", "in_cache0": "out_cache0", "in_cache1": "out_cache1"},
        {"input_states": "output_states", "cached_key_0": "new_cached_key_0", "att_cache": "r_att_cache"},
    ],
)
def test_auto_knows_the_usual_names(pairs):
    module = declare_state(passing(["audio_in", *pairs], ["audio_out", *reversed(pairs.values())]), "auto")
    assert {state.input: state.output for state in state_of(module)} == pairs


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [(["input"], ["output"]), (["ref_in", "mic_in"], ["mic_out"]), (["input_0", "input_1"], ["output_0", "output_1"])],
)
def test_auto_takes_no_data_for_state(inputs, outputs):
    with pytest.raises(baton.BatonError, match=f"cannot pair any of the inputs '{inputs[0]}'.*'{outputs[0]}'"):
        baton.compile(passing(inputs, outputs), state="auto")


def test_auto_says_what_it_left():
    with pytest.warns(UserWarning, match="no output to feed 'past_cross'"):
        model = baton.compile(passing(["x", "past_self", "past_cross"], ["y", "present_self"]), state="auto")
    assert model.input_names == ("x", "past_cross")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"h": "hn"}, "names the input 'h', and the inputs are 'x', 'h0', 'c0'"),
        ({"h0": "h"}, "names the output 'h', and the outputs are 'y', 'hn', 'cn'"),
        ({"h0": "y"}, r"the output 'y' is float32\[2, 1, batch, 4\], and cannot feed the input 'h0'"),
        ("yes", 'state must be "auto"'),
        (["h0"], 'state must be "auto"'),
    ],
)
def test_wrong_pairs_are_refused(state, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.compile(lstm(), state=state)
