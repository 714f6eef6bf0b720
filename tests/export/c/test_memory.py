"""The memory plan, which both targets share."""

from itertools import combinations, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import check_against_interpreter

from baton import relay
from baton.compiler.native.memory import Lifetime, plan


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 12), st.integers(0, 5)), max_size=16))
def test_tensors_that_are_alive_at_once_do_not_overlap(drawn):
    lifetimes = [Lifetime(size, first, first + length) for size, first, length in drawn]
    offsets, total = plan(lifetimes, 4)
    assert all(offsets[x] % 4 == 0 and 0 <= offsets[x] <= total - x.size for x in lifetimes)
    for a, b in combinations([x for x in lifetimes if x.size], 2):
        apart = offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
        assert apart or a.last < b.first or b.last < a.first


@settings(max_examples=50)
@given(st.lists(st.integers(1, 1000), min_size=2, max_size=30))
def test_a_chain_takes_no_more_than_its_largest_step(sizes):
    _, total = plan([Lifetime(size, step, step + 1) for step, size in enumerate(sizes)], 1)
    assert total == max(map(sum, pairwise(sizes)))


def test_elementwise_kernels_overwrite_only_what_is_finished_with():
    x = relay.var("x", shape=(16, 16))
    inputs, stop = {"x": np.random.default_rng(0).standard_normal((16, 16), "float32")}, relay.annotation.stop_fusion
    chain = stop(relay.sigmoid(relay.reshape(stop(relay.tanh(stop(x + x))), (256,))))
    assert check_against_interpreter(relay.sum(chain), inputs)._artifact.arena_bytes == 1024
    kept = stop(x * x)
    check_against_interpreter(relay.sum(stop(stop(relay.tanh(kept)) + kept), 0), inputs)
    check_against_interpreter(relay.sum(stop(kept - relay.transpose(kept)), 0), inputs)
