"""The C back end on the loop language itself: every value that C leaves undefined, and vector code."""

import numpy as np
import pytest
from export.c.building import STRICT, call, check, standalone, tool
from ops.drawing import Draw, all_cases
from ops.test_operators import tensors_of

import baton
from baton import ir, relay
from baton.base import dtypes, target
from baton.export.c import generate


def module_of(results):
    return ir.IRModule.from_expr(ir.Tuple(results))


def extremes(dtype):
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    return np.array([low, low + 1, max(low, -1), 0, 1, 2, high // 2 + 1, high - 1, high], dtype)


def test_integers_wrap_around_at_their_extremes(tmp_path):
    results, inputs = [], {}
    for dtype in dtypes.INTEGERS:
        values = extremes(dtype)
        arrays = {"a": values[:, None], "b": values, "divisor": values[values != 0]}
        arrays["count"] = np.array([0, 1, 8 * values.itemsize - 1], dtype)
        a, b, divisor, count = (relay.var(f"{name}_{dtype}", shape=x.shape, dtype=dtype) for name, x in arrays.items())
        inputs |= {f"{name}_{dtype}": x for name, x in arrays.items()}
        parts = [a + b, a - b, a * b, relay.divide(a, divisor), relay.mod(a, divisor), relay.floor_mod(a, divisor)]
        parts += [relay.left_shift(a, count), relay.right_shift(a, count), -a, relay.abs(a), relay.bitwise_not(a)]
        parts += [a - relay.const(dtypes.lowest(dtype), dtype), a + relay.const(int(values[2]), dtype)]
        parts += [(a >= relay.const(dtypes.lowest(dtype), dtype)).astype(dtype), relay.equal(a, a).astype(dtype)]
        results.append(relay.concatenate(parts, 1))
    check(module_of(results), inputs, tmp_path)


def test_every_cast_is_defined_and_right_where_the_value_fits(tmp_path):
    wild = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**63, -(2.0**63), 2.0**31, -1.5])
    tame = np.array([0, 1, 2.75, 100.5, 127, -0.0, 0.25, 64, 3])
    results, inputs = [], {}
    for source in dtypes.ALL:
        with np.errstate(all="ignore"):
            inputs[source] = np.stack([tame, wild if source in dtypes.FLOATS else tame]).astype(dtypes.to_numpy(source))
        x = relay.var(source, shape=(2, 9), dtype=source)
        results.append(relay.stack([x.astype(dtype).astype("float64") for dtype in dtypes.ALL], 0))
    outputs = standalone(module_of(results), inputs, tmp_path)
    for source, actual in zip(dtypes.ALL, outputs.values(), strict=True):
        expected = [inputs[source][0].astype(np.float64).astype(dtypes.to_numpy(dtype)) for dtype in dtypes.ALL]
        np.testing.assert_array_equal(actual[:, 0], np.array([row.astype(np.float64) for row in expected]))


def test_constants_of_every_type_keep_their_bits(tmp_path):
    floats = np.array([np.inf, -np.inf, -0.0, 1e-45, 1e-5, 0.1, 3.4e38, 16777217, 5e-324, 1e300, np.nan])
    with np.errstate(over="ignore"):
        arrays = [floats.astype(dtypes.to_numpy(dtype)) for dtype in dtypes.FLOATS]
    arrays += [*map(extremes, dtypes.INTEGERS), np.array([True, False]), np.zeros((0, 3), "int8")]
    outputs = standalone(module_of(list(map(ir.Constant, arrays))), {}, tmp_path)
    assert [array.tobytes() for array in outputs.values()] == [array.tobytes() for array in arrays]


def drawn(operators, seed):
    """One draw of each operator, the first in its usual type."""
    rng, results, inputs = np.random.default_rng(seed), [], {}
    for number, case in enumerate(case for case in all_cases() if case.operator in operators):
        usual = next(dtype for dtype in ("float32", "int32", *case.dtypes) if dtype in case.dtypes)
        draw = Draw(case.operator, rng, str(rng.choice(case.dtypes)) if number % 2 else usual, f"d{number}")
        results += tensors_of(expr := case.build(draw))
        inputs |= {var.name_hint: draw.inputs[var.name_hint] for var in ir.free_vars(expr)}
    assert len(results) >= len(operators)
    return module_of(results), inputs


FAMILIES = {
    "products": "nn.conv1d nn.conv2d nn.conv3d nn.conv2d_transpose nn.dense nn.batch_matmul qnn.conv2d qnn.dense",
    "windows": "nn.max_pool2d nn.avg_pool2d baton.rounded_avg_pool2d image.resize2d nn.pad",
    "rows": "nn.softmax nn.log_softmax baton.attention argmax mean cumsum",
    "norms": "nn.layer_norm nn.group_norm nn.instance_norm baton.standardize",
    "functions": "exp log tanh erf sigmoid sin power round maximum isnan where reinterpret qnn.requantize",
    "positions": "take gather_nd scatter_nd argsort topk strided_slice tile one_hot concatenate searchsorted",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_match_the_reference(family, tmp_path):
    check(*drawn(FAMILIES[family].split(), 0), tmp_path)
    call(tool("clang"), *STRICT, "-fsyntax-only", "model.c", "main.c", cwd=tmp_path)


def test_vector_code_runs_lane_by_lane(tmp_path, monkeypatch):
    neon = target.parse("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76")
    monkeypatch.setattr("baton.export.c.export.generate", lambda *args, machine: generate(*args, machine=neon))
    check(*drawn(["nn.softmax", "take", "transpose", "sum", "nn.pad", "qnn.dense", "divide"], 1), tmp_path)


def test_an_unseeded_key_differs_in_each_run(monkeypatch):
    monkeypatch.setenv("CC", tool("gcc"))
    model = baton.compile(module_of([ir.Op.get("baton.entropy").build()]), target="c")
    assert model.run({})["out0"] != model.run({})["out0"]


def test_large_sizes_are_computed_in_64_bits(tmp_path):
    x = relay.var("x", shape=(3, 2**30), dtype="uint8")
    baton.export_c(module_of([relay.strided_slice(x, [0, 5], [3, 2**30], [2, 2**29])]), tmp_path)
    assert "(int64_t)i0 * 2147483648LL" in (tmp_path / "model.c").read_text()
