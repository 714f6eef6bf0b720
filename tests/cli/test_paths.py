"""No command loses a file that it reads or writes, or takes native code for data."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, random_array

import baton
from baton.compiler import driver

RANDOM = np.random.default_rng(0)
X, W = random_array(RANDOM, (2, 8)), random_array(RANDOM, (8, 8))

# Each ends in an option that takes the name of a file to write.
WRITERS = [
    "run net.onnx -i in.npz -o",
    "compile net.onnx -o",
    "compile net.onnx --target c -f mlf -o",
    "tune net.onnx -o",
    "partition net.onnx --backend onnxruntime -o",
    "partition net.onnx --backend onnxruntime --report",
    "calibrate net.onnx --data samples -o",
    "calibrate net.onnx --data samples --report",
    "quantize net.onnx --data samples -o",
    "quantize net.onnx --data samples --report",
]


@pytest.fixture
def command(command_line):
    model = onnx_model("y = MatMul(x, w)", {"x": X}, ["y"], {"w": W})
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("samples").mkdir()
    for name in ("in.npz", "samples/a.npz", "samples/b.npz"):
        np.savez(name, x=X)
    return command_line


def symlink(source, name):
    with suppress(OSError):
        Path(name).symlink_to(source)
    if not Path(name).is_symlink():
        pytest.skip("this system lets no symbolic link be made")


@pytest.fixture
def refusal(command, monkeypatch):
    """The message of a command that has to fail with nothing compiled and no file changed."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def refuse(line):
        before = contents()
        with monkeypatch.context() as patch:
            patch.setattr(driver, "plan_graph", lambda *_, **__: pytest.fail("the work began"))
            status, _, errors = command(line)
        assert status == 1 and contents() == before
        return errors

    return refuse


@pytest.mark.parametrize("line", WRITERS)
@pytest.mark.parametrize("link", [symlink, os.link])
def test_no_name_for_an_input_is_written(refusal, line, link):
    np.savez("params.npz")
    sources = ["net.onnx", "weights", "params.npz"]
    sources += ["samples/b.npz"] * ("samples" in line) + ["in.npz"] * ("in.npz" in line)
    for number, source in enumerate(sources):
        link(source, name := f"alias{number}.baton")
        errors = refusal(f"{line} {name} --params params.npz")
        assert f"would destroy {Path(source)}" in errors or (link is symlink and "promises data" in errors)


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("compile net.onnx -o samples/../weights", "weights"),
        ("calibrate net.onnx --data samples -o samples/a.npz", "samples/a.npz"),
        ("calibrate net.onnx --data in.npz --report in.npz", "in.npz"),
        ("compile net.onnx --tuning-records records -o records", "records"),
        ("run net.onnx -i in.npz --tuning-records records -o records", "records"),
        ("compile net.onnx --calibration records -o records", "records"),
        ("partition net.onnx --backend onnxruntime --calibration records --report records", "records"),
        ("compile net.relay -o net --dump-code ll,relay", "net.relay"),
        ("compile net.relay --target c -o net --dump-code relay", "net.relay"),
        ("compile model.json --target c -o .", "model.json"),
        ("compile net.onnx -o mine.so", "a file that Baton did not write"),
        ("compile net.onnx --target c --with-main -o .", "a file that Baton did not write"),
    ],
)
def test_each_option_and_side_file_is_covered(refusal, line, source):
    for name in ("net.relay", "model.json", "mine.h", "main.c"):
        Path(name).write_text("def @main(%x: Tensor[(2), float32]) { %x }")
    Path("records").touch()
    assert f"would destroy {Path(source)}" in refusal(line)


@pytest.mark.parametrize(
    "start",
    [
        "partition net.onnx --backend onnxruntime",
        "calibrate net.onnx --data samples",
        "quantize net.onnx --data in.npz",
    ],
)
def test_one_output_does_not_replace_another(refusal, start):
    symlink("out.json", "link")
    for report in ("out.json", "samples/../out.json", "link"):
        assert "are the same file" in refusal(f"{start} -o out.json --report {report}")
    Path("out.json").touch()
    Path("twin").hardlink_to("out.json")
    assert "are the same file" in refusal(f"{start} -o out.json --report twin")


def test_saved_tensors_keep_clear_of_the_samples_and_the_other_outputs(refusal):
    Path("tensors").mkdir()
    start = "calibrate net.onnx --data samples --backend onnxruntime --save-tensors"
    assert "mixed with the samples" in refusal(f"{start} samples")
    assert "overwrite each other" in refusal(f"{start} tensors -o tensors/000001.npz")
    assert "overwrite each other" in refusal(f"{start} new --report new")


def test_outputs_may_replace_earlier_ones_lie_among_the_samples_or_be_thrown_away(command):
    for outputs in ["-o samples/ranges.json --report page.html"] * 2 + [f"-o {os.devnull} --report {os.devnull}"]:
        assert command(f"calibrate net.onnx --data samples {outputs}")[0] == 0
    assert baton.Calibration.load("samples/ranges.json").samples == 2


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "m.pt2", "m.relay", "m.json", "m.baton.ONNX", "m.npz"])
def test_native_code_is_not_written_under_the_name_of_data(refusal, name):
    symlink(name, "link.baton")
    for line in (f"compile net.onnx -o {name}", "partition net.onnx --backend onnxruntime -o link.baton"):
        assert "promises data" in refusal(line)


def test_native_code_is_opened_only_under_its_own_names(command, refusal):
    assert "only once its name ends in .baton" in command("compile net.onnx -o blob")[2]
    for name in ("m.baton", "m.so", "m.tar", "m.onnx", "m.baton.tflite"):
        symlink("blob", name)
    for name in ("m.baton", "m.so", "m.tar"):
        assert command(f"run {name} -i in.npz -o out.npz")[0] == 0
        assert_close(np.load("out.npz")["y"], X @ W)
    for name in ("blob", "m.onnx", "m.baton.tflite"):
        for line in (f"run {name}", f"bench {name}", f"inspect {name}", f"compile {name} -o new.baton"):
            assert "if you trust the file, rename it" in refusal(line)
