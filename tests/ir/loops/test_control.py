"""Statements of the loop language, run as native code, and the faults that kernels report."""

import ctypes

import numpy as np
import pytest

import baton
import baton.ops  # Registers the operators.
from baton import ir
from baton.base import dims, target
from baton.compiler.codegen.llvm.assemble import assemble
from baton.compiler.codegen.llvm.emit import emit
from baton.ir import loops
from baton.runtime import native
from baton.runtime.abi import Context

N = dims.Symbol("n")
SOURCE, RESULT = loops.Buffer("source", "int64", N), loops.Buffer("result", "int64", N)


def run(builder, values):
    """The fault, if any, and the result, which must not be written past its end."""
    source = emit(builder.finish([SOURCE, RESULT], [N]), target.host())
    library = native.link([assemble(source.named("tested").encode())], ["tested"])
    function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(library["tested"])
    values, result = np.array(values, np.int64), np.full(len(values) + 8, -1, np.int64)
    context = (ctypes.c_int64 * Context.WORDS)()
    status = function(context, (ctypes.c_int64 * 3)(values.ctypes.data, result.ctypes.data, len(values)))
    assert (result[len(values) :] == -1).all()
    fault = source.faults[status - 1].format(context[Context.FAULT_VALUE]) if status else None
    return fault, result[: len(values)].tolist()


def test_while_and_if_count_collatz_steps():
    b = loops.Builder()
    for i in b.loop(N):
        value, steps = b.variable(b.load(SOURCE, i)), b.variable(loops.index(0))
        with b.while_(value > 1):
            odd = b.variable((value & 1).equal(1))
            for _ in b.when(odd):
                b.assign(value, 3 * value + 1)
            for _ in b.when(~odd):
                b.assign(value, value >> 1)
            b.assign(steps, steps + 1)
        b.store(RESULT, i, steps)
    assert run(b, [1, 2, 3, 6, 7, 27]) == (None, [0, 1, 7, 8, 16, 111])


@pytest.mark.parametrize("length", [0, 1, 3, 4, 5, 11])
def test_a_partial_vector_touches_only_its_own_lanes(length):
    b = loops.Builder()
    for i in b.vectors(N, 4):
        value = b.load(SOURCE, i)
        b.store(RESULT, N - 1 - i, loops.checked(value, value > 0, "{} is not positive") + loops.index(i))
    assert run(b, [10] * length) == (None, list(range(10, 10 + length))[::-1])


def test_a_branch_checks_only_the_side_that_it_takes():
    b = loops.Builder()
    for i in b.vectors(N, 4):
        value = b.load(SOURCE, i)
        b.store(RESULT, i, loops.branch(value < 0, 0, loops.checked(value, (value >= 0) & (value < 9), "{} is large")))
    assert run(b, [1, -2, 3, -4, 5]) == (None, [1, 0, 3, 0, 5])
    assert run(b, [1, -2, 3, -4, 12])[0] == "12 is large"


def model(name, dtype, size, **attributes):
    call = ir.Op.get(name).build(*(ir.var(x, shape=[size], dtype=dtype) for x in "ab"), **attributes)
    return baton.compile(ir.IRModule.from_expr(call), threads=2)


@pytest.mark.parametrize("size", [1, 13, 100_003])
def test_a_bad_index_is_reported_and_the_model_stays_usable(size):
    take, a = model("take", "int64", size, mode="fast"), np.arange(size)
    for bad in (size, -size - 1, 2**62):
        with pytest.raises(baton.BatonError, match=f"index {bad} is out of range for an axis of size {size}"):
            take.run({"a": a, "b": np.append(a[1:], bad)})
    np.testing.assert_array_equal(take.run({"a": a, "b": -1 - a})["out0"], a[::-1])


@pytest.mark.parametrize("name", ["divide", "floor_divide", "mod", "floor_mod"])
def test_integer_division_never_traps(name):
    division, a = model(name, "int32", 13), np.full(13, -(2**31), np.int32)
    with pytest.raises(baton.BatonError, match="divided by zero"):
        division.run({"a": a, "b": np.arange(-12, 1, dtype=np.int32)})
    np.testing.assert_array_equal(division.run({"a": a, "b": np.full_like(a, -1)})["out0"], a * ("mod" not in name))
