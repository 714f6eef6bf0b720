"""Gradients through each construct of the language, against derivatives worked out by hand."""

import numpy as np
import pytest

import baton
from baton import ir, relay
from baton.base import dims
from baton.relay import transform
from baton.relay.analysis import well_formed
from baton.relay.testing import count_ops
from baton.runtime.artifact import Artifact

MODES = ["first_order", "higher_order"]
X, Y = np.array([0.5, -1.5, 2], np.float32), np.array([3, 0.25, -2], np.float32)
V = "Tensor[(3), float32]"

# Each is the text of a module, and the gradients of its `main` for X and Y.
PROGRAMS = {
    "lets and tuples": ("def @main(%x: V, %y: V) { let %t = (%x * %y, %y); %t.0 * %x + %t.1 }", (2 * X * Y, X * X + 1)),
    "if": (
        "def @main(%x: V, %y: V) { let %z = %x * %y; if (less(sum(%x), 0f)) { %z } else { %z * %z } }",
        (2 * X * Y * Y, 2 * X * X * Y),
    ),
    "recursion": (
        """def @power(%x: V, %n: int32) -> V { if (%n == 0) { ones_like(%x) } else { %x * @power(%x, %n - 1) } }
        def @main(%x: V, %y: V) { @power(%x, 4) + @power(%y, 0) }""",
        (4 * X**3, 0 * Y),
    ),
    "mutual recursion": (
        """def @a(%x: V, %n: int32) -> V { if (%n == 0) { %x } else { @b(%x * %x, %n - 1) } }
        def @b(%x: V, %n: int32) -> V { @a(%x * 3f, %n) }
        def @main(%x: V, %y: V) { @a(%x, 2) }""",
        (108 * X**3, 0 * Y),
    ),
    "a local loop that captures": (
        """def @main(%x: V, %y: V) {
          let %loop = fn (%total: V, %n: int32) -> V { if (%n == 3) { %total } else { %loop(%total * %y, %n + 1) } };
          %loop(%x, 0)
        }""",
        (Y**3, 3 * X * Y**2),
    ),
    "closures in references": (
        """def @main(%x: V, %y: V) {
          let %f = ref(fn (%a: V) { %a * %x });
          let %old = ref_read(%f);
          let %u = ref_write(%f, fn (%a: V) { %old(%old(%a)) });
          let %new = ref_read(%f);
          %new(%y)
        }""",
        (2 * X * Y, X * X),
    ),
    "one tensor for two parameters": (
        """def @product(%a: V, %b: V, %n: int32) -> V { if (%n == 0) { %a * %b } else { @product(%a, %b, %n - 1) } }
        def @main(%x: V, %y: V) { @product(%x, %x, 1) }""",
        (2 * X, 0 * Y),
    ),
    "generic functions over a list": (
        """def @main(%x: V, %y: V) {
          let %squares = @map(fn (%a: V) { %a * %a }, Cons(%x, Cons(%y, Cons(%x, Nil))));
          @foldl(fn (%a: V, %b: V) { %a + %b }, %y, %squares)
        }""",
        (4 * X, 2 * Y + 1),
    ),
    "a data type that holds tensors and functions": (
        """type Term { Leaf(V), Apply(fn (V) -> V, Term[]) }
        def @value(%t: Term[]) -> V { match (%t) { Leaf(%v) => %v, Apply(%f, %rest) => %f(@value(%rest)) } }
        def @main(%x: V, %y: V) { let %leaf = Leaf; @value(Apply(fn (%a: V) { %a * %y }, %leaf(exp(%x)))) }""",
        (np.exp(X) * Y, np.exp(X)),
    ),
}


def parsed(text):
    module = ir.IRModule()
    if "Cons" in text:
        module.import_from_std("prelude.rly")
    return relay.parse('#[version = "0.0.5"]\n' + text.replace("V", V), init_module=module)


def differentiated(text, mode="higher_order"):
    module = parsed(text)
    module["main"] = transform.gradient(module["main"], module, mode)
    return module


def run(module, *args, kind="debug"):
    module = module if isinstance(module, ir.IRModule) else ir.IRModule.from_expr(module)
    return relay.create_executor(kind, module).evaluate()(*args)


def assert_gradients(found, expected):
    assert len(found) == len(expected)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("mode", "kind"), [("first_order", "debug"), ("higher_order", "vm")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient_through(name, mode, kind):
    text, expected = PROGRAMS[name]
    module = differentiated(text, mode)
    value, gradients = run(module, X, Y, kind=kind)
    assert well_formed(module["main"])
    assert_gradients([value, *gradients], [run(parsed(text), X, Y).numpy(), *expected])


def test_a_gradient_prints_and_parses_back():
    text, expected = PROGRAMS["a data type that holds tensors and functions"]
    assert_gradients(run(relay.parse(ir.infer_types(differentiated(text)).astext()), X, Y)[1], expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "expected"), [("recursion", 12 * X**2), ("lets and tuples", 2 * Y)])
def test_second_derivatives(name, expected, mode):
    module = differentiated(PROGRAMS[name][0], mode)
    x, y = relay.var("x", shape=(3,)), relay.var("y", shape=(3,))
    slope = relay.Function([x, y], relay.TupleGetItem(relay.TupleGetItem(module["main"](x, y), 1), 0))
    module["main"] = transform.gradient(slope, module, mode)
    assert_gradients(run(module, X, Y)[1][:1], [expected])


@pytest.mark.parametrize("mode", MODES)
def test_tuple_parameters(mode):
    module = differentiated("def @main(%p: (V, (int32, V))) { %p.0 * %p.1.1 }", mode)
    _, [(first, (count, second))] = run(module, (X, (np.int32(7), Y)))
    assert_gradients([first, count, second], [Y, 0, X])


@pytest.mark.parametrize(("mode", "expected"), [("first_order", (Y + 1, X)), ("higher_order", (Y, X))])
def test_of_a_tuple_higher_order_mode_takes_the_first_field(mode, expected):
    assert_gradients(run(differentiated("def @main(%x: V, %y: V) { (%x * %y, %x) }", mode), X, Y)[1], expected)


def test_data_types_as_parameter_and_result():
    module = differentiated("def @main(%l: List[V]) { @map(fn (%a: V) { %a * %a }, Cons(@hd(%l), %l)) }")
    _, cons, nil = module.get_type("List")
    _, [gradient] = run(module, cons(relay.const(X), cons(relay.const(Y), nil())))
    assert_gradients([gradient.fields[0], gradient.fields[1].fields[0]], [4 * X, 2 * Y])


@pytest.mark.parametrize(
    "name", ["lets and tuples", "recursion", "closures in references", "generic functions over a list"]
)
def test_a_tape_that_does_not_depend_on_data_compiles_to_one_call(name):
    text, expected = PROGRAMS[name]
    module = differentiated(text)
    plain = transform.DeadCodeElimination()(transform.PartialEvaluate()(module))["main"]
    assert not any(isinstance(node, ir.RefCreate | ir.Function) for node in ir.post_order(plain.body))
    model = baton.compile(module, threads=1)
    assert isinstance(model._artifact, Artifact)
    np.testing.assert_allclose(list(model.run({"x": X, "y": Y}).values())[1:], expected, rtol=1e-5)


@pytest.mark.parametrize(("mode", "kind"), [("first_order", "vm"), ("higher_order", "debug")])
@pytest.mark.parametrize("sizes", [[relay.Any()] * 4, [dims.Symbol(name) for name in "nmkm"]], ids=["any", "symbols"])
def test_sizes_that_decide_what_broadcasts_when_it_runs(sizes, mode, kind):
    a, b = relay.var("a", shape=sizes[:2]), relay.var("b", shape=sizes[2:])
    function = transform.gradient(relay.Function([a, b], relay.mean(a * b, axis=1)), mode=mode)
    both, call = np.stack([X, Y]), relay.create_executor(kind).evaluate(function)
    assert_gradients(call(both, X[None])[1], [np.stack([X, X]) / 3, (X + Y)[None] / 3])
    assert_gradients(call(both, both)[1], [both / 3, both / 3])


@pytest.mark.parametrize("mode", MODES)
def test_a_long_chain_needs_no_recursion(mode):
    y = x = relay.var("x", shape=(), dtype="float64")
    for _ in range(2_000):
        y = relay.sin(y)
    assert count_ops(transform.gradient(relay.Function([x], y), mode=mode))["cos"] == 2_000


def test_shared_values_are_differentiated_once():
    y = x = relay.var("x", shape=(), dtype="float64")
    for _ in range(100):
        y = y + y
    assert_gradients(run(transform.gradient(relay.Function([x], y)), np.float64(1))[1], [2.0**100])


def test_a_parameter_that_is_a_function_is_refused():
    with pytest.raises(baton.BatonError, match=r"a value of type fn .* has no gradient"):
        differentiated("def @main(%f: fn (V) -> V, %x: V) { %f(%x) }")
