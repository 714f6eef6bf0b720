"""Programs written by hand, and compiled ones with their tokens tampered with."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vta_support import DEFAULT, narrowed, placeholders, random

from baton import BatonError, vta
from baton.vta.instructions import Alu, Encoding, Finish, Gemm, Load, Memory, Operation, Store

ENCODING = Encoding(DEFAULT)
ONE = {"y_size": 1, "x_size": 1}


def product():
    """DRAM has a block of weights, one of inputs, a micro-op of zeros, and room for the result."""
    return [
        Load(memory_type=Memory.WGT, **ONE),
        Load(memory_type=Memory.INP, dram_base=16, push_next_dep=True, **ONE),
        Load(memory_type=Memory.UOP, dram_base=68, **ONE),
        Gemm(uop_end=1, pop_prev_dep=True, push_next_dep=True),
        Store(memory_type=Memory.OUT, dram_base=18, pop_prev_dep=True, push_prev_dep=True, **ONE),
        Finish(pop_next_dep=True),
    ]


def run(instructions, dram=None):
    return vta.simulator.run(ENCODING.encode(instructions), np.zeros(304, np.int8) if dram is None else dram)


def test_the_queues_follow_the_tokens_and_not_the_stream():
    dram = np.concatenate([random(272), np.zeros(32, np.int8)])
    vta.simulator.clear_stats()
    counters = run([product()[number] for number in (4, 2, 3, 0, 1, 5)], dram)
    assert np.array_equal(dram[288:], (dram[:256].reshape(16, 16).astype(int) @ dram[256:272]).astype(np.int8))
    assert counters == vta.simulator.stats()
    traffic = [counters[f"{name}_nbytes"] for name in ("wgt_load", "inp_load", "uop_load", "acc_load", "out_store")]
    assert (traffic, counters["gemm_counter"], counters["alu_counter"]) == ([256, 16, 4, 0, 16], 1, 0)


def test_the_cycles_are_those_of_the_documented_model():
    fetch, weights, inputs, gemm, store, finish = 2, 32 + 4 + 32, 32 + 4 + 2, 8 + 1, 32 + 4 + 2, 1
    expected = fetch + weights + inputs + gemm + store + finish
    assert run(product())["cycle_count"] == vta.simulator.estimate(ENCODING.encode(product())) == expected


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({1: {"push_next_dep": 0}}, vta.DeadlockError, r"instruction 3 \(GEMM, compute queue\)"),
        ({1: {"push_next_dep": 0}, 3: {"pop_prev_dep": 0}}, vta.MissingTokenError, "reads the inp buffer"),
        ({0: {"push_next_dep": 1}, 1: {"push_next_dep": 0}}, vta.MissingTokenError, "instruction 1 of the load"),
        ({3: {"push_next_dep": 0}, 4: {"pop_prev_dep": 0}}, vta.MissingTokenError, "the acc buffer"),
        ({4: {"push_prev_dep": 0}, 5: {"pop_next_dep": 0}}, vta.MissingTokenError, "FINISH does not wait"),
        ({0: {"push_next_dep": 1}}, vta.MissingTokenError, "nothing pops"),
        ({0: {"pop_prev_dep": 1}}, BatonError, "no neighbour"),
        ({0: {"sram_base": 1024}}, vta.BufferOverflowError, "address 1024 of the wgt buffer"),
        ({1: {"sram_base": 2047, "x_pad_1": 1}}, vta.BufferOverflowError, "address 2048 of the inp buffer"),
        ({3: {"iter_in": 3, "dst_factor_in": 1024}}, vta.BufferOverflowError, "of the acc buffer"),
        ({3: {"uop_end": 8193}}, vta.BufferOverflowError, "of the uop buffer"),
        ({4: {"dram_base": 19}}, vta.BufferOverflowError, "of the DRAM"),
        ({4: {"x_pad_0": 1}}, BatonError, "no padding"),
        ({0: {"memory_type": 7}}, BatonError, "no memory 7"),
    ],
)
def test_faults_are_errors(changes, error, message):
    with pytest.raises(error, match=message):
        run([replace(each, **changes.get(number, {})) for number, each in enumerate(product())])


def test_a_stream_must_be_whole():
    for stream, message in {b"": "one FINISH", b"\3" * 15: "whole number", b"\7" * 16: "unknown opcode 7"}.items():
        with pytest.raises(BatonError, match=message):
            vta.simulator.run(stream, np.zeros(0, np.uint8))


def test_a_race_in_dram_is_found():
    late = Load(memory_type=Memory.INP, sram_base=1, dram_base=18, **ONE)
    with pytest.raises(vta.MissingTokenError, match="the DRAM"):
        run([*product()[:-1], late, product()[-1]])


def test_every_token_of_a_compiled_kernel_that_guards_a_buffer_is_needed():
    arrays = random((1, 2, 6, 4, 1, 16)), random((4, 2, 3, 3, 16, 16))
    data, kernel = placeholders(*arrays)
    result = narrowed(vta.top.conv2d_packed(data, kernel, 1, 1, 1, "NCHW1n16c", "int32"))
    program = vta.build(vta.top.schedule_conv2d_packed([result]), [data, kernel, result]).entry_func
    for push, pop, queue in [("next", "prev", 0), ("prev", "next", 1), ("next", "prev", 1), ("prev", "next", 2)]:
        instructions, taker = program.instructions, queue + (1 if push == "next" else -1)
        for each in instructions:
            if each.queue in (queue, taker):
                setattr(each, f"push_{push}_dep" if each.queue == queue else f"pop_{pop}_dep", False)
        with pytest.raises(vta.MissingTokenError):
            replace(program, stream=ENCODING.encode(instructions))(*arrays, np.zeros((1, 4, 6, 4, 1, 16), np.int8))


@given(st.integers(0, 2**32), st.sampled_from([None, Operation.ADD, Operation.MAX, Operation.MUL]))
def test_loops_that_revisit_addresses_give_what_one_iteration_after_another_gives(seed, operation):
    rng = np.random.default_rng(seed)
    uops, (outer, inner) = rng.integers(0, 3, (4, 3)), rng.integers(0, 3, (2, 3))
    weights, inputs, sums = random((8, 16, 16), seed=seed), random((8, 16)), random((8, 16), "int32")
    loops = {"uop_end": 4, "iter_out": 2, "iter_in": 2, "pop_prev_dep": True, "push_next_dep": True}
    for column, name in enumerate(("dst", "src", "wgt")[: 3 if operation is None else 2]):
        loops |= {f"{name}_factor_out": outer[column], f"{name}_factor_in": inner[column]}
    parts = weights, inputs, sums, ENCODING.encode_uops(uops), np.zeros(128, np.int8)
    dram, row = np.concatenate([part.ravel().view(np.int8) for part in parts]), {"y_size": 1, "x_size": 8}
    program = [
        Load(memory_type=Memory.WGT, **row),
        Load(memory_type=Memory.INP, dram_base=2048 // 16, push_next_dep=True, **row),
        Load(memory_type=Memory.ACC, dram_base=2176 // 64, **row),
        Load(memory_type=Memory.UOP, dram_base=2688 // 4, y_size=1, x_size=4),
        Gemm(**loops) if operation is None else Alu(alu_opcode=operation, **loops),
        Store(memory_type=Memory.OUT, dram_base=2704 // 16, pop_prev_dep=True, push_prev_dep=True, **row),
        Finish(pop_next_dep=True),
    ]
    run(program, dram)
    functions = {Operation.ADD: np.add, Operation.MAX: np.maximum, Operation.MUL: np.multiply}
    for dst, src, wgt in (uop + i * outer + j * inner for i in range(2) for j in range(2) for uop in uops):
        if operation is None:
            sums[dst] += weights[wgt].astype(np.int32) @ inputs[src]
        else:
            sums[dst] = functions[operation](sums[dst], sums[src])
    assert np.array_equal(dram[2704:], sums.astype(np.int8).ravel())
