"""What is written, as text or as JSON, reads back as the same program."""

import copy
import json
import pickle
import subprocess
import sys
import zlib

import numpy as np
import programs
import pytest
from frontends import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.drawing import Draw, all_cases

from baton import ir, relay
from baton.base import dims, dtypes
from baton.base.errors import BatonError
from baton.compat._api import tir
from baton.compat._api.ir import make_node
from baton.frontends.relay_json import load_json, save_json
from baton.runtime import ndarray

more_examples = settings(max_examples=settings().max_examples * 4)


def through_text(program):
    return (relay.parse if isinstance(program, ir.IRModule) else relay.parse_expr)(program.astext())


def through_json(program):
    return load_json(save_json(program))


@pytest.fixture(params=[through_text, through_json], scope="module")
def back(request):
    def check(program):
        result = request.param(program)
        ir.assert_structural_equal(result, program, map_free_vars=True)
        return result

    return check


@given(seed=st.integers(0, 2**32))
def test_random_programs(back, seed):
    module = programs.draw(seed, depth=3).module
    back(module["main"])
    back(ir.infer_types(module))


def test_every_operator(back):
    for case in all_cases():
        rng = np.random.default_rng(zlib.crc32(case.operator.encode()))
        for symbolic in {False, case.symbolic and case.draws > 1}:
            call = case.build(Draw(case.operator, rng, str(rng.choice(case.dtypes)), symbolic=symbolic))
            assert back(call).checked_type == call.checked_type


def test_whole_modules(back):
    for module in (relay.parse(samples.SOURCE), samples.with_metadata(), ir.IRModule()):
        back(module)
    back(ir.infer_types(relay.parse("", init_module=relay.Prelude().mod)))


@more_examples
@given(dtype=st.sampled_from(dtypes.ALL), shape=st.sampled_from([(), (), (), (1,), (2, 0, 3), (2, 2)]), data=st.data())
def test_constants_keep_their_bits(back, dtype, shape, data):
    length = int(np.prod(shape)) * dtypes.itemsize(dtype)
    raw = np.frombuffer(data.draw(st.binary(min_size=length, max_size=length)), np.uint8)
    back(ir.Constant((raw > 127 if dtype == "bool" else raw.view(dtypes.to_numpy(dtype))).reshape(shape)))


def test_extreme_scalars(back):
    floats = [np.nan, np.inf, -np.inf, -0.0, 7.038531e-26, 1e-45]
    values = [np.array(v, dtype) for v in floats for dtype in ("float16", "float32", "float64")]
    values += [np.array(np.finfo(dtype).max) for dtype in ("float16", "float32", "float64")]
    values += [np.array(end(dtype), dtype) for dtype in dtypes.INTEGERS for end in (dtypes.lowest, dtypes.highest)]
    back(ir.Tuple(map(ir.Constant, values)))


NAMES = st.text(max_size=6) | st.sampled_from(
    ["0", "x.0", "a/b", "a/", "let", "_", "float32", "add", "True", "ref", "inff", "*/", "/*", 'a"\\', "#[metadata]"]
)


@more_examples
@given(name=NAMES)
def test_odd_names(back, name):
    header, item = ir.GlobalTypeVar(name), ir.TypeVar(name)
    case, span = ir.Constructor(name, [item], header), ir.Span(ir.SourceName(name))
    x, inner = ir.Var(name, ir.TensorType([dims.Symbol(name)]), span), ir.Var(name)
    body = ir.Match(case(x + x), [ir.Clause(ir.PatternConstructor(case, [ir.PatternVar(inner)]), inner)])
    function = ir.Function([x], body, attrs={name: name})
    module = ir.infer_types(ir.IRModule({name: function}, {header: ir.TypeData(header, [item], [case])}))
    assert back(module)[name].params[0].name_hint == name
    back(module[name])


def test_symbolic_sizes(back):
    n, m = dims.Symbol("n"), dims.Symbol("m")
    shape = [n, 2 * n * m + 1, (n + 1) // 2, tir.Var("n") % 3, dims.minimum(n, m), dims.maximum(n - 4, 0), dims.ANY]
    assert back(relay.var("x", shape=shape)).type_annotation.shape == tuple(shape)


def test_attributes(back):
    x = relay.var("x", shape=(2,))
    values = {"i": 2**40, "f": 0.1 + 0.2, "yes": True, "none": None, "nest": ((1, "a"), ()), "map": {"k": -1.5}}
    inner = ir.Function([x], relay.clip(x, -np.inf, np.nan), attrs={**values, "bound": {x: relay.const([1, 2])}})
    call = back(ir.Call(inner, [relay.const([1.0, 2.0])], make_node("my.CallAttrs", hint="fast")))
    assert {name: call.op.attrs[name] for name in values} == values and call.op.attrs["yes"] is True
    assert (call.attrs.type_key, call.attrs.hint) == ("my.CallAttrs", "fast")


def test_lets_keep_their_nesting_and_sharing(back):
    x, a, b, f = (relay.var(name) for name in "xabf")
    inner = ir.Let(a, relay.exp(x), (square := a * a) + square)
    back(ir.Tuple([ir.Let(b, inner, b), inner]))
    again = f(x)  # Used both inside the function that it names and after it.
    back(ir.Let(f, ir.Function([a], again), again))
    back(ir.Let(f, (function := ir.Function([a], f(a))), function))


def test_constructors_that_a_name_does_not_tell_apart(back):
    module, cases = ir.IRModule(), []
    for name in "AB":
        cases.append(ir.Constructor("Same", [], header := ir.GlobalTypeVar(name)))
        module[header] = ir.TypeData(header, [], cases[-1:])
    unapplied = relay.var("make")
    clause = ir.Clause(ir.PatternConstructor(cases[0]), ir.Let(unapplied, cases[1], unapplied()))
    module["main"] = module["twin"] = ir.Function([], ir.Match(cases[0](), [clause]))
    main = back(ir.infer_types(module))
    assert main["main"].body.data.op is main.get_type("A")[1]


@pytest.mark.parametrize("kind", ["call", "let", "if", "nested let"])
def test_depth_costs_no_stack(back, kind):
    body = x = relay.var("x", "bool")
    for _ in range(1500):
        v = relay.var("v", "bool")
        ways = {"call": relay.logical_and, "let": lambda a, b, v=v: ir.Let(v, b, a), "if": lambda a, b: ir.If(b, a, b)}
        body = ir.Let(v, body, v) if kind == "nested let" else ways[kind](body, x)
    back(body)


def test_deeply_nested_text():
    chain = relay.parse_expr("exp((" * 2000 + "1f" + "))" * 2000 + " + 1f" * 2000)
    assert sum(isinstance(node, ir.Call) for node in ir.post_order(chain)) == 4000


def test_the_text_has_tvms_look():
    module = relay.parse("def @main(%x: Tensor[(1, 4), float32]) { let %y = nn.softmax(%x, axis=0); %y * 2f + %y }")
    vector = "Tensor[(1, 4), float32]"
    assert through_json(module)["main"].astext(annotate=lambda node: " /* ! */" * isinstance(node, ir.Call)) == (
        f'#[version = "0.0.5"]\nfn (%x: {vector}) -> {vector} {{\n'
        f"  let %y: {vector} = nn.softmax(%x, axis=0) /* ! */;\n"
        "  %0 = multiply(%y, 2f) /* ! */;\n"
        "  add(%0, %y) /* ! */\n}"
    )
    assert f"add(%0, %y) /* ty={vector} span=from_string:1:75 */" in module.astext()
    assert "type_key" not in samples.with_metadata().astext(show_meta_data=False)


def test_json_holds_any_node():
    x, span = relay.var("x"), ir.Span(ir.SourceName("née"), 1, 2, 3, 4)
    call = ir.Call(ir.Op.get("nn.softmax"), [x], {"axis": 0}, span=span)
    found = through_json({"nodes": [x, call, call.attrs], "span": span, "array": ndarray.array(samples.X), "": 1.5})
    variable, softmax, attrs = found["nodes"]
    assert softmax.args[0] is variable and softmax.span == found["span"] == span and attrs == call.attrs
    assert found[""] == 1.5 and np.array_equal(found["array"].numpy(), samples.X)
    assert {"type_key": "relay.attrs.SoftmaxAttrs", "attrs": {"axis": "0"}} in json.loads(save_json(call))["nodes"]
    with pytest.raises(BatonError, match="a set cannot be saved"):
        save_json([set()])


def test_json_keeps_types_but_does_not_trust_an_operators():
    module = relay.parse(samples.SOURCE)
    assert through_json(module)["main"].checked_type == module["main"].checked_type
    table = json.loads(save_json(relay.sum(relay.var("x", shape=(5,)))))
    [variable] = [node["attrs"] for node in table["nodes"] if node["type_key"] == "relay.Var"]
    table["nodes"][table["root"]]["attrs"]["_checked_type_"] = variable["type_annotation"]
    assert load_json(json.dumps(table)).checked_type == ir.TensorType(())


def test_make_node_gives_an_operator_its_attributes():
    attrs = make_node("relay.attrs.ExpandDimsAttrs", axis=1)
    call = ir.Call(ir.Op.get("expand_dims"), [relay.var("x", shape=(2, 3))], attrs)
    assert call.checked_type.shape == (2, 1, 3)
    with pytest.raises(BatonError, match="has no field axes"):
        make_node("relay.attrs.ExpandDimsAttrs", axes=1)


def test_copies():
    module = relay.parse(samples.SOURCE)
    deep, shallow = copy.deepcopy(module), copy.copy(module["main"])
    ir.assert_structural_equal(deep, module)
    assert deep["main"].body is not module["main"].body is shallow.body
    symbolic = samples.with_metadata()["main"].ret_type
    assert pickle.loads(pickle.dumps(symbolic)) == symbolic
    array = ndarray.array(samples.X)
    twin = copy.deepcopy(array)
    twin[0] = 0
    assert np.array_equal(pickle.loads(pickle.dumps(array)).numpy(), samples.X)


def test_a_module_goes_to_another_process():
    module = samples.with_metadata()
    echo = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)))"
    done = subprocess.run([sys.executable, "-c", echo], input=pickle.dumps(module), capture_output=True, check=True)
    ir.assert_structural_equal(pickle.loads(done.stdout), module)
