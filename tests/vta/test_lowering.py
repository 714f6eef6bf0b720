"""Schedules written by hand, against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from vta_support import DEFAULT, placeholders, random, simulated

from baton import BatonError, te, topi, vta
from baton.relay.backend import LocalSession

ENV = DEFAULT


def scheduled(loads, computes):
    result = topi.cast(computes[-1], "int8")
    schedule = te.create_schedule(result.op)
    for tensor in (*loads, *computes):
        schedule[tensor].set_scope(ENV.acc_scope)
        schedule[tensor].pragma(tensor.op.axis[0], ENV.dma_copy if tensor in loads else ENV.alu)
    schedule[result].pragma(result.op.axis[0], ENV.dma_copy)
    return schedule, result


def copied(x):
    return te.compute(x.shape, lambda *at: x(*at).astype("int32"), "copy")


def through_alu(formula, *arrays):
    tensors = placeholders(*arrays)
    loads = list(map(copied, tensors))
    value = te.compute(tensors[0].shape, lambda *at: formula(*(each(*at) for each in loads)), "value")
    schedule, result = scheduled([each for each in loads if each in value.op.input_tensors], [value])
    return schedule, [*tensors, result]


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a - b,
        lambda a, b: 7 - (a >> 3) - 2,
        lambda a, b: b - a * 3,
        lambda a, b: (a * b + a) >> 9,
        lambda a, b: (-a << 2) + b,
        lambda a, b: (a + 32768) >> 8,
        lambda a, b: (a.astype("int8").astype("int32") + b) >> 4,
        lambda a, b: (a.astype("int8") * 3) >> 2,
        lambda a, b: a,
    ],
)
def test_formulas_become_chains_on_the_alu(formula):
    a, b = random((3, 2, 1, 16), "int32"), random((3, 2, 1, 16), seed=1)
    expected = formula(a, b.astype(np.int32)).astype(np.int8)
    assert np.array_equal(simulated(*through_alu(formula, a, b), a, b), expected)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 0, 1, 2, 17]), min_size=6, max_size=6), st.tuples(*[st.integers(1, 3)] * 5))
def test_any_padding_and_spacing_is_loaded(margins, sizes):
    array, spacing = random((*sizes[:3], 1, 16), "int32") | 1, (1, *sizes[3:])
    before, after = [margins[0] % 2, *margins[1:3]], [margins[3] % 2, *margins[4:]]
    spread = np.zeros([(n - 1) * step + 1 for n, step in zip(sizes, spacing, strict=False)] + [1, 16], np.int8)
    spread[:, :: spacing[1], :: spacing[2]] = array
    expected, [x] = np.pad(spread, [*zip(before, after, strict=True), (0, 0), (0, 0)]), placeholders(array)

    def element(*at):
        places = [(i - lead, step, n) for i, lead, step, n in zip(at, before, spacing, spread.shape, strict=False)]
        inside = te.all(*(test for i, step, n in places for test in (i >= 0, i < n, i % step == 0)))
        return te.if_then_else(inside, x(*(i // step for i, step, _ in places), *at[3:]), 0)

    assume(expected.size <= 16 * ENV.ACC_BUFF_DEPTH)
    padded = te.compute(expected.shape, element)
    schedule, result = scheduled([padded], [topi.add(padded, 1)])
    program, actual = vta.build(schedule, [x, result]).entry_func, np.zeros_like(expected)
    program(array, actual)
    assert np.array_equal(actual, expected + np.int8(1))
    # The buffer starts out as zeros, so a zero that is not loaded would not show in the result.
    loads = [each for each in program.instructions if getattr(each, "memory_type", None) == ENV.dev.MEM_ID_ACC]
    covered = [load.sram_base + n for load in loads for n in range(np.prod(load.padded_shape))]
    assert sorted(covered) == list(range(expected.size // 16))


def test_the_alu_pools():
    array = random((4, 6, 1, 16))
    [x] = placeholders(array)
    loaded, i, j = copied(x), te.reduce_axis((0, 2)), te.reduce_axis((0, 2))
    pooled = te.compute((2, 3, 1, 16), lambda h, w, *at: te.sum(loaded(2 * h + i, 2 * w + j, *at), axis=[i, j]))
    schedule, result = scheduled([loaded], [pooled, topi.right_shift(pooled, 2)])
    schedule[pooled].reorder(i, j, *pooled.op.axis)
    schedule[pooled].pragma(i, ENV.alu)
    expected = array.reshape(2, 2, 3, 2, 1, 16).sum(axis=(1, 3)) >> 2
    with pytest.raises(vta.LoweringError, match="left to a CPU"):
        vta.build(te.create_schedule(result.op), [x, result])
    assert np.array_equal(simulated(schedule, [x, result], array), expected)


def test_ragged_tiles_threads_and_a_tensor_in_dram_between_two_products():
    arrays = random((5, 1, 1, 16)), random((1, 1, 16, 16), seed=1)
    data, weight = placeholders(*arrays)

    def layer(x):
        rows, columns = (te.compute(each.shape, lambda *at, each=each: each(*at)) for each in (x, weight))
        k = te.reduce_axis((0, 16))
        sums = te.compute(
            x.shape,
            lambda b, o, i, j: te.sum(rows[b, 0, i, k].astype("int32") * columns[o, 0, j, k].astype("int32"), k),
        )
        return rows, columns, sums, topi.cast(sums, "int8")

    first = layer(data)
    second = layer(first[-1])
    schedule = te.create_schedule(second[-1].op)
    for rows, columns, sums, result in (first, second):
        thread, inside = schedule[result].split(result.op.axis[0], nparts=2)
        schedule[result].bind(thread, te.thread_axis("cthread"))
        tile, inside = schedule[result].split(inside, 2)
        schedule[result].pragma(inside, ENV.dma_copy)
        for tensor, scope in ((rows, ENV.inp_scope), (columns, ENV.wgt_scope), (sums, ENV.acc_scope)):
            schedule[tensor].set_scope(scope)
            schedule[tensor].compute_at(schedule[result], tile)
        for tensor in (rows, columns):
            schedule[tensor].pragma(tensor.op.axis[0], ENV.dma_copy)
        schedule[sums].tensorize(sums.op.axis[2], ENV.gemm)
    expected = arrays[0] @ arrays[1][0, 0].T @ arrays[1][0, 0].T
    assert np.array_equal(simulated(schedule, [data, weight, second[-1]], *arrays), expected)


@pytest.mark.parametrize(
    ("formula", "shape", "error", "message"),
    [
        (lambda a: a + 1, (2049, 1, 16), vta.BufferOverflowError, "needs 2049 blocks of the acc buffer"),
        (lambda a: a // 3, (2, 1, 16), vta.LoweringError, "the ALU cannot compute"),
        (lambda a: a + 70000, (2, 1, 16), vta.LoweringError, "an immediate has 16 bits"),
        (lambda a: a + 1, (2, 1, 12), vta.LoweringError, "one whole block of 16"),
    ],
)
def test_what_the_hardware_cannot_do_is_named(formula, shape, error, message):
    with pytest.raises(error, match=message):
        vta.build(*through_alu(formula, random(shape, "int32")))


@pytest.mark.parametrize("target", ["ext_dev", "llvm"])
def test_a_kernel_is_saved_and_runs_in_a_session(target, tmp_path):
    array, result, session = random((3, 1, 16), "int32"), np.zeros((3, 1, 16), np.int8), LocalSession()
    vta.build(*through_alu(lambda a: a >> 6, array), target, name="shift").save(tmp_path / "shift.o")
    session.upload(tmp_path / "shift.o")
    module = session.load_module("shift.o")
    module["shift"](array, result)
    assert np.array_equal(result, array >> 6)
    with pytest.raises(BatonError, match="the argument x0"):
        module(result, result)
    session.upload(session.download("shift.o")[:-9], "cut.o")
    with pytest.raises(BatonError, match="truncated or damaged"):
        session.load_module("cut.o")


def test_a_mock_leaves_its_stage_out():
    [x] = placeholders(array := random((4, 1, 16), "int32"))
    loaded = copied(x)
    schedule, result = scheduled([loaded], [shifted := topi.right_shift(loaded, 1)])
    schedule[shifted].pragma(shifted.op.axis[0], ENV.mock.alu)
    vta.simulator.clear_stats()
    simulated(schedule, [x, result], array)
    assert [vta.simulator.stats()[name] for name in ("acc_load_nbytes", "alu_counter")] == [256, 0]
