"""`tvmc`'s steps, as Python calls and as flags."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, random_array, run_onnxruntime
from transforms.tuning.models import configs_used, narrow_knobs, scripted, wide_wins

import baton
from baton import relay, tvmc
from baton.base.target import parse
from baton.relay.backend import Executor, Runtime
from baton.relay.backend.aot import library_of
from baton.tvmc.target import resolve

RNG = np.random.default_rng(0)
X = random_array(RNG, (2, 16))
LAYER = onnx_model("y = MatMul(x, w)", {"x": (X.dtype, ("n", 16))}, ["y"], {"w": random_array(RNG, (16, 24))})
[Y] = run_onnxruntime(LAYER, {"x": X}).values()


@pytest.fixture
def model(tmp_path):
    onnx.save(LAYER, tmp_path / "layer.onnx")
    return tvmc.load(tmp_path / "layer.onnx", shape_dict={"x": [2, 16]})


def test_load_tune_save_compile_and_run(model, tmp_path, monkeypatch):
    narrow_knobs(monkeypatch, [0, 4])
    measurer, used = scripted(monkeypatch, wide_wins), configs_used(monkeypatch)
    records = baton.TuningRecords.load(tvmc.tune(model, "llvm"))
    [choice] = records.best().values()
    assert choice.config["vectors"] == 4 and len(measurer.asked) == 2
    model.save(tmp_path / "saved.tar")
    again = tvmc.TVMCModel(model_path=tmp_path / "saved.tar")
    assert baton.TuningRecords.load(again.default_tuning_records_path()) == records
    package = tvmc.compile(again, "llvm")
    assert used[-1] == choice.config
    del again  # The package is in its folder.
    result = tvmc.run(package, "cpu", inputs={"x": X}, benchmark=True, repeat=2, number=1)
    assert_close(result.get_output("output_0"), Y)
    result.save(tmp_path / "results")
    assert len(result.times.results) == 2 and list(np.load(tmp_path / "results.npz")) == ["output_0"]


def test_tuning_goes_on_from_prior_records_and_they_overrule_nothing(model, tmp_path, monkeypatch):
    narrow_knobs(monkeypatch, [0, 4])
    measurer = scripted(monkeypatch, wide_wins)
    prior, path = tvmc.tune(model, "llvm", tmp_path / "prior.json"), tmp_path / "new.json"
    earlier = baton.TuningRecords.load(prior)
    path.write_text("# Mine.\n")
    measurer.asked.clear()
    assert baton.TuningRecords.load(tvmc.tune(model, "llvm", path, prior)) == earlier and not measurer.asked
    assert path.read_text().startswith("# Mine.\n")

    withdrawn = baton.TuningRecords([*earlier, *(replace(choice, config={}) for choice in earlier.best().values())])
    withdrawn.save(path)
    assert baton.TuningRecords.load(tvmc.tune(model, "llvm", path, prior)) == withdrawn and not withdrawn.best()
    with pytest.raises(tvmc.TVMCException, match="cannot read"):
        tvmc.tune(model, "llvm", path, tmp_path / "none.json")


@pytest.mark.parametrize(("trials", "seconds"), [(1, 10), (200, 50), (10000, 600)])
def test_trials_become_a_budget(model, monkeypatch, trials, seconds):
    budgets = []
    monkeypatch.setattr("baton.transforms.tuning.tune.tune", lambda module, budget, **_: budgets.append(budget))
    tvmc.tune(model, "llvm", trials=trials)
    assert budgets == [seconds]


def test_a_package_opens_again_and_in_the_command(model, tmp_path, command_line):
    tvmc.compile(model, "llvm", package_path=tmp_path / "module.tar", dump_code="relay, ll")
    assert (
        "def @main" in (tmp_path / "module.tar.relay").read_text()
        and "define" in (tmp_path / "module.tar.ll").read_text()
    )
    assert not tvmc.run(tvmc.TVMCPackage(tmp_path / "module.tar"), "cpu", fill_mode="zeros").outputs["output_0"].any()
    np.savez(tmp_path / "in.npz", x=X)
    status, output, _ = command_line(
        "run module.tar --inputs in.npz --device cpu --print-top 2 --print-time --repeat 2 --number 3"
    )
    assert status == 0 and f"\n{Y.argmax()}: " in output and "over 6 runs" in output


@pytest.mark.skipif(not shutil.which("cc"), reason="linking needs a C compiler")
def test_packages_for_c_programs(model, tmp_path):
    choices = {"executor": Executor("aot"), "runtime": Runtime("crt"), "pass_context_configs": ["tir.usmp.enable=1"]}
    archive = tvmc.compile(model, "c", output_format="mlf", package_path=tmp_path / "model.tar", **choices)
    library = tvmc.compile(model, "llvm", package_path=tmp_path / "model.so")
    assert (archive.type, library.type) == ("mlf", "so") and "model_run" in (tmp_path / "model.h").read_text()
    with pytest.raises(baton.BatonError, match="for a program in C"):
        tvmc.run(archive, "cpu")
    assert_close(tvmc.run(tvmc.compile(model, "c", **choices), "cpu", inputs={"x": X}).outputs["output_0"], Y)


def test_what_cannot_be_done_is_named(model, tmp_path, command_line):
    package = tvmc.compile(tvmc.TVMCModel(relay.Function([x := relay.var("x", shape=(1,))], x), {}), "llvm")
    refusals = {
        "does not read 'keras'": lambda: tvmc.load(tmp_path / "layer.onnx", "keras"),
        "no RPC": lambda: tvmc.run(package, "cuda"),
        "no input 'y'": lambda: tvmc.run(package, "cpu", inputs={"y": X}),
        "not a tar archive": lambda: tvmc.TVMCModel(model_path=tmp_path / "layer.onnx"),
    }
    for message, attempt in refusals.items():
        with pytest.raises(tvmc.TVMCException, match=message):
            attempt()
    for flags in ("-f mlf", "--target c -f mlf --executor graph", "--runtime other"):
        assert command_line(f"compile layer.onnx -o out.tar {flags}")[0] == 2


def test_tvms_module_paths():
    program = """
import baton.compat; baton.compat.install()
import tvm.micro.testing.aot_test_utils, tvm.testing.aot
from tvm.driver import tvmc
from tvm.driver.tvmc.model import TVMCPackage
assert tvmc.compile is baton.tvmc.compile and tvmc.compiler.compile_model is tvmc.compile
x = tvm.relay.var("x", shape=(2,))
executor = tvm.relay.backend.Executor("aot")
with tvm.transform.PassContext(3, config={"tir.disable_vectorize": True, "tir.usmp.enable": True}):
    built = tvm.relay.build(tvm.IRModule.from_expr(-x), tvm.target.target.micro("host"), executor=executor)
assert "tvmgen_default_run" in built.lib.get_source()
assert tvm.micro.export_model_library_format and tvm.runtime.executor.AotModule and tvm.testing.aot.AOTTestModel
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("text", "options", "features"),
    [
        ("cmsis-nn,c", {}, ("dsp",)),
        ("cmsis-nn -mcpu=cortex-m55, c", {}, ("dsp", "mve")),
        ("cmsis-nn,c", {"c": {"mcpu": "cortex-m0"}}, ()),
        ("llvm -device=arm_cpu -mtriple=aarch64-linux-gnu -mattr=+v8.2a,+dotprod", {}, ("neon", "dotprod")),
    ],
)
def test_targets_as_commands_spell_them(text, options, features):
    assert parse(str(resolve(text, options))).features == features


def test_a_library_that_baton_lacks_is_refused():
    with pytest.raises(tvmc.TVMCException, match="ethos-u,c"):
        resolve("ethos-u -accelerator_config=ethos-u55-256, cmsis-nn, c")


def test_an_archive_names_outputs_as_tvm_does(model):
    def names(main):
        built = relay.build(main, "c", executor=Executor("aot", {"interface-api": "c", "unpacked-api": True}))
        metadata = built.executor_codegen_metadata
        assert metadata.inputs == ["x"] and metadata.output_tensor_types[0].concrete_shape == (2, 24)
        assert built.function_metadata["__tvm_main__"].io_sizes == {built.target[0]: 4 * 2 * (16 + 24)}
        return metadata.outputs, list(library_of(built).metadata["memory"]["functions"]["main"][0]["outputs"])

    main = model.mod["main"]
    assert names(main) == (["output"], ["output"])
    assert names(main.with_attr("output_tensor_names", ["y"])) == (["y"], ["y"])
    assert names(main.with_attr("output_tensor_names", ["y:0"])) == (["y_0"], ["y:0"])
    assert names(relay.Function(main.params, relay.Tuple([main.body]))) == (["output"], ["output0"])
    assert list(baton.compile(model.mod).run({"x": X})) == ["y"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_loads_by_its_suffix(tmp_path):
    torch = pytest.importorskip("torch")
    net = torch.nn.Linear(16, 3)
    torch.jit.trace(net, torch.from_numpy(X)).save(tmp_path / "net.pth")
    assert isinstance(tvmc.frontends.guess_frontend("net.pth"), tvmc.frontends.PyTorchFrontend)
    loaded = tvmc.load(tmp_path / "net.pth", shape_dict={"x": X.shape}, use_parser_friendly_name=True)
    result = tvmc.run(tvmc.compile(loaded, "llvm"), inputs={"x": X})
    assert_close(result.outputs["output_0"], net(torch.from_numpy(X)).detach().numpy())
