import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import onnx_model

import baton


def test_many_threads_may_call_one_model(model, check):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda iteration: check(model, 1 + 7 * iteration % 400), range(300)))


def test_results_are_the_callers_to_keep(model):
    first = model.run({"x": np.ones((3, 96), "float32")})["y"]
    kept = first.copy()
    model.run({"x": np.zeros((3, 96), "float32")})
    np.testing.assert_array_equal(first, kept)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_threads(model, check):
    check(model, 500)
    if (child := os.fork()) == 0:
        status = 1
        try:
            check(model, 500)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.ndarray.tolist, lambda x: x.astype("float64"), lambda x: x.astype(">f4")],
    ids=["fortran", "list", "float64", "big-endian"],
)
def test_inputs_are_converted(model, convert):
    x = np.random.default_rng(0).standard_normal((5, 96)).astype("float32")
    np.testing.assert_array_equal(model.run({"x": convert(x)})["y"], model.run({"x": x})["y"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": np.zeros((1, 96))}, r"missing input 'x' \(float32\[rows, 96\]\); given: 'z'"),
        ({"x": np.zeros((2, 95))}, r"'x' has shape \[2, 95\], and the model expects \[rows, 96\]"),
        ({"x": np.zeros(96)}, r"'x' has shape \[96\]"),
        ({"x": np.full((1, 96), "a")}, "'x' holds str"),
        ([np.zeros((1, 96))], "must be a dict"),
    ],
)
def test_bad_inputs_are_named(model, inputs, message):
    with pytest.raises(baton.BatonError, match=message):
        model.run(inputs)


def test_an_unknown_input_is_a_warning(model):
    with pytest.warns(UserWarning, match="no input named 'extra'"):
        model.run({"x": np.zeros((1, 96), "float32"), "extra": 1})


def test_a_bad_index_names_its_layer_and_leaves_the_model_usable():
    table = np.arange(12, dtype="float32").reshape(4, 3)
    model = baton.compile(onnx_model("[lookup] y = Gather(t, i)", {"i": ("int64", [2])}, ["y"], {"t": table}))
    with pytest.raises(baton.BatonError, match=r"7.*'lookup'"):
        model.run({"i": [0, 7]})
    np.testing.assert_array_equal(model.run({"i": [-1, 1]})["y"], table[[-1, 1]])


@pytest.mark.parametrize("threads", [0, -1, 2.5, "2"])
def test_bad_thread_counts_are_refused(network, threads):
    with pytest.raises(baton.BatonError, match="threads must be a whole number"):
        baton.compile(network, threads=threads)


def test_the_public_modules_need_no_import_of_their_own():
    program = "import baton; baton.relay.var, baton.onnx_backend.prepare, baton.compat.install"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_saved_model_runs_without_the_compiler(model, tmp_path):
    model.save(tmp_path / "m.baton")
    program = (
        "import sys, baton, numpy; baton.load_compiled(sys.argv[1]).run({'x': numpy.zeros((1, 96))});"
        "assert not {'onnx', 'baton.ir', 'baton.compiler'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "m.baton"]).returncode == 0
