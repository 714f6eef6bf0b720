"""Caches that grow in place, against onnxruntime with the outputs fed back by hand."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir
from baton.base.dims import Symbol
from baton.ops.assumption import Assume
from baton.ops.slicing import concatenate
from baton.runtime.model import program_of, time_steps

rng = np.random.default_rng(0)
F, LONGEST = "float32", 400


def floats(*shape, dtype=F):
    return rng.standard_normal(shape).astype(dtype)


def plain_decoder():
    """As PyTorch exports a layer with grouped heads, but for the last lookup, which can fail after the caches grew."""
    nodes = """
        place = Gather(places, position) turned = Add(x, place)
        present_key = Concat<axis=2>(past_key, turned) present_value = Concat<axis=-2>(past_value, x)
        batch = Shape<end=1>(x) size = Shape<start=2>(present_key)
        spread = Concat<axis=0>(batch, two_by_three, size) joined = Concat<axis=0>(batch, six, size)
        k1 = Unsqueeze(present_key, two) k2 = Expand(k1, spread) k3 = Reshape(k2, joined)
        v1 = Unsqueeze(present_value, two) v2 = Expand(v1, spread) v3 = Reshape(v2, joined)
        k4 = Transpose<perm=[0, 1, 3, 2]>(k3) query = Concat<axis=1>(x, turned, x) scores = MatMul(query, k4)
        weights = Softmax(scores) heads = MatMul(weights, v3) y = Gather<axis=3>(heads, pick)
    """
    inputs = {"x": (F, ["batch", 2, "new", 8]), "position": ("int64", ["new"]), "pick": ("int64", [2])}
    inputs |= dict.fromkeys(["past_key", "past_value"], (F, ["batch", 2, "past", 8]))
    constants = {"places": floats(LONGEST, 8), "two": np.int64([2]), "six": np.int64([6])}
    return onnx_model(
        nodes, inputs, ["y", "present_key", "present_value"], constants | {"two_by_three": np.int64([2, 3])}
    )


class Oracle:
    """Runs a model beside onnxruntime."""

    def __init__(self, onnx, past):
        self.onnx, self.past, self.length = onnx, {"past_key": past, "past_value": past}, 0

    def check(self, model, inputs):
        y, *present = run_onnxruntime(self.onnx, inputs | self.past).values()
        assert_close(model.run(inputs)["y"], y)
        self.past = dict(zip(self.past, present, strict=True))

    def tokens(self, count):
        x, position = floats(len(self.past["past_key"]), 2, count, 8), self.length + np.arange(count)
        return {"x": x, "position": position, "pick": np.int64([0, 7])}

    def step(self, model, *counts):
        for count in counts:
            self.check(model, self.tokens(count))
            self.length += count


@pytest.fixture(scope="module")
def decoder():
    onnx = plain_decoder()
    return onnx, baton.compile(onnx, state="auto")


def fresh(decoder, batch=1):
    return Oracle(decoder[0], floats(batch, 2, 0, 8)), decoder[1].session()


def test_attention_reads_the_caches_where_they_lie(decoder):
    program = program_of(decoder[1])
    assert [cache.axis for cache in program.caches] == [2, 2]
    assert not any("broadcast_to" in step.operators or "copy" in step.operators for step in program.steps)


def test_a_cache_outgrows_its_memory_and_starts_again_with_another_batch(decoder):
    oracle, model = fresh(decoder)
    oracle.step(model, 5, 1, 1, 0, 128, 1, 1, 200, 3)
    model.reset()
    fresh(decoder, 3)[0].step(model, 1, 40, 1)


def test_a_call_that_fails_after_it_has_appended_leaves_the_cache_as_it_was(decoder):
    oracle, model = fresh(decoder)
    oracle.step(model, 6)
    for count in (1, 300):
        with pytest.raises(baton.BatonError, match="index -9 is out of range"):
            model.run(oracle.tokens(count) | {"pick": np.int64([0, -9])})
    oracle.step(model, 1, 2)


def test_copies_and_profiles_leave_each_cache_its_own(decoder, tmp_path):
    oracle, model = fresh(decoder, 2)
    oracle.step(model, 9)
    time_steps(model, oracle.tokens(1), 1)
    for other in (copy.copy(model), pickle.loads(pickle.dumps(model)), model):
        copy.copy(oracle).step(other, 1, 2)
    model.save(tmp_path / "decoder.baton")
    fresh(decoder)[0].step(baton.load_compiled(tmp_path / "decoder.baton"), 4, 1)


def test_the_end_of_a_table_of_positions_is_the_longest_context(decoder):
    oracle, model = fresh(decoder)
    oracle.step(model, LONGEST - 1)
    with pytest.raises(baton.BatonError, match=r"context 401 positions long, .* longest is 400; call reset"):
        model.run(oracle.tokens(2))
    oracle.step(model, 1)


def test_a_mask_that_leaves_out_the_cache_is_not_taken_for_the_longest_context():
    nodes = """present = Concat<axis=0>(past, x) size = Shape(present) count = Squeeze(size)
        places = Range(zero, count, one) seen = Gather(mask, places) y = Mul(seen, present)"""
    inputs = {"x": (F, ["new"]), "mask": (F, ["total"]), "past": (F, ["old"])}
    onnx = onnx_model(nodes, inputs, ["y", "present"], {"zero": np.int64(0), "one": np.int64(1)})
    model = baton.compile(onnx, state="auto")
    model.run({"x": [1, 2, 3], "mask": [1, 1, 1]})
    with pytest.raises(baton.BatonError, match="the cache holds 3 positions, so a mask has to cover 4"):
        model.run({"x": [4], "mask": [1]})
    np.testing.assert_array_equal(model.run({"x": [5], "mask": [1, 0, 1, 1]})["y"], [1, 0, 3, 5])


def test_an_output_that_is_still_in_use_is_not_recycled():
    x = ir.var("x", shape=(Symbol("n"),))
    model = baton.compile(ir.IRModule.from_expr(x + 1))
    parts = [model.run({"x": np.full(40_000 + n, n, F)})["out0"][n:][:2] for n in range(3)]
    np.testing.assert_array_equal(parts, [[1, 1], [2, 2], [3, 3]])
    address = parts.pop(0).ctypes.data
    assert model.run({"x": np.zeros(40_010, F)})["out0"].ctypes.data == address


def test_caches_of_several_types_and_axes_with_a_stated_limit():
    x, old = ir.var("x", shape=(2, Symbol("new"))), Symbol("old")
    wide, narrow = ir.var("wide", shape=(2, old)), ir.var("narrow", shape=(2 * old, 1), dtype="float16")
    longer = concatenate([wide, x, x], 1)
    column = concatenate([narrow, baton.relay.reshape(concatenate([x, x], 0), (-1, 1)).astype("float16")], 0)
    results = [Assume((12,), longer.tensor_type.shape[1:])(longer) + 1, longer, column, column]
    module = ir.IRModule({"main": ir.Function([x, wide, narrow], ir.Tuple(results))})
    model, seen = baton.compile(module, state={"wide": "out1", "narrow": "out3"}), []
    assert len(program_of(model).caches) == 2
    for count in (2, 1, 3):
        seen += [floats(2, count)] * 2
        both, flat = model.run({"x": seen[-1]}).values()
        np.testing.assert_array_equal(both, np.hstack(seen) + 1)
        np.testing.assert_array_equal(flat[:, 0], np.concatenate([x.ravel() for x in seen]).astype("float16"))
    with pytest.raises(baton.BatonError, match=r"context 14 positions long, .* longest is 12"):
        model.run({"x": floats(2, 1)})


def grouped_query(buffer, options="", then="y = Identity(heads)"):
    nodes = f"""
        count = ReduceSum<keepdims=0>(mask, one) last = Sub(count, one) lengths = Cast<to=6>(last)
        size = Shape<start=1>(mask) total = Cast<to=6>(size)
        heads, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, do_rotary=1{options}>(x, , , past_key, past_value, lengths, total, cos, sin)
        {then}
    """
    inputs = {"x": (F, ["batch", "new", 128]), "mask": ("int64", ["batch", "total"])}
    inputs |= dict.fromkeys(["past_key", "past_value"], (F, ["batch", 2, buffer, 16]))
    constants = {"one": np.int64([1]), "cos": np.cos(angles := floats(60, 8)), "sin": np.sin(angles)}
    return onnx_model(nodes, inputs, ["y", "present_key", "present_value"], constants)


def masked(count, *lengths):
    return {"x": floats(len(lengths), count, 128), "mask": np.int64(np.arange(max(lengths)) < np.c_[list(lengths)])}


@pytest.mark.parametrize(("buffer", "options"), [("past", ", rotary_interleaved=1"), (60, ", local_window_size=7")])
def test_grouped_query_attention_writes_at_each_samples_length(buffer, options):
    onnx = grouped_query(buffer, options)
    model, oracle = baton.compile(onnx, state="auto"), Oracle(onnx, np.zeros((2, 2, 60, 16), F))
    assert [cache.risks_loss for cache in program_of(model).caches] == [False, False]
    for step in [(40, 40, 40), (1, 41, 41), (1, 42, 30), (1, 43, 31), (1, 12, 32)]:  # It may go back.
        oracle.check(model, masked(*step))
    model.reset()
    with pytest.raises(baton.BatonError, match="context 61 positions long"):
        model.run(masked(61, 61))


def test_a_fault_that_follows_from_the_attention_does_not_lose_what_was_written_over():
    then = """top = ReduceMax<keepdims=0>(heads) i = Cast<to=7>(top) row = Gather(cos, i)
        first = Gather(row, one) y = Add(heads, first)"""
    onnx = grouped_query("past", then=then)
    model, oracle = baton.compile(onnx, state="auto"), Oracle(onnx, np.zeros((1, 2, 60, 16), F))
    oracle.check(model, masked(10, 10))
    with pytest.raises(baton.BatonError, match="out of range"):
        model.run(masked(1, 3) | {"x": np.full((1, 1, 128), 1e4, F)})
    oracle.check(model, masked(1, 11))
