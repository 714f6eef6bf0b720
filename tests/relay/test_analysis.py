import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import baton
from baton import IRModule, ir, relay
from baton.relay import analysis, testing
from baton.relay.analysis import Feature

X, Y, Z = (relay.var(name, shape=[2]) for name in "xyz")


def test_free_and_bound_variables_come_in_order_of_appearance():
    expr = relay.Let(Y, Z + X, relay.Tuple([Y, X]))
    assert (analysis.free_vars(expr), analysis.bound_vars(expr), analysis.all_vars(expr)) == ([Z, X], [Y], [Y, Z, X])
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    generic = relay.FuncType([a], b, [a])
    assert (analysis.free_type_vars(generic), analysis.bound_type_vars(generic)) == ([b], [a])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda use: relay.Let(Y, X, use), True),
        (lambda use: relay.Let(Y, use, X), False),
        (lambda use: relay.Tuple([relay.Let(Y, X, use), use]), False),
        (lambda use: relay.Tuple([use, relay.Function([Y], use)]), False),
        (lambda use: relay.Function([Y], relay.Let(Y, X, use)), False),
        (lambda use: relay.Let(Y, relay.Function([Z], use), use), True),
    ],
)
def test_well_formed(build, expected):
    assert analysis.well_formed(build(-Y)) is expected


def test_features():
    shared, loop = -X, relay.Var("loop")
    assert analysis.detect_feature(shared + shared) == {Feature.fVar, Feature.fOp, Feature.fCall, Feature.fGraph}
    assert Feature.fLetRec in analysis.detect_feature(relay.Let(loop, relay.Function([], loop()), loop))
    assert Feature.fLetRec not in analysis.detect_feature(relay.Let(loop, relay.Function([], X), loop()))


TREE = relay.GlobalTypeVar("Tree")
LEAF, FORK = relay.Constructor("Leaf", [], TREE), relay.Constructor("Fork", [TREE(), TREE()], TREE)
TREES = IRModule({}, {TREE: relay.TypeData(TREE, [], [LEAF, FORK])})


def patterns(depth):
    simple = st.sampled_from([relay.PatternWildcard(), relay.PatternConstructor(LEAF)])
    if not depth:
        return simple
    return simple | st.builds(lambda a, b: relay.PatternConstructor(FORK, [a, b]), *[patterns(depth - 1)] * 2)


def trees(depth):
    return [(), *(itertools.product(trees(depth - 1), repeat=2) if depth else ())]


def fits(pattern, tree):
    if isinstance(pattern, relay.PatternWildcard):
        return True
    return len(pattern.patterns) == len(tree) and all(map(fits, pattern.patterns, tree))


@given(st.lists(patterns(2), max_size=5))
def test_the_unmatched_cases_are_exactly_what_no_clause_fits(clauses):
    missed = analysis.unmatched_cases(relay.Match(X, [relay.Clause(pattern, X) for pattern in clauses]), TREES)
    for tree in trees(3):
        assert sum(fits(case, tree) for case in missed) == (not any(fits(pattern, tree) for pattern in clauses))


def test_a_match_that_claims_to_be_complete_must_be():
    module, clause = TREES.clone(), relay.Clause(relay.PatternConstructor(LEAF), X)
    module["main"] = relay.Match(LEAF(), [clause])
    with pytest.raises(baton.BatonError, match=r"no clause for Fork\(_, _\)"):
        relay.transform.InferType()(module)


def test_kinds():
    assert analysis.check_kind(relay.TupleType([TREE()]), TREES) == relay.TypeKind.Type
    with pytest.raises(baton.BatonError, match="kind ShapeVar"):
        analysis.check_kind(relay.RefType(relay.ShapeVar("s")))
    with pytest.raises(baton.BatonError, match="takes 0 type arguments"):
        analysis.check_kind(TREE(TREE()), TREES)


def test_counting():
    hidden = relay.nn.dense(relay.var("x", shape=(3, 4)), relay.var("w"), units=5)
    module = IRModule.from_expr(relay.nn.dense(relay.nn.relu(hidden), relay.var("v"), units=2).astype("int8"))
    main = testing.run_infer_type(module["main"])
    assert analysis.get_total_mac_number(main) == 3 * 4 * 5 + 3 * 5 * 2
    assert analysis.list_op_freqs(module) == {"nn.dense": 2, "nn.relu": 1, "cast": 1}
    assert (analysis.count_layers(main, ["nn.dense"]), analysis.all_dtypes(main)) == (2, {"float32", "int8"})
    assert analysis.extract_intermdeiate_expr(module, 0)["main"].body is hidden


def test_the_call_graph_finds_mutual_recursion():
    even, odd = relay.GlobalVar("even"), relay.GlobalVar("odd")
    graph = analysis.CallGraph(IRModule({even: odd(), odd: even(), "main": relay.Tuple([even(), even()])}))
    assert [graph.is_recursive(name) for name in ("even", "main")] == [True, False]
    assert (graph.ref_count("even"), graph.global_call_count("main")) == (3, 2)


def test_a_mutator_swaps_operators_and_keeps_sharing():
    class Swap(relay.ExprMutator):
        def visit_call(self, call):
            call = super().visit_call(call)
            return relay.Call(relay.op.get("subtract"), call.args, call.attrs) if call.op.name == "add" else call

    shared, expected = X + Y, X - Y
    assert ir.structural_equal(Swap().visit(shared * shared), expected * expected)


def test_a_visitor_meets_each_node_once():
    class Names(relay.ExprVisitor):
        def visit_var(self, variable):
            seen.append(variable.name_hint)

    seen = []
    Names().visit(relay.If(X, relay.RefRead(Y), relay.Tuple([X, Z])))
    assert seen == ["x", "y", "z"]


def test_a_declared_operator_has_a_type_rule_and_can_be_legalized(monkeypatch):
    monkeypatch.setattr(ir.Op, "registry", dict(ir.Op.registry))
    relay.op.register("acme.scale", "Multiplies by a factor.")
    scale = relay.op.get("acme.scale")
    scale.set_num_inputs(1)
    scale.add_type_rel("same", lambda types, attrs: types[0])
    module = IRModule.from_expr(relay.Call(scale, [X], {"factor": 3.0}))
    assert module["main"].body.checked_type == X.checked_type
    with pytest.raises(baton.BatonError, match=r"acme\.scale is only declared"):
        relay.build(module)
    relay.op.register_legalize("acme.scale", lambda attrs, args, types: args[0] * attrs.factor)
    assert relay.create_executor("graph", module).evaluate()([1.0, 2.0]).numpy().tolist() == [3, 6]
