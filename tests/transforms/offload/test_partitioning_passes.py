"""Relay's passes for handing parts of a program to other compilers."""

import numpy as np
import pytest
from compiler.passes.graphs import operators, var, weight
from transforms.offload.partitions import as_module, by_passes, checked, contents, subgraphs, supporting

import baton
from baton import ir, relay
from baton.base import dims
from baton.relay import nn, transform
from baton.relay.dataflow_pattern import is_op, wildcard
from baton.relay.op.annotation import compiler_begin, compiler_end
from baton.relay.op.contrib import get_pattern_table, register_pattern_table
from baton.relay.testing.byoc import CcompilerAnnotator
from baton.relay.testing.temp_op_attr import TempOpAttr
from baton.runtime.registry import global_functions
from baton.transforms.offload.partitioning import registry

FIRST = "tvmgen_default_npu_main_0"


def begin(value):
    return compiler_begin(value, "npu")


def end(value):
    return compiler_end(value, "npu")


def assert_same(function, params, body):
    expected = ir.Function(params, body, body.checked_type, attrs=function.attrs)
    ir.assert_structural_equal(function, expected)


def test_a_region_with_two_outputs_feeds_the_host_and_a_later_region():
    x = var(4, 5)
    size = relay.abs(x)
    module = by_passes(nn.relu(size) + relay.tanh(size), npu=["abs", "nn.relu", "add"])
    assert list(subgraphs(module)) == [FIRST, "tvmgen_default_npu_main_1"]
    assert_same(module[FIRST], [x], ir.Tuple([nn.relu(size), size]))
    assert [param.name_hint for param in module["tvmgen_default_npu_main_1"].params] == ["npu_1_i0", "npu_1_i1"]
    assert dict(module[FIRST].attrs) == {"Compiler": "npu", "Primitive": 1, "Inline": 1, "global_symbol": FIRST}
    assert operators(module["main"]) == ["tanh"]


def test_a_tuple_that_leaves_a_region_is_made_by_the_host():
    halves = relay.split(var(6, 2), 2)
    result = ir.Tuple([relay.concatenate(halves, 0), nn.relu(relay.abs(halves[0]))])
    function = by_passes(result, npu=["split", "abs"])[FIRST]
    assert function.ret_type == ir.TupleType([ir.TensorType((3, 2))] * 3)
    assert operators(function) == ["split", "abs"]


def test_a_field_that_the_host_reads_twice_leaves_once():
    statistics = [ir.const(np.full(3, value, "float32")) for value in (2, 1, 0, 4)]
    norm = nn.batch_norm(var(2, 3), *statistics)
    result = ir.Tuple([nn.relu(norm[0]), relay.tanh(norm[1]), relay.exp(norm[1])])
    function = by_passes(result, npu=["nn.batch_norm", "nn.relu"])[FIRST]
    assert function.ret_type == ir.TupleType([ir.TensorType((2, 3)), ir.TensorType((3,))])


def test_a_shared_value_is_one_input_and_one_output():
    x = var(2, 4)
    shared = -(x * x)
    module = by_passes(relay.exp(shared) + relay.sin(shared) - relay.cos(shared), npu=["multiply", "negative"])
    assert_same(module[FIRST], [x], shared)
    assert len(module.functions) == 2


def test_no_subgraph_only_returns_its_argument():
    first = nn.relu(var(3))
    second = nn.relu(relay.tanh(first))
    for result in (ir.Tuple([first, second]), ir.TupleGetItem(ir.Tuple([first, second]), 0)):
        assert contents(by_passes(result, npu=["nn.relu"])) == [["nn.relu"], ["nn.relu"]]


def test_the_hosts_operators_do_not_keep_regions_apart():
    x = var(3)
    early, aside = nn.relu(x), relay.tanh(x)
    module = by_passes(ir.Tuple([early * aside, early + aside]), npu=["nn.relu", "add"])
    assert contents(module) == [["nn.relu", "add"]]


def test_the_first_target_that_takes_an_operator_gets_it():
    module = by_passes(relay.exp(nn.relu(relay.abs(var(3)))), npu=["nn.relu"], dsp=["abs", "nn.relu", "exp"])
    assert [function.attrs["Compiler"] for function in subgraphs(module).values()] == ["dsp", "npu", "dsp"]


@pytest.mark.parametrize(
    "predicate",
    [
        lambda call: call.attrs.axis == 0 and call.args[0].checked_type.dtype == "float32",
        lambda attrs, args: attrs.axis == 0 and args[0].checked_type.dtype == "float32",
    ],
)
def test_predicates_of_both_forms_see_attributes_and_types(predicate):
    module = as_module(nn.softmax(nn.softmax(var(2, 3), axis=0), axis=1))
    with TempOpAttr("nn.softmax", "target.npu", predicate):
        result = checked(transform.PartitionGraph()(transform.AnnotateTarget("npu")(module)), module)
    assert result[FIRST].body.attrs.axis == 0
    assert result["main"].body.attrs.axis == 1


def test_annotating_in_turns_is_annotating_at_once():
    module = as_module(relay.exp(nn.relu(relay.abs(var(3)))))
    with supporting(npu=["nn.relu"], dsp=["abs", "nn.relu"]):
        in_turns = transform.AnnotateTarget("dsp")(transform.AnnotateTarget("npu")(module))
        ir.assert_structural_equal(in_turns, transform.AnnotateTarget(["npu", "dsp"])(module))


@pytest.mark.parametrize("flag", [True, False])
def test_each_arm_of_an_if_has_its_own_subgraph(flag):
    x, condition = var(3), ir.var("c", "bool")
    shared = nn.relu(x)
    result = ir.If(condition, relay.exp(shared), relay.abs(shared)) + shared
    inputs = {"x": np.array([-1, 2, 3], "float32"), "c": np.array(flag)}
    module = by_passes(result, inputs=inputs, npu=["nn.relu", "exp", "abs", "add"])
    assert sorted(contents(module)) == [["abs"], ["add"], ["exp"], ["nn.relu"]]


def test_a_chain_of_lets():
    x, a, b = var(3), ir.Var("a"), ir.Var("b")
    module = by_passes(ir.Let(a, nn.relu(x), ir.Let(b, a + x, b + a)), npu=["nn.relu", "add"])
    assert contents(module) == [["nn.relu"], ["add"], ["add"]]
    assert not operators(module["main"])


def test_a_read_does_not_move_before_a_write():
    x, cell = var(3), ir.Var("cell")
    before = nn.relu(ir.RefRead(cell))
    steps = ir.Tuple([before, ir.RefWrite(cell, relay.exp(x)), before + ir.RefRead(cell)])
    module = by_passes(ir.Let(cell, ir.RefCreate(x), ir.TupleGetItem(steps, 2)), npu=["nn.relu", "add"])
    assert contents(module) == [["nn.relu"], ["add"]]


def test_a_second_run_keeps_the_names_of_the_first():
    first = by_passes(nn.relu(relay.tanh(nn.relu(var(3)))), npu=["nn.relu"])
    second = by_passes(first, npu=["nn.relu", "tanh"])
    assert list(subgraphs(second)) == [f"tvmgen_default_npu_main_{number}" for number in range(3)]
    assert all(second[name] is function for name, function in subgraphs(first).items())


@pytest.mark.parametrize(("bind_constants", "inputs"), [(True, 1), (False, 2)])
def test_constants_move_inside_unless_told_not_to(bind_constants, inputs):
    module = as_module(compiler_end(compiler_begin(var(3), "n-pu") + compiler_begin(weight(3), "n-pu"), "n-pu"))
    result = checked(transform.PartitionGraph("net", bind_constants)(module), module)
    assert len(result["tvmgen_net_n_pu_main_0"].params) == inputs


def test_a_compiler_optimizes_its_own_subgraphs(monkeypatch):
    monkeypatch.setitem(global_functions, "relay.ext.npu.optimize", transform.FoldConstant())
    assert contents(by_passes(var(3) + (weight(3) + weight(3)), npu=["add"])) == [["add"]]


def test_marks_around_a_cycle_or_across_an_if_are_split():
    x = var(3)
    early = nn.relu(begin(x))
    cycle = as_module(end(early + begin(relay.tanh(end(early)))))
    assert contents(checked(transform.PartitionGraph()(cycle), cycle)) == [["nn.relu"], ["add"]]
    inside = begin(x)
    arms = as_module(end(ir.If(begin(ir.var("c", "bool")), relay.exp(inside), relay.abs(inside))))
    assert contents(checked(transform.PartitionGraph()(arms), arms)) == [["exp"], ["abs"]]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        (end(nn.relu(var(3))), "a compiler_end for 'npu' follows no compiler_begin"),
        (compiler_end(nn.relu(begin(var(3))), "dsp"), "a region of 'dsp' runs into one of 'npu'"),
    ],
)
def test_marks_that_do_not_pair_up_are_reported(marked, message):
    with pytest.raises(baton.BatonError, match=message):
        transform.PartitionGraph()(as_module(marked))


def test_composites_go_to_the_compiler_that_they_are_named_after(monkeypatch):
    fused = is_op("nn.relu")(is_op("add")(wildcard(), wildcard()))
    monkeypatch.setitem(registry.pattern_tables, "npu", ())
    register_pattern_table("npu")(lambda: [("npu.add_relu", fused, lambda root: root.checked_type.rank == 1)])
    x = var(3)
    original = as_module(nn.relu(nn.relu(x + x) + var(2, 3, name="y")))
    module = by_passes(transform.MergeComposite(get_pattern_table("npu"))(original), npu=[])
    assert module[FIRST].body.op.attrs["Composite"] == "npu.add_relu"
    assert operators(module["main"]) == ["add", "nn.relu"]

    undone = transform.InlineCompilerFunctionsBoundTo([module.get_global_var(FIRST)])(module)
    ir.assert_structural_equal(undone, ir.infer_types(original))


@pytest.mark.parametrize("table", [None, [("name",)], [("name", "add")]])
def test_a_bad_pattern_table_is_reported(table):
    with pytest.raises(baton.BatonError, match="pattern table"):
        transform.MergeComposite(table)


def test_region_sets_list_nodes_and_marks():
    start = begin(var(3))
    inner = nn.relu(start)
    exits = [end(inner), end(relay.abs(inner))]
    later = begin(exits[0])
    regions = relay.analysis.AnnotatedRegionSet(ir.Tuple([end(-later), exits[1]]), start.op, exits[0].op)
    first = regions.get_region(inner)
    assert (len(regions), first.target, first.args, first.rets, len(first.nodes)) == (2, "npu", [start], exits, 5)
    assert regions.get_region(later) is not first
    assert regions.get_region(start.args[0]) is None


def test_flattening_ends_each_field():
    x = begin(var(3))
    module = transform.FlattenTupleOutput()(as_module(end(ir.Tuple([-x, ir.Tuple([x + x])]))))
    ir.assert_structural_equal(module["main"].body, ir.Tuple([end(-x), ir.Tuple([end(x + x)])]))


def test_the_sample_annotator_marks_whole_chains_only():
    x, y = var(3), var(3, name="y")
    original = as_module(((x + y) - y) * x + (x - y) * x)
    marked = as_module(CcompilerAnnotator().visit(original["main"]))
    assert contents(checked(transform.PartitionGraph()(marked), original)) == [["add", "subtract", "multiply"]]


def test_local_subgraphs_become_globals_and_then_externs():
    inner, x, name = var(3, name="inner"), var(3), ir.Var("f")
    local = ir.Function([inner], -inner).with_attrs(
        {"Compiler": "npu", "Primitive": 1, "Inline": 1, "global_symbol": "negate"}
    )
    module = as_module(ir.Let(name, local, name(local(x))))
    assert not subgraphs(transform.OutlineCompilerFunctionsWithExistingGlobalSymbols("dsp")(module))
    outlined = transform.OutlineCompilerFunctionsWithExistingGlobalSymbols()(module)
    negate = outlined.get_global_var("negate")
    ir.assert_structural_equal(outlined["main"].body, negate(negate(x)))
    assert dict(transform.MarkCompilerFunctionsAsExtern("npu")(outlined)["negate"].attrs) == {"Extern": 1}


def test_outputs_are_packed_into_one_tensor():
    x = var(4, 5)
    parts = [nn.relu(x), relay.tanh(x)]
    module = by_passes(relay.concatenate(parts, 0), npu=["nn.relu", "tanh"])
    assert transform.PackOutputs("dsp")(module)[FIRST] is module[FIRST]
    packed = checked(transform.PackOutputs("npu")(module), module)
    assert_same(packed[FIRST], [x], relay.concatenate([relay.reshape(part, 20) for part in parts], 0))
    assert operators(packed["main"]) == ["split", "reshape", "reshape", "concatenate"]


@pytest.mark.parametrize("rows", [2, dims.Symbol("rows")])
def test_packing_keeps_every_bit_of_mixed_element_types(rows):
    x = nn.relu(var(rows, 3)) * 1e3
    big = x.astype("int64") * (2**40 + 1)
    outputs = [-x, x.astype("float16"), x > 0.0, big.astype("uint8"), big, relay.sum(x), relay.log(-x)]
    original = as_module(ir.Tuple(outputs))
    module = by_passes(original, npu=set(operators(original["main"])))
    packed = checked(transform.PackOutputs()(module), original)
    assert (packed[FIRST].ret_type.dtype, packed[FIRST].ret_type.shape) == ("int64", (18 * rows + 1,))


def test_outputs_of_unknown_size_cannot_be_packed():
    x = nn.relu(var(dims.ANY))
    with pytest.raises(baton.BatonError, match=f"the outputs of @{FIRST} cannot be packed"):
        transform.PackOutputs()(by_passes(ir.Tuple([x, -x]), npu=["nn.relu", "negative"]))
