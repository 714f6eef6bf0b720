import pytest

import baton
from baton import IRModule, ir, relay
from baton.relay.testing import run_infer_type

INT = relay.scalar_type("int32")


def test_the_parameters_of_layers_are_filled_in():
    x = relay.nn.conv2d(relay.var("x", shape=(1, 3, 8, 8)), relay.var("w"), channels=6, kernel_size=(3, 3))
    x = relay.nn.batch_norm(x, *map(relay.var, "gbmv"))[0]
    function = run_infer_type(relay.Function(relay.analysis.free_vars(x), x))
    assert [p.type_annotation.concrete_shape for p in function.params[1:]] == [(6, 3, 3, 3), *[(6,)] * 4]
    assert [size.value for size in function.ret_type.shape] == [1, 6, 6, 6]


def test_a_generic_function_is_instantiated_at_each_call():
    a, same = relay.TypeVar("a"), relay.Var("same")
    value = relay.Var("value", a)
    uses = relay.Tuple([same(relay.const(1)), same(relay.Tuple([]))])
    typed = run_infer_type(relay.Let(same, relay.Function([value], value, a, [a]), uses))
    assert typed.checked_type == relay.TupleType([INT, relay.TupleType([])])
    assert typed.body[0].type_args == (INT,)


def test_recursion_references_and_unknown_sizes():
    n, f, cell = relay.Var("n"), relay.GlobalVar("f"), relay.Var("cell")
    module = IRModule({f: relay.Function([n], relay.If(relay.const(True), relay.const(0) + n, f(relay.const(1))))})
    assert relay.transform.InferType()(module)[f].checked_type == relay.FuncType([INT], INT)
    assert run_infer_type(relay.Let(cell, relay.RefCreate(relay.const(1)), cell)).checked_type == relay.RefType(INT)
    either = relay.If(relay.const(True), relay.var("a", shape=(2, 3)), relay.var("b", shape=(relay.Any(), 3)))
    assert run_infer_type(either).checked_type == relay.TensorType((relay.Any(), 3))


def test_inference_leaves_its_input_alone():
    weight = relay.var("w")
    module = IRModule.from_expr(relay.nn.dense(relay.var("x", shape=(1, 4)), weight, units=2))
    typed = relay.transform.InferType()(module)
    assert module["main"].params[1] is weight and weight.type_annotation is None
    assert typed.get_global_var("main") is module.get_global_var("main")


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ("nn.dense(%x, %y)", ["nn.dense", "data: float32[2, 3], weight: float32[4, 5]", "net.relay:3:3"]),
        ("add(%x, %y)", ["add", "[2, 3] and [4, 5] do not broadcast", "net.relay:3:3"]),
        ("if (%x) { %x } else { %x }", ["the condition should be bool[]", "float32[2, 3]", "net.relay:3:3"]),
        ("(%x, %y).2", ["has no field 2", "net.relay:3:"]),
        ("%x(%y)", ["cannot be called", "net.relay:3:3"]),
        ("fn (%f) { %f(%f) }", ["should be"]),
    ],
)
def test_a_type_error_names_the_operator_the_shapes_and_the_place(body, parts):
    text = f'#[version = "0.0.5"]\ndef @main(%x: Tensor[(2, 3), float32], %y: Tensor[(4, 5), float32]) {{\n  {body}\n}}'
    with pytest.raises(baton.BatonError) as raised:
        relay.transform.InferType()(relay.parse(text, "net.relay"))
    assert [part for part in parts if part not in str(raised.value)] == []


def chain(kind, length):
    """It starts from an unannotated variable, so that inference has all the work to do."""
    x, start = relay.var("x", shape=[2]), relay.Var("start")
    if kind == "calls":
        body = start
        for _ in range(length):
            body = body + body
    else:
        names = [start, *(relay.Var(f"v{i}") for i in range(length))]
        body = names[-1]
        for name, previous in zip(names[:0:-1], names[-2::-1], strict=True):
            body = relay.Let(name, -previous, body)
    return IRModule.from_expr(relay.Function([x], relay.Let(start, x, body)))


@pytest.mark.parametrize("kind", ["calls", "lets"])
def test_long_chains_need_no_recursion(kind):
    first, second = (relay.transform.InferType()(chain(kind, 10_000)) for _ in range(2))
    assert first["main"].ret_type == relay.TensorType([2]) and relay.analysis.well_formed(first["main"])
    assert ir.structural_equal(first, second) and ir.structural_hash(first) == ir.structural_hash(second)
