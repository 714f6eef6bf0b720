import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton as package

RANDOM = np.random.default_rng(0)
INPUTS = {"x": random_array(RANDOM, (4, 16))}
HOSTILE = '</script><img src=x onerror="alert(1)">&amp;'
SPLIT = "net.onnx --backend onnxruntime --withhold nn.softmax"


@pytest.fixture
def baton(tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    weights = {"u": random_array(RANDOM, (16, 48)), "v": random_array(RANDOM, (48, 16))}
    model = onnx_model("h = MatMul(x, u)  s = Softmax(h)  m = MatMul(s, v)  y = Add(m, x)", INPUTS, ["y"], weights)
    model.graph.node[1].name = HOSTILE
    onnx.save(model, "net.onnx")
    Path("data").mkdir()
    np.savez("data/0.npz", **INPUTS)
    return command_line


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_table_gives_shares_bytes_and_reasons(baton):
    status, output, _ = baton(f"partition {SPLIT}")
    product, softmax, residual = 2 * 4 * 16 * 48, 5 * 4 * 48, 4 * 16
    assert status == 0
    assert re.search(
        rf"onnxruntime_0 +onnxruntime +1 +{product / (2 * product + softmax + residual):.1%} +256 B +768 B", output
    )
    assert re.search(r"onnxruntime_1 +onnxruntime +2 .* 1.02 kB +256 B", output)
    assert re.search(rf"nn.softmax +nn.softmax is withheld +{re.escape(HOSTILE)}", output)


@pytest.mark.parametrize("name", ["parts.baton", "parts.json", "parts.relay"])
def test_the_partitioned_model_is_written_and_runs(baton, name):
    assert baton(f"partition {SPLIT} --output {name}")[0] == 0
    assert baton(f"run {name} --inputs data/0.npz --output out.npz")[0] == 0
    assert_close(np.load("out.npz")["y"], run_onnxruntime(onnx.load("net.onnx"), INPUTS)["y"])


def test_a_saved_calibration_reaches_the_back_end(baton, monkeypatch):
    from baton.transforms.offload.backends.onnxruntime import OnnxRuntime

    seen, compile_ = {}, OnnxRuntime.compile

    def spy(self, subgraph):
        seen[subgraph.name] = subgraph.calibration.inputs[0].max
        return compile_(self, subgraph)

    monkeypatch.setattr(OnnxRuntime, "compile", spy)
    baton(f"partition {SPLIT} --output parts.json")
    baton("calibrate parts.json --data data --output ranges.json")
    for line in ("compile parts.json", f"partition {SPLIT}"):
        assert baton(f"{line} --calibration ranges.json --output parts.baton")[0] == 0
        assert seen.pop("onnxruntime_0") == INPUTS["x"].max()
    assert package.load_compiled("parts.baton").input_names == ("x",)


@pytest.mark.parametrize(
    ("line", "colours", "histograms"),
    [(f"partition {SPLIT}", 2, 0), (f"calibrate {SPLIT} --data data", 2, 5), ("calibrate net.onnx --data data", 1, 5)],
)
def test_the_report_is_self_contained_and_names_stay_text(baton, line, colours, histograms):
    assert baton(f"{line} --report out.html")[0] == 0
    page = Page("out.html")
    assert HOSTILE in page.texts and not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert all(attrs["href"].startswith("#") for _, attrs in page.tags if "href" in attrs)
    dots = [attrs["style"] for tag, attrs in page.tags if tag == "circle"]
    assert (len(dots), len(set(dots))) == (5, colours)
    assert [tag for tag, _ in page.tags].count("figure") == histograms


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--backend npu", "no back end named 'npu'"),
        ("--backend onnxruntime --withhold nn.sofmax", "nn.sofmax"),
        ("--backend onnxruntime --report net.onnx", "would destroy net.onnx"),
        ("--backend onnxruntime --calibration net.onnx", "net.onnx"),
    ],
)
def test_failures_name_their_cause(baton, options, cause):
    status, _, errors = baton(f"partition net.onnx {options}")
    assert status == 1 and cause in errors
