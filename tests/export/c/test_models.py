"""Whole models as C: their interface, control flow, faults, back ends, and what is refused."""

import itertools
import json

import numpy as np
import pytest
from compiler.passes.fuzzing import random_graph
from export.c.building import STRICT, build, call, check, run, standalone, tool
from ir.loops import looping
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.base import dims
from baton.base.errors import InputError, UnsupportedError
from baton.ops import interpreter
from baton.runtime.model import time_steps

X = relay.var("x", shape=(2, 3))
VALUES = np.arange(6, dtype="float32").reshape(2, 3) - 2


def module_of(body):
    return ir.IRModule.from_expr(body)


def parsed(text):
    return relay.parse(f'#[version = "0.0.5"]\n{text}')


@pytest.fixture
def quick_compiler(monkeypatch):
    monkeypatch.setenv("CC", tool("gcc"))
    monkeypatch.setenv("CFLAGS", " ".join([*STRICT, "-O0"]))


def has_known_sizes(graph):
    """C refuses those that depend on data."""
    return all(dims.ANY not in output.tensor_type.shape for output in graph.outputs)


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_match_the_interpreter(seed, quick_compiler):
    graph = next(filter(has_known_sizes, map(random_graph, itertools.count(seed, 5))))
    shapes = {name: array.shape for name, array in graph.inputs.items()}
    actual = baton.compile(graph.module(), target="c", shapes=shapes).run(graph.inputs)
    for (name, expected), output in zip(
        interpreter.run(graph.module(), graph.inputs).items(), graph.outputs, strict=True
    ):
        assert_close(actual[name], expected, graph.tolerances[output])


@pytest.mark.parametrize("seed", range(6))
def test_random_nests_of_loops_and_branches_match_the_interpreter(seed, quick_compiler):
    case = looping.draw(seed, depth=2)
    model = baton.compile(case.module, target="c", shapes={"x": (4,), "y": (4,)})
    expected = relay.create_executor("debug", case.module).evaluate()(**case.inputs)
    np.testing.assert_equal(list(model.run(case.inputs).values()), [array.numpy() for array in expected])
    assert all(seconds >= 0 for _, _, seconds in time_steps(model, case.inputs, 1))


def test_any_names_make_valid_c(tmp_path):
    names = [
        "int",
        "EOF",
        "arena",
        "a.b",
        "a_b",
        "A/B",
        "0",
        "",
        "温度",
        "*/ x /*",
        "??/",
        'q"\\',
        "l\n#error",
        "n" * 300,
    ]
    inputs = {name: np.int32([number, 1]) for number, name in enumerate(names)}
    params = [relay.var(name, shape=(2,), dtype="int32") for name in names]
    layers = [*names[-6:], "status culprit add_i8 NAN", "%s {}"]
    calls = [relay.divide(params[0], x) for x in params[1 : 1 + len(layers)]]
    results = [
        ir.Call(c.op, c.args, c.attrs, span=ir.Span(ir.SourceName(layer)))
        for c, layer in zip(calls, layers, strict=True)
    ]
    function = relay.Function(params, relay.Tuple(results)).with_attr("output_tensor_names", names[-len(layers) :])
    check(module_of(function), inputs, tmp_path, prefix="R")
    assert [port["name"] for port in json.loads((tmp_path / "model.json").read_text())["inputs"]] == names


def test_nested_tuples_give_inputs_constants_and_repeats(tmp_path):
    y, unused = relay.exp(X), relay.var("unused", shape=(0,))
    body = relay.Tuple([y, relay.Tuple([X, y, relay.const(3)]), relay.reshape(y, (6,))])
    check(module_of(relay.Function([X, unused], body)), {"x": VALUES, "unused": np.float32([])}, tmp_path)


def test_two_models_link_together_and_need_nothing_else(tmp_path):
    for prefix, body in {"first": relay.nn.softmax(X) + X, "second": relay.nn.softmax(X * X)}.items():
        baton.export_c(module_of(body), tmp_path / prefix, prefix=prefix)
        call(
            tool("gcc"),
            *STRICT,
            "-O1",
            "-ffreestanding",
            "-fno-stack-protector",
            "-c",
            "model.c",
            cwd=tmp_path / prefix,
        )
        symbols = [
            line.split()[-2:] for line in call(tool("nm"), tmp_path / prefix / "model.o").stdout.decode().splitlines()
        ]
        assert {name for kind, name in symbols if kind not in "tr"} == {
            f"{prefix}_{name}" for name in ("run", "status_text", "fault_value")
        }
    (tmp_path / "both.c").write_text("""
        #include <stdio.h>
        #include "first/model.h"
        #include "second/model.h"
        int main(void) {
            static union { first_arena first; second_arena second; } arena;
            float x[FIRST_INPUT_0_COUNT] = {-2, -1, 0, 1, 2, 3}, y[6], z[SECOND_OUTPUT_0_COUNT];
            if (first_run(x, y, arena.first.bytes + 1) != FIRST_STATUS_MISALIGNED) return 1;
            return first_run(x, y, &arena) || second_run(y, z, &arena) || !fwrite(z, sizeof z, 1, stdout);
        }\n""")
    call(tool("gcc"), *STRICT, "both.c", "first/model.o", "second/model.o", "-o", "both", cwd=tmp_path)
    y = relay.nn.softmax(X) + X
    [expected] = interpreter.run(module_of(relay.nn.softmax(y * y)), {"x": VALUES}).values()
    assert_close(np.frombuffer(call(tmp_path / "both").stdout, "float32").reshape(2, 3), expected)


def test_a_fault_is_a_status_that_names_the_layer(tmp_path, quick_compiler):
    inputs = {"x": np.int32([5, 6, 7]), "at": np.int64([1]), "by": np.int32([2])}
    model = onnx_model("[pick] y = Gather(x, at) [share] z = Div(y, by)", inputs, ["z"])
    description, hosted = baton.export_c(model, tmp_path, with_main=True), baton.compile(model, target="c")
    program = build(tmp_path)
    assert run(program, description, inputs) == hosted.run(inputs) == {"z": [3]}
    for change, text in ({"at": np.int64([-77])}, "index -77 is out of range"), ({"by": np.int32([0])}, "by zero"):
        done = call(program, stdin=b"".join(x.tobytes() for x in (inputs | change).values()), status=1)
        assert not done.stdout and text in done.stderr.decode() and "'pick'" in done.stderr.decode()
        with pytest.raises(InputError, match=f"{text}.*'pick'"):
            hosted.run(inputs | change)
    assert b"standard input ends" in call(program, stdin=b"123", status=1).stderr


def test_a_float_network_matches_onnxruntime_in_the_memory_of_two_activations(tmp_path):
    rng, inputs = np.random.default_rng(0), {"x": np.random.default_rng(1).standard_normal((1, 3, 16, 16), "float32")}
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 3, 3), "w4": (512, 5)}
    model = onnx_model(
        """a = Conv<pads=[1,1,1,1]>(x, w1) b = Relu(a) c = Conv<pads=[1,1,1,1], group=8>(b, w2)
        d = Conv<pads=[1,1,1,1]>(c, w3) e = Add(d, b) f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)
        g = Flatten(f) y = MatMul(g, w4)""",
        inputs,
        ["y"],
        {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()},
    )
    assert_close(standalone(model, inputs, tmp_path)["y"], run_onnxruntime(model, inputs)["y"])
    description = json.loads((tmp_path / "model.json").read_text())
    assert description["weight_bytes"] == 4 * sum(map(np.prod, shapes.values()))
    assert description["arena_bytes"] == 4 * (2 * 16 * 16 * 8 + 2 * 72)  # And two patches.


class Scaler(baton.CBackend):
    """Each of its subgraphs declares the same names."""

    name = "scaler"
    operators = ("negative",)
    flags = ("-DLIMIT=100",)

    def source(self, subgraph):
        text = f"""
            #include <stdint.h>
            #define COUNT {np.prod(subgraph.inputs[0].shape)}
            typedef struct pair {{ float a, b; }} pair;
            typedef float (*function)(pair);
            enum {{ FINE, TOO_LARGE = 7 }};
            static const char note[] = "static }} int hidden;", other = ';';
            static float add_i32(pair p) {{ return p.a * p.b + (note[0] == other); }}
            static function __attribute__((unused)) table[1] = {{add_i32}};
            static int32_t (*pointer)(void);
            int32_t BATON_ENTRY(const void *const *inputs, void *const *outputs, const void *const *weights,
                                const int64_t *sizes, void *workspace) {{
                float *kept = workspace;
                for (int i = 0; i < COUNT; i++) {{
                    if ((kept[i] = ((const float *)inputs[0])[i]) > LIMIT) return TOO_LARGE;
                    ((float *)outputs[0])[i] = table[0]((pair){{kept[i], *(const float *)weights[0]}});
                }}
                return sizes[0] == 2 && !pointer ? FINE : 1;
            }}"""
        return baton.CSource(text, [np.float32([-1])], 24)


def test_the_c_of_back_ends_is_part_of_the_file(tmp_path, quick_compiler):
    total = X + X
    y = relay.sum(relay.negative(relay.exp(relay.negative(total * X))), 1) + relay.sum(relay.tanh(total), 1)
    parts = baton.partition(module_of(y), [Scaler(), "ccompiler"])
    description = baton.export_c(parts, tmp_path, with_main=True)
    assert [step["operators"] for step in description["steps"]].count(["scaler"]) == 2
    [actual] = run(build(tmp_path, "-O2", *description["compiler_flags"]), description, {"x": VALUES}).values()
    assert_close(actual, *interpreter.run(module_of(y), {"x": VALUES}).values())
    with pytest.raises(InputError, match="returned the status 7"):
        baton.compile(parts, target="c").run({"x": VALUES * 100})
    with pytest.raises(UnsupportedError, match="'onnxruntime', is not a"):
        baton.export_c(baton.partition(module_of(y), ["onnxruntime"]), tmp_path)


HEAPS = {
    "closures": """def @main(%c: bool, %x: float32) {
        let %f = if (%c) { fn (%y: float32) { %x + %y } } else { fn (%z: float32) { %z } }; %f(%x) }""",
    "closures: it takes or gives": "def @main(%x: float32) { fn (%y: float32) { %x + %y } }",
    "algebraic data types": """type Box { Full(float32), Empty }
        def @main(%x: float32) { match (Full(%x)) { Full(%y) => %y, Empty => %x } }""",
    "references": """def @main(%c: bool, %x: float32) {
        let %r = ref(%x); let %_ = if (%c) { ref_write(%r, %x + %x) } else { () }; ref_read(%r) }""",
    "recursion": """def @f(%n: int32) -> int32 { if (%n < 2) { 1 } else { %n * @f(%n - 1) } }
        def @main(%n: int32) { @f(%n) }""",
    "unbounded shapes: the size of a tensor depends on the data": "def @main(%x: Tensor[(4), bool]) { argwhere(%x) }",
    r"unbounded shapes: input 'x'.*x:\[1,3\]": "def @main(%x: Tensor[(?, 3), float32]) { %x }",
}


@pytest.mark.parametrize("reason", HEAPS)
def test_a_model_that_needs_a_heap_is_refused(reason, tmp_path):
    with pytest.raises(UnsupportedError, match=f"no heap.*{reason}"):
        baton.export_c(parsed(HEAPS[reason]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_commands(command_line, tmp_path, monkeypatch, quick_compiler):
    (tmp_path / "m.relay").write_text('#[version = "0.0.5"]\ndef @main(%x: Tensor[(?, 3), float32]) { %x * %x }')
    np.savez(tmp_path / "in.npz", x=VALUES)
    fixed = "compile m.relay --target c --input-shapes x:[2,3]"
    assert command_line(f"{fixed} -o deep/c --prefix kws --with-main")[0] == 0
    assert sorted(path.name for path in (tmp_path / "deep/c").iterdir()) == [
        "main.c",
        "model.c",
        "model.h",
        "model.json",
    ]
    assert (
        "int32_t kws_run(const float *in_x, float *out_out0, void *arena);" in (tmp_path / "deep/c/model.h").read_text()
    )
    assert command_line(f"{fixed} -o m.baton")[0] == command_line("run m.relay --target c --check")[0] == 0
    for model in ("m.relay --target c", "m.baton"):
        assert command_line(f"run {model} -i in.npz -o out.npz")[0] == 0
        np.testing.assert_equal(np.load(tmp_path / "out.npz")["out0"], VALUES**2)
    assert command_line(f"{fixed} -o new/c --dump-code relay")[0] == 0 and (tmp_path / "new/c.relay").exists()
    monkeypatch.setenv("CFLAGS", "-DNAME='x")
    assert "CFLAGS" in command_line("run m.relay --target c")[2]
    monkeypatch.setenv("CC", "no-such-compiler")
    for line, status, complaint in [
        ("run m.relay --target c", 1, "needs a C compiler"),
        ("compile m.relay --target c -o c", 1, "--input-shapes"),
        (f"{fixed} -o c --tuning-records none.json", 1, "cannot read none.json"),
        ("tune m.relay --target c -o records.json", 1, "nothing to tune"),
        (f"{fixed} -o in.npz", 1, "this is a file"),
        (f"{fixed} -o c --prefix 2fast", 1, "cannot start a C name"),
        ("compile m.relay -o m.baton --with-main", 2, "--target c"),
    ]:
        code, _, errors = command_line(line)
        assert code == status and complaint in errors


def test_a_compiled_file_counts_the_weights_in_its_c(command_line, tmp_path, quick_compiler):
    baton.compile(module_of(X * relay.const(VALUES)), target="c").save(tmp_path / "m.baton")
    assert "Weights      24 B" in command_line("inspect m.baton")[1]


def test_main_takes_neither_fewer_bytes_nor_more(tmp_path):
    baton.export_c(module_of(-X), tmp_path, with_main=True)
    program = build(tmp_path, "-O0")
    for size, complaint in ((23, b"ends within the 24 bytes"), (25, b"goes on after the 24 bytes")):
        done = call(program, stdin=bytes(size), status=1)
        assert complaint in done.stderr and not done.stdout


def test_a_failure_replaces_no_file_and_the_users_main_is_spared(tmp_path):
    def attempt(message):
        before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
        with pytest.raises(baton.BatonError, match=message):
            baton.export_c(module_of(X + X), tmp_path, prefix="new", with_main=True)
        assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before

    for _ in range(2):
        baton.export_c(module_of(-X), tmp_path, with_main=True)
    (tmp_path / "model.json").unlink()
    (tmp_path / "model.json").mkdir()
    attempt(r"cannot write .*model\.json")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    attempt(r"main\.c would destroy")
