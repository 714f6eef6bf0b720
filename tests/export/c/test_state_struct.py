"""State in C and in shared libraries, against onnxruntime with the outputs fed back by hand."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from export.c.building import STRICT, build, call, tool
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir, relay
from baton.frontends.state import declare_state
from baton.ir.state import State, with_state
from baton.relay.backend import Executor, aot, library_format

rng = np.random.default_rng(0)
F = "float32"
TOTALS = onnx_model(
    "total_next = Add(total, i) picked = Gather(table, i) y = Add(total_next, picked)",
    {"i": ("int64", []), "total": ("int64", [])},
    ["y", "total_next"],
    {"table": np.int64([0, 0, 100])},
)
FAILS_ONCE = """
#include "model.h"
#define RUN(value) (i = value, model_run(&i, &y, &state ARENA))
int main(void) {
    int64_t i, y;
    model_state state;
    model_reset(&state);
    if (RUN(1) || y != 1 || RUN(2) || y != 103) return 1;
    if (!RUN(7) || RUN(1) || y != 4) return 2;
    model_reset(&state);
    return RUN(1) || y != 1;
}
"""


def floats(*shape):
    return rng.standard_normal(shape).astype(F)


def delay_line():
    """The old values are read after the new ones are written, one output feeds two inputs, and none starts at 0."""
    x, a, b, c, d = (ir.var(name, shape=(2, 3)) for name in "xabcd")
    main = ir.Function([a, x, b, c, d], ir.Tuple([x, relay.nn.softmax(a) + b * c - d, a + d]))
    starts = {"a": np.float32(2), "b": floats(3), "c": floats(2, 1), "d": floats(2, 3)}
    outputs = {"a": "out0", "b": "out2", "c": "out2", "d": "out0"}
    return with_state(
        ir.IRModule({"main": main}), (State(name, outputs[name], starts[name]) for name in starts)
    ), starts


def delayed(xs, a, b, c, d):
    for x in xs:
        powers = np.exp(np.broadcast_to(a, x.shape))
        yield powers / powers.sum(-1, keepdims=True) + b * c - d
        a, b, c, d = x, a + d, a + d, x


def test_main_runs_for_as_long_as_there_are_inputs(tmp_path):
    (module, starts), xs = delay_line(), floats(4, 2, 3)
    description = baton.export_c(module, tmp_path, with_main=True)
    assert [[port["name"] for port in description[side]] for side in ("inputs", "outputs", "state")] == [
        ["x"],
        ["out1"],
        list("abcd"),
    ]
    printed = call(program := build(tmp_path), stdin=xs.tobytes()).stdout
    assert_close(np.frombuffer(printed, F).reshape(xs.shape), np.float32([*delayed(xs, **starts)]))
    assert b"ends within" in call(program, stdin=xs.tobytes()[:-1], status=1).stderr


def test_a_state_that_nothing_reads_again_takes_no_arena(tmp_path):
    x, old = ir.var("x", shape=(1, 64)), ir.var("old", shape=(99, 64))
    total = relay.sum(old, 0)
    module = ir.IRModule({"main": ir.Function([x, old], ir.Tuple([total, relay.broadcast_to(total + x, (99, 64))]))})
    description = baton.export_c(module, tmp_path, with_main=True, state={"old": "out1"})
    assert description["arena_bytes"] < 99 * 64
    xs = floats(3, 1, 64)
    printed = np.frombuffer(call(build(tmp_path), stdin=xs.tobytes()).stdout, F).reshape(3, 64)
    assert_close(printed, np.float32([0 * xs[0, 0], 99 * xs[0, 0], 99 * (99 * xs[0, 0] + xs[1, 0])]))


@pytest.mark.parametrize("form", ["source", "library"])
def test_a_run_that_fails_leaves_the_state(tmp_path, form):
    (tmp_path / "main.c").write_text(FAILS_ONCE)
    if form == "source":
        baton.export_c(TOTALS, tmp_path, state="auto")
        rest = ["-DARENA=, &(model_arena){{0}}", "model.c"]
    else:
        tool("cc"), baton.export_shared_library(TOTALS, tmp_path / "model.so", state="auto")
        rest = ["-DARENA=", "model.so", "-Wl,-rpath,$ORIGIN"]
    call(tool("gcc"), *STRICT, "main.c", *rest, "-o", "main", cwd=tmp_path)
    call(tmp_path / "main")


def test_an_archive_for_microtvm_keeps_its_own(tmp_path):
    options = {"interface-api": "c", "unpacked-api": True}
    built = relay.build(
        declare_state(baton.load(TOTALS), "auto"), "c", executor=Executor("aot", options), runtime="crt"
    )
    for name, content in library_format.contents([aot.library_of(built)]).items():
        (tmp_path / name.rpartition("/")[2]).write_bytes(content)
    (tmp_path / "main.c").write_text("""
        #include "tvmgen_default.h"
        static int64_t i = 1, y;
        static int64_t next(void) {
            struct tvmgen_default_inputs inputs = {&i};
            return tvmgen_default_run(&inputs, &(struct tvmgen_default_outputs){&y}) ? -1 : y;
        }
        int main(void) { return next() != 1 || next() != 2 || (tvmgen_default_reset(), next() != 1); }
    """)
    call(tool("gcc"), *STRICT, "main.c", "default_lib0.c", "default_lib1.c", "-o", "main", cwd=tmp_path)
    call(tmp_path / "main")


def library(module, folder, **options):
    tool("cc")
    baton.export_shared_library(module, folder / "model.so", **options)
    return ctypes.CDLL(folder / "model.so"), ctypes.create_string_buffer(1024)


def test_a_library_starts_from_the_initial_values(tmp_path):
    (module, starts), xs, y = delay_line(), floats(4, 2, 3), floats(2, 3)
    model, state = library(module, tmp_path)
    model.model_reset(state)
    for x, expected in zip(xs, delayed(xs, **starts), strict=True):
        assert model.model_run(x.ctypes, y.ctypes, state) == 0
        assert_close(y, expected.astype(F))


def test_threads_take_turns_on_one_state(tmp_path):
    model, state = library(TOTALS, tmp_path, state="auto")

    def add_one(_):
        model.model_run(np.ones((), "int64").ctypes, (y := np.zeros((), "int64")).ctypes, state)
        return int(y)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add_one, range(2000))) == list(range(1, 2001))


GROWING = onnx_model(
    "present = Concat<axis=1>(past, x) y = Neg(present)",
    {"x": (F, ["batch", "new", 3]), "past": (F, ["batch", "old", 3])},
    ["y", "present"],
)


def test_a_librarys_state_grows(tmp_path):
    model, state = library(GROWING, tmp_path, state="auto")
    for batch in (2, 1):
        past = floats(batch, 0, 3)
        for length in (4, 1, 30, 0, 1):
            x, sizes = floats(batch, length, 3), (ctypes.c_int64(batch), ctypes.c_int64(length))
            expected, past = run_onnxruntime(GROWING, {"x": x, "past": past}).values()
            model.model_output_0_shape(state, *sizes, (shape := np.zeros(3, "int64")).ctypes)
            y = floats(*shape)
            assert model.model_run(x.ctypes, y.ctypes, state, *sizes) == 0
            np.testing.assert_array_equal(y, expected)
        model.model_status_text.restype = ctypes.c_char_p
        status = model.model_run(x.ctypes, y.ctypes, state, ctypes.c_int64(3), ctypes.c_int64(0))
        assert b"not those of the state" in model.model_status_text(status)
        model.model_reset(state)


def test_c_refuses_a_state_that_grows(tmp_path):
    with pytest.raises(baton.BatonError, match="its state 'past' grows"):
        baton.export_c(GROWING, tmp_path, state="auto")
