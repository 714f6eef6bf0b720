"""Compiled code against the NumPy reference, for every operator. HYPOTHESIS_PROFILE=thorough draws more, afresh."""

import zlib

import numpy as np
import pytest
from hypothesis import settings
from ops.drawing import Draw, all_cases
from support import assert_close

import baton
import baton.compiler  # Registers every operator that the compiler knows.
from baton import ir
from baton.ops import interpreter
from baton.runtime.region import Deferred

CASES = all_cases()


def test_every_operator_has_a_case():
    own = {name for name, op in ir.Op.registry.items() if op.definition.__module__.startswith("baton.")}
    assert not sorted(own - {case.operator for case in CASES}), "add a case in tests/ops/cases"


def tensors_of(expr):
    if isinstance(expr.checked_type, ir.TupleType):
        return [leaf for i in range(len(expr.checked_type.fields)) for leaf in tensors_of(ir.TupleGetItem(expr, i))]
    return [expr]


def check_draws(case, seed):
    rng, results, inputs = np.random.default_rng(seed), [], {}
    usual = next(dtype for dtype in ("float32", "int32", *case.dtypes) if dtype in case.dtypes)
    for number in range(case.draws):
        dtype = str(rng.choice(case.dtypes)) if number else usual
        draw = Draw(case.operator, rng, dtype, f"d{number}", case.symbolic and 0 < number == case.draws - 1)
        expr = case.build(draw)
        assert any(getattr(node, "op", None) is ir.Op.get(case.operator) for node in ir.post_order(expr))
        results += tensors_of(expr)
        inputs |= {var.name_hint: draw.inputs[var.name_hint] for var in ir.free_vars(expr)}
    module = ir.IRModule.from_expr(ir.Tuple(results))
    model = baton.compile(module, threads=2)
    regions = getattr(model._artifact, "regions", ())
    assert not any(isinstance(region, Deferred) for region in regions), "it needs fixed sizes: say symbolic=False"
    actual, expected = model.run(inputs), interpreter.run(module, inputs)
    for name, result in zip(expected, results, strict=True):
        try:
            assert_close(actual[name], expected[name], case.tolerance)
        except AssertionError as error:
            error.add_note(f"with seed {seed}, in\n{ir.IRModule.from_expr(result)}")
            raise


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operator)
def test_compiled_code_matches_the_reference(case):
    if settings().derandomize:
        check_draws(case, zlib.crc32(case.operator.encode()))
    else:
        for seed in np.random.default_rng().integers(2**32, size=settings().max_examples // 10):
            check_draws(case, int(seed))
