"""Functions that depend on the target, type relations, remembered results, and another compiler's subgraphs."""

import shutil

import numpy as np
import pytest

from baton import BatonError, ir, partition, relay
from baton.compat._api import ir as tvm_ir
from baton.compat._api import register_func, target
from baton.compat._api.contrib.pickle_memoize import memoize


def test_a_generic_function_follows_the_keys_of_the_current_target():
    @target.override_native_generic_func("tests.width")
    def width(factor):
        return factor

    width.register(["cpu", "gpu"])(lambda factor: 8 * factor)
    width.register("tiny", lambda factor: 2 * factor)
    found = [width(3)]
    for name in ("llvm", "llvm -device=tiny", "ext_dev"):
        with target.Target(name):
            found.append(target.get_native_generic_func("tests.width")(factor=3))
    assert (found, width.__name__, target.generic_func(abs)(-1)) == ([3, 24, 6, 3], "width", 1)
    with pytest.raises(BatonError, match="already registered for 'cpu'"):
        width.register("cpu", abs)


def constrained(name="Identity", inputs=1, attrs=None):
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    relation = relay.TypeRelation(tvm_ir.EnvFunc.get(f"tvm.relay.type_relation.{name}"), [a, b], inputs, attrs)
    return relay.FuncType([a], b, [a, b], [relation])


def test_the_constraints_of_a_function_type_are_compared_and_stored():
    original = constrained()
    for same in (constrained(), tvm_ir.load_json(tvm_ir.save_json(original)), relay.TypeMutator().visit(original)):
        assert same == original and ir.structural_hash(same) == ir.structural_hash(original)
    for other in (constrained("Broadcast"), constrained(inputs=2), constrained(attrs=ir.DictAttrs({"axis": 1}))):
        assert other != original and not ir.structural_equal(other, original)
    assert relay.analysis.check_kind(original.type_constraints[0]) == relay.TypeKind.Constraint
    with pytest.raises(BatonError, match="should have Constraint"):
        relay.analysis.check_kind(relay.FuncType([], relay.TupleType([]), [], [relay.TupleType([])]))


def test_a_registered_function_is_stored_by_its_name():
    register_func("tests.negate", lambda x: -x, override=True)
    assert tvm_ir.load_json(tvm_ir.save_json([tvm_ir.EnvFunc.get("tests.negate")]))[0](4) == -4
    with pytest.raises(BatonError, match="no function is registered"):
        tvm_ir.EnvFunc.get("tests.absent")


def test_a_memoized_function_runs_once_for_each_argument():
    seen = []
    note = memoize("tests.note")(seen.append)
    for value in (1, 2, 1):
        note(value)
    assert seen == [1, 2]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("kind", ["graph", "vm"])
def test_a_subgraph_runs_under_the_target_c(kind):
    x, given = relay.var("x", shape=(3,)), np.float32([1, -2, 3])
    module = partition(ir.IRModule.from_expr(relay.sort(x * x - x)), ["ccompiler"])
    assert len(module.functions) == 2
    assert relay.create_executor(kind, module, target="c").evaluate()(given * 2).numpy().tolist() == [2, 20, 30]
