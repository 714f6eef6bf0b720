"""Where a model's side files may lie, and how much of them each tensor takes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import onnx_model

import baton
from baton.frontends.onnx import read
from baton.ops import interpreter

W = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def move_out(tensor, **fields):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))


def lay_out(layout, location="data"):
    """Each path holds "MODEL" or "WEIGHTS", is an "EMPTY" file, or else is a link."""
    model = onnx_model("y = Add(x, w)", {"x": W}, ["y"], {"w": W})
    move_out(model.graph.initializer[0], location=location)
    contents = {"MODEL": model.SerializeToString(), "WEIGHTS": W.tobytes(), "EMPTY": b""}
    for name, content in layout.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents[content]) if content in contents else Path(name).symlink_to(content)
    return next(iter(layout))


SNAPSHOT = {"hub/repo/snapshots/1/m.onnx": "../../blobs/m", "hub/repo/snapshots/1/data": "../../blobs/w"}
SHARED_MODEL = {"hub/repo/blobs/m": "../../blobs/aa/m", "hub/blobs/aa/m": "MODEL"}
SHARED_WEIGHTS = {"hub/repo/blobs/w": "../../blobs/bb/w", "hub/blobs/bb/w": "WEIGHTS"}
MARKER = {"hub/blobs/.huggingface-shared-blobs": "EMPTY"}


@pytest.mark.parametrize(
    "layout",
    [
        {"net/m.onnx": "MODEL", "net/data": "store/w", "net/store/w": "WEIGHTS"},
        {"alias/m.onnx": "MODEL", "alias/data": "WEIGHTS"},
        {"net/m.onnx": "../store/m", "store/m": "MODEL", "net/data": "WEIGHTS"},
        SNAPSHOT | {"hub/repo/blobs/m": "MODEL", "hub/repo/blobs/w": "WEIGHTS"},
        SNAPSHOT | MARKER | SHARED_MODEL | SHARED_WEIGHTS,
        SNAPSHOT | MARKER | SHARED_MODEL | {"hub/repo/blobs/w": "WEIGHTS"},
        SNAPSHOT | MARKER | SHARED_WEIGHTS | {"hub/repo/blobs/m": "MODEL"},
    ],
)
def test_links_within_the_models_own_folders_are_followed(layout):
    Path("real").mkdir()
    Path("alias").symlink_to("real")
    np.testing.assert_array_equal(interpreter.run(baton.load(lay_out(layout)), {"x": W})["y"], 2 * W)


@pytest.mark.parametrize(
    ("layout", "location"),
    [
        ({"net/m.onnx": "MODEL", "net/data": "../w", "w": "WEIGHTS"}, "data"),
        ({"net/m.onnx": "MODEL", "net/data": "../net2/w", "net2/w": "WEIGHTS"}, "data"),
        ({"net/m.onnx": "MODEL", "net/up": "..", "w": "WEIGHTS"}, "up/w"),
        ({"net/m.onnx": "MODEL", "net/up": "../other", "other/o": "EMPTY", "w": "WEIGHTS"}, "up/../w"),
        (SNAPSHOT | MARKER | SHARED_MODEL | {"hub/repo/blobs/w": "../../../w", "w": "WEIGHTS"}, "data"),
        (SNAPSHOT | SHARED_WEIGHTS | {"hub/repo/blobs/m": "MODEL"}, "data"),
    ],
)
def test_a_link_out_of_them_is_refused(layout, location):
    with pytest.raises(baton.BatonError, match=r"tensor 'w' .* leads by a link to .*/w, outside the model's folder"):
        baton.load(lay_out(layout, location))


@pytest.mark.parametrize("stated", [{}, {"length": 0}])
def test_a_length_that_is_not_stated_follows_from_the_shape(stated):
    types = [np.float32, np.bool_, ml_dtypes.int4, np.int64, ml_dtypes.float4_e2m1fn, ml_dtypes.bfloat16, np.uint8]
    shapes = [(), (0, 2), (3,), (2, 4)]
    random = np.random.default_rng(0)
    weights = [np.asarray(random.integers(0, 4, shape)).astype(type_) for type_ in types for shape in shapes]
    model, data = onnx_model("y = Neg(x)", {"x": W}, ["y"]), b""
    for weight in weights:
        tensor = numpy_helper.from_array(weight)
        offset, data = len(data), data + tensor.raw_data
        move_out(tensor, location="data", offset=offset, **stated)
        model.graph.initializer.append(tensor)
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("data").write_bytes(data + b"more")
    for tensor, weight in zip(read("m.onnx").graph.initializer, weights, strict=True):
        assert tensor.raw_data == numpy_helper.from_array(weight).raw_data
    Path("data").write_bytes(data[:-1])
    with pytest.raises(baton.BatonError, match="data is truncated"):
        read("m.onnx")
