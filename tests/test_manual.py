"""The manual's programs and commands run: each page's in order, in a folder with small stand-ins for its files."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import onnx
import pytest
from export.c.building import tool
from support import ROOT, onnx_model, random_array

import baton
from baton.base.cores import CORES

PAGES = {path.stem: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

LEFT_OUT = {
    "pip install . && baton demo": "it downloads; .ci/run runs it",
    "pip install ": "it downloads",
    "sudo apt-get install ": "it downloads",
    "python benchmarks/": "a benchmark takes minutes, and most download their models",
}
BUDGET = r"(seconds[ =])\d+"  # Of a tuning run. Shortening it is the one change made to a block.

MODULES = {"models": ["torch"], "training": ["torch"]}
PROGRAMS = {
    "state": ["cc"],
    "deployment": ["cc", "aarch64-linux-gnu-gcc", "qemu-aarch64"],
    "embedded": ["cc", "make", "arm-none-eabi-gcc", "qemu-system-arm"],
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    """A process for each program and each shell command, so that none relies on what another imported."""
    for language, text in blocks(page):
        assert language in ("python", "sh", "c", "toml", "text")
        shortened = re.sub(BUDGET, r"\g<1>2", text)
        if language == "python":
            yield [sys.executable, "-c", shortened]
        elif language == "sh":
            lines = shortened.replace("\\\n", "").splitlines()
            yield from (["bash", "-eo", "pipefail", "-c", line] for line in lines if not line.startswith((*LEFT_OUT,)))


def save_model(path, nodes, shape, **weights):
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(0.1, 1, size).astype("float32") for name, size in weights.items()}
    onnx.save(onnx_model(nodes, {"x": ("float32", shape)}, ["y"], arrays), path)


def classifier(folder):
    nodes = """
        c = Conv<strides=[8, 8]>(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) m = MatMul(f, v)
        y = Softmax(m)"""
    save_model(folder / "model.onnx", nodes, (1, 3, 224, 224), w=(8, 3, 3, 3), v=(8, 10))
    images = random_array(np.random.default_rng(0), (4, 3, 224, 224))
    (folder / "samples").mkdir()
    for number, image in enumerate(images):
        np.savez(folder / f"samples/{number}.npz", x=image[None])
    np.savez(folder / "in.npz", x=images[:1])
    np.savez(folder / "test.npz", x=images, labels=np.arange(4))


def convolution(folder):
    nodes = "c = Conv<pads=[1, 1, 1, 1]>(x, w) n = BatchNormalization(c, s, b, m, v) y = Relu(n)"
    save_model(folder / "conv.onnx", nodes, (1, 64, 56, 56), w=(64, 64, 3, 3), s=64, b=64, m=64, v=64)


def save_keyword_spotter(path):
    from frontends.tflite.building import Op, T, build, fixed

    weight = fixed(random_array(np.random.default_rng(0), (12, 490), "int8"), "int8", scale=0.01)
    features, scores = T((1, 490), "int8", scale=0.5), T((1, 12), "int8", scale=0.5)
    path.write_bytes(build(Op("FULLY_CONNECTED", [features, weight, None], [scores], ("FullyConnected", {}))))


def library(folder):
    save_model(folder / "model.onnx", "y = MatMul(x, w)", ("batch", 64), w=(64, 96))
    save_keyword_spotter(folder / "model.tflite")
    (folder / "main.c").write_text(dict(blocks("deployment"))["c"])


def firmware(folder):
    classifier(folder)
    save_keyword_spotter(folder / "kws_ref_model.tflite")
    shutil.copytree(ROOT / "examples/firmware", folder / "examples/firmware", ignore=shutil.ignore_patterns("build"))


def accelerator(folder):
    classifier(folder)
    shutil.copy(ROOT / "examples/int8_backend.py", folder)


def tvm_scripts(folder):
    classifier(folder)
    (folder / "script.py").write_text("from tvm import relay\nassert relay.var('x').name_hint == 'x'\n")
    (folder / "build.sh").write_text("python script.py\n")
    (folder / "test_script.py").write_text("def test_script():\n    import script\n")


def stream(folder):
    inputs = dict.fromkeys("xh", ("float32", (1, 16)))
    onnx.save(onnx_model("new_h = Add(h, x) y = Tanh(new_h)", inputs, ["y", "new_h"]), folder / "stream.onnx")
    (folder / "main.c").write_text(dict(blocks("state"))["c"])


STAND_INS = {
    "state": stream,
    "architecture": convolution,
    "deployment": library,
    "embedded": firmware,
    "offload": accelerator,
    "relay": tvm_scripts,
}


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, tmp_path):
    for name in MODULES.get(page, ()):
        pytest.importorskip(name)
    for name in PROGRAMS.get(page, ()):
        tool(name)
    STAND_INS.get(page, classifier)(tmp_path)
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    for command in commands(page):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    if page == "architecture":
        dumped = [path.stem.split("_", 1)[1] for path in sorted(tmp_path.glob("passes/*"))]
        assert dumped == re.findall(r"^\| `(\w+)` \|", PAGES[page], re.MULTILINE)


def test_the_reference_lists_the_public_modules():
    rows = re.findall(r"^\| `baton\..*?\|", PAGES["reference"], re.MULTILINE)
    assert set(re.findall(r"`baton\.(\w+)`", "".join(rows))) == set(baton._PUBLIC_MODULES)


def test_the_reference_lists_the_cores_of_the_machine_model():
    table = PAGES["reference"].split("| cores | names |")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w[\w-]*)`", table)) == {name for cores in CORES.values() for name in cores}
