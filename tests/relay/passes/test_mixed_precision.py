"""ToMixedPrecision: which operators are narrowed, and the values."""

import random

import numpy as np
import pytest
from compiler.passes.graphs import calls, conv, operators, random_inputs, var, weight
from support import assert_close, check_against_interpreter

from baton import BatonError, ir, relay
from baton.base import dtypes
from baton.ops import interpreter
from baton.relay import nn, transform
from baton.relay.testing.temp_op_attr import TempOpAttr
from baton.relay.transform import mixed_precision

RULE = "FTVMMixedPrecisionConversionType"
KEEP = {"relay.ToMixedPrecision.keep_orig_output_dtype": True}


def narrowed(expr, dtype="float16", functions=None, **options):
    """What the pass makes of `expr`, having checked that its values are close."""
    module = ir.infer_types(ir.IRModule.from_expr(ir.Function(ir.free_vars(expr), expr), functions))
    before, inputs = dict(module.functions), random_inputs(expr)
    result = transform.ToMixedPrecision(dtype, **options)(module)
    assert module.functions == before
    assert relay.analysis.well_formed(result["main"])
    for new, old in zip(*(interpreter.run(m, inputs).values() for m in (result, module)), strict=True):
        assert_close(dtypes.widen(new).astype(old.dtype), old, 0.01 if dtype == "float16" else 0.06)
    return result["main"].body


def dense(x):
    return nn.dense(x, ir.Constant(weight(4, 4).value / 4))


def dtypes_of(expr):
    return {call.op.name: call.checked_type.dtype for call in calls(expr) if call.op.name != "cast"}


def test_every_operator_has_one_category():
    lists = mixed_precision.DEFAULT_ALWAYS_LIST, mixed_precision.DEFAULT_FOLLOW_LIST, mixed_precision.DEFAULT_NEVER_LIST
    ours = [name for name, op in ir.Op.registry.items() if op.definition.__module__.startswith("baton.")]
    assert sorted(name for names in lists for name in names if name in ours) == sorted(ours)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_categories(dtype):
    result = narrowed(relay.tanh(nn.softmax(nn.relu(dense(var(2, 4))))), dtype)
    assert dtypes_of(result) == {"nn.dense": dtype, "nn.relu": dtype, "nn.softmax": "float32", "tanh": "float32"}
    check_against_interpreter(result, random_inputs(result), 0.02)


def test_users_share_a_cast():
    y = dense(var(2, 4))
    assert operators(narrowed(relay.exp(y) + relay.sum(y))).count("cast") == 3


def test_what_would_overflow_keeps_its_type():
    y = dense(var(2, 4))
    assert narrowed(y * ir.const(-1e9)).checked_type.dtype == "float32"
    assert narrowed(relay.clip(y, 0, 1e6)).checked_type.dtype == "float32"
    assert narrowed(relay.clip(y, 0, np.inf)).checked_type.dtype == "float16"


def test_integers_and_wide_floats_keep_their_types():
    product = nn.dense(var(2, 4, dtype="int8"), weight(3, 4, dtype="int8"), out_dtype="int32")
    assert narrowed(product) is product
    assert narrowed(relay.exp(nn.relu(var(3, dtype="float64")))).checked_type.dtype == "float64"


def test_a_hint_keeps_its_type():
    result = narrowed(ir.Op.get("annotation.cast_hint").build(dense(var(2, 4)), "int8"))
    assert (result.attrs.dtype, result.checked_type.dtype) == ("int8", "float16")


def test_keeping_the_types_of_results():
    y = dense(var(2, 4))
    results = ir.Tuple([y, ir.Tuple([relay.argmax(y), relay.split(y, 2).astuple()])])
    with transform.PassContext(config=KEEP):
        assert narrowed(results).checked_type == results.checked_type


def test_functions_branches_and_references():
    x, p, q = var(2, 4), var(2, 4, name="p"), var(2, 4, name="q")
    helper, local, cell, v = ir.GlobalVar("helper"), ir.Var("local"), ir.Var("cell"), ir.Var("v")
    branches = ir.If(relay.sum(x) > 0.0, dense(helper(v)), relay.exp(local(ir.RefRead(cell))))
    program = ir.Let(v, dense(x), ir.Let(local, ir.Function([p], dense(p)), ir.Let(cell, ir.RefCreate(v), branches)))
    result = narrowed(program, functions={helper: ir.Function([q], dense(q))})
    assert (result.var.checked_type.dtype, result.checked_type.dtype) == ("float16", "float32")
    assert dtypes_of(result)["nn.dense"] == "float16"


def test_a_let_does_not_change_the_choice():
    y = nn.relu(nn.softmax(dense(var(2, 4))))
    bound = transform.ToANormalForm()(ir.IRModule.from_expr(y))["main"].body
    assert dtypes_of(narrowed(bound)) == dtypes_of(narrowed(y))


def test_a_rule_may_accumulate_in_another_type():
    with TempOpAttr("nn.dense", RULE, lambda call, dtype: [mixed_precision.MIXED_PRECISION_ALWAYS, "float32", dtype]):
        result = narrowed(nn.softmax(dense(var(2, 4))))
        assert (result.args[0].attrs.out_dtype, result.args[0].args[0].checked_type.dtype) == ("float32", "float16")
        assert narrowed(dense(var(2, 4))).checked_type.dtype == "float16"


def test_missing_and_faulty_rules():
    y = nn.relu(dense(var(2, 4)))
    with TempOpAttr("nn.relu", RULE, None):
        assert narrowed(y, missing_op_mode=2).checked_type.dtype == "float32"
        with pytest.warns(UserWarning, match=r"no mixed-precision rule for nn\.relu"):
            narrowed(y)
        with pytest.raises(BatonError, match=r"no mixed-precision rule for nn\.relu"):
            narrowed(y, missing_op_mode=0)
    with TempOpAttr("nn.relu", RULE, lambda *_: 1), pytest.raises(BatonError, match="must return a category"):
        narrowed(y)
    with pytest.raises(BatonError, match="mixed_precision_type is 'int8'"):
        narrowed(y, "int8")


@pytest.mark.parametrize("seed", range(25))
def test_random_chains_stay_close(seed):
    layers = [
        lambda x: conv(x, 4),
        lambda x: nn.relu(x) + x,
        lambda x: nn.softmax(x, 1),
        lambda x: nn.avg_pool2d(x, 3, padding=1),
        lambda x: x * nn.global_avg_pool2d(relay.sigmoid(x)),
        lambda x: relay.concatenate([relay.exp(relay.tanh(x)), x, relay.ones(x.checked_type.shape, "float32")], 1),
        lambda x: relay.split(x, 2, 1)[1] if x.checked_type.shape[1] % 2 == 0 else x,
        lambda x: nn.pad(nn.upsampling(x, 1, 1), [(0, 0), (0, 0), (1, 0), (0, 1)], 0.5),
    ]
    rng, y = random.Random(seed), conv(var(1, 3, 4, 4), 4)
    for _ in range(5):
        y = rng.choice(layers)(y)
    assert {c.checked_type.dtype for c in calls(narrowed(y)) if c.op.name == "nn.conv2d"} == {"float16"}


def test_a_deep_shared_graph():
    y = var(2)
    for _ in range(2000):
        y = y + y
    assert len(calls(transform.ToMixedPrecision()(ir.IRModule.from_expr(y))["main"])) == 2001
