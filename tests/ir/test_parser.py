import re

import numpy as np
import pytest
from frontends import samples

from baton import ir, relay
from baton.base import dims
from baton.base.errors import ParseError, TypeCheckError


def evaluate(text):
    return relay.create_executor("debug", relay.parse(text)).evaluate()().numpy()


def test_a_program_with_everything_runs():
    results = relay.create_executor("debug", relay.parse(samples.SOURCE)).evaluate()(samples.X, samples.W)
    for actual, expected in zip(results, samples.expected(), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)


@pytest.mark.parametrize("text", ["7 - 2 - 3", "2 + 3 * 4 - -1", "-(2 + 3) * 4", "1 + 2 < 2 * 2", "8 -3", "2*-3 != 6"])
def test_arithmetic_is_pythons(text):
    assert evaluate(text) == eval(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("let %x = 1; let %x = %x + 10; %x", 11),
        ("let %x = 1; { let %x = 5; %x } + %x", 6),
        ("let %f = fn (%n: int32) -> int32 { if (%n == 0) { 1 } else { %n * %f(%n - 1) } }; %f(5)", 120),
        ("if (False) { 1 } else if (True) { 2 } else { 3 }", 2),
        ("let %a = let %b = 2; %0 = %b * %b; %0; %a + 1", 5),
        ("let %t = (1, (2, 3)); %t.1.0", 2),
        ("let %conv.0.weight = (4, 5); let %aten::add_1 = 1; %conv.0.weight.1 + %aten::add_1", 6),
        ("let %in:0: int32 = 2; %in:0", 2),
        ("type T { A, B C(int32) } match (C(7)) { A => { 1 }, B => { 2 } C(%n) => %n }", 7),
        ("match ((1, (2,))) { (_, (%b,)) => %b }", 2),
        ("/* a /* nested */ comment */ 3 // and a remark", 3),
        ("def @main() { @later(2) } def @later(%x) { %x * %x }", 4),
    ],
)
def test_meaning(text, value):
    assert evaluate(text) == value


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("-2147483648", "int32", -(2**31)),
        ("2147483648", "int64", 2**31),
        ("255u8", "uint8", 255),
        ("-128i8", "int8", -128),
        ("1e+11f", "float32", 1e11),
        ("3.4028235e38f", "float32", np.finfo("float32").max),
        ("0.1f64", "float64", 0.1),
        ("-inff", "float32", -np.inf),
        ("1.5", "float32", 1.5),
    ],
)
def test_literals(text, dtype, value):
    found = relay.parse_expr(text).value
    assert found.dtype == dtype and found == np.array(value, dtype)


def test_sizes_may_be_named():
    n = dims.Symbol("n")
    found = relay.parse_expr("free_var %x: Tensor[(n, 2 * n + 1, floordiv(n, 2), ?, 3i64), int8]; %x")
    assert found.type_annotation == ir.TensorType((n, 2 * n + 1, n // 2, dims.ANY, 3), "int8")


def test_an_omitted_attribute_has_the_default_that_tvm_prints_by():
    """These differ from the defaults of the Python functions."""
    assert relay.parse_expr("nn.leaky_relu(1f)").attrs.alpha == 0.25
    assert not relay.parse_expr("nn.batch_matmul(1f, 1f)").attrs.transpose_b
    assert "transpose_b=True" in relay.nn.batch_matmul(relay.var("a"), relay.var("b")).astext()


def test_hints_for_schedulers_and_devices_are_dropped():
    text = (
        'fn (%a {virtual_device="cpu"}, virtual_device="cpu") { nn.dense(%a, %a, auto_scheduler_rewritten_layout="") }'
    )
    a = relay.var("a")
    ir.assert_structural_equal(relay.parse_expr(text), relay.Function([a], relay.nn.dense(a, a)))


def test_spans_cover_their_text():
    text = "def @main(%x: float32) {\n  let %y = exp(%x) * 2f;\n  (%y,\n   %x).0\n}"
    let = relay.parse(text, "mine.relay")["main"].body
    places = [
        (s.line, s.column, s.end_line, s.end_column) for s in (let.value.args[0].span, let.value.span, let.body.span)
    ]
    assert places == [(2, 12, 2, 19), (2, 12, 2, 24), (3, 3, 4, 9)]
    assert str(let.var.span) == "mine.relay:2:7"


def test_annotate_spans_points_into_the_printed_text():
    module = samples.with_metadata()
    with pytest.warns(UserWarning, match="@main has nodes with no span"):
        relay.SpanCheck()(module)
    annotated = relay.transform.AnnotateSpans()(module)
    span = annotated["main"].body.span
    assert module.astext().splitlines()[span.line - 1][span.column - 1 :].startswith("nn.softmax(")
    ir.assert_structural_equal(annotated, module)


def test_a_text_extends_a_module_and_leaves_it_alone():
    base = relay.parse("type Box { Box(float32) } def @open(%b: Box) { match (%b) { Box(%v) => %v } }")
    table = {"relay.Constant": [relay.const(1.5)]}
    module = relay.parse("def @main() { @open(Box(meta[relay.Constant][0])) }", "more", base, table)
    assert relay.create_executor("debug", module).evaluate()().numpy() == 1.5
    assert "main" not in base


def test_an_error_shows_its_line():
    with pytest.raises(ParseError) as caught:
        relay.parse("def @main(%x: float32) {\n  exp(%x) + nn.relo(%x)\n}", "net.relay")
    assert str(caught.value) == (
        "net.relay:2:13: there is no operator named 'nn.relo'; the nearest is 'nn.relu'\n"
        "    exp(%x) + nn.relo(%x)\n"
        "              ^^^^^^^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("let %x = 1\n%x", "2:1: expected ';', and found '%x'"),
        ("def @f() {\n  1 +", "2:6: expected an expression, and found the end of the text"),
        ("def @f(%x: ) { 1 }", "1:12: expected a type"),
        ("if (True) { let %x = 1; %x } else { %x }", "1:37: there is no variable %x here"),
        ("let %x = %x; 1", "1:10: only a function can refer to itself"),
        ("%1 + 1", "nothing before this defines %1"),
        ("@g(1)", "there is no function named @g"),
        ("def @f(%x) { x }", "write %x here"),
        ("def @f() { 1 } def @f() { 2 }", "1:20: there is already a function named f"),
        ("type A { X, X }", "there is already a constructor named X"),
        ("type A { X } type B { X } X", "A and B each have a constructor named X"),
        ("fn (%x: Lisst[int32]) { 1 }", "there is no type named Lisst"),
        ("fn (%x: Tensor[(-1), int32]) { 1 }", "a size is negative"),
        ("fn (%x: float31) { 1 }", "there is no element type float31"),
        ("sum(1, axes=[0])", "sum has no attribute axes; the nearest is axis"),
        ('nn.softmax(1f, axis="x")', "the attribute axis of nn.softmax must be a whole number"),
        ("cast(1)", "cast needs the attribute dtype"),
        ('nn.space_to_depth(1, mode="CRD")', "nn.space_to_depth with mode='CRD' is not supported"),
        ("128i8", "this number does not fit in int8"),
        ("1 /* oops", "1:3: this comment has no end"),
        ("1 $ 2", "1:3: '$' has no meaning here"),
        ("meta[relay.Constant][0]", "no such entry; astext() writes it"),
        ('#[version = "0.1.0"]', "this text is of version 0.1.0"),
        ("1\n#[metadata]\n{", "the metadata of from_string is truncated"),
        ("fn (%x: " + "ref(" * 3000 + "int32" + ")" * 3000 + ") { 1 }", "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_errors(text, message):
    with pytest.raises(ParseError, match=re.escape(message)):
        relay.parse(text)


def test_a_type_error_names_its_place():
    with pytest.raises(TypeCheckError, match=r"(?s)add: .*net:2:3.*float32\[2\].*float32\[3\]"):
        relay.parse("def @main(%a: Tensor[(2), float32], %b: Tensor[(3), float32]) {\n  %a + %b\n}", "net")
