import struct

import numpy as np
import pytest
import safetensors.numpy
from support import random_array

from baton import BatonError, relay
from baton.base import dtypes

RANDOM = np.random.default_rng(0)
ARRAYS = {dtype: random_array(RANDOM, (2, 3), dtype) for dtype in dtypes.ALL} | {
    "scalar": np.array(1.5, "float32"),
    "empty": np.zeros((2, 0, 3), "int16"),
    "größe/0:1": np.arange(6.0).reshape(2, 3).T,
}


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        actual = found[name].numpy()
        assert (actual.dtype, actual.shape, actual.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_the_layout():
    names = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 1, 1) + b"w" + struct.pack("<Q", 1)
    tensor = struct.pack("<QQiiiBBHqq2h", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 2, 4, 1, -2)
    assert relay.save_param_dict({"w": np.array([1, -2], ">i2")}) == names + tensor


@pytest.mark.parametrize("name", ["weights.params", "weights.safetensors"])
@pytest.mark.parametrize("arrays", [ARRAYS, {}], ids=["all", "none"])
def test_files_round_trip(tmp_path, name, arrays):
    relay.save_param_dict_to_file(arrays, tmp_path / name)
    assert_same(relay.load_param_dict_from_file(tmp_path / name), arrays)
    assert_same(relay.load_param_dict((tmp_path / name).read_bytes()), arrays)


def test_other_tools_files(tmp_path):
    arrays = {name: array.copy() for name, array in ARRAYS.items() if name != "bfloat16"}
    safetensors.numpy.save_file(arrays, tmp_path / "a", metadata={"format": "pt"})
    np.savez(tmp_path / "b.npz", **arrays)
    for name in ("a", "b.npz"):
        assert_same(relay.load_param_dict_from_file(tmp_path / name), arrays)


def test_tvms_files_are_written_back_byte_for_byte(test_data):
    folder = test_data / "relay/interop"
    assert_same(relay.load_param_dict_from_file(folder / "all_dtypes.params"), dict(np.load(folder / "all_dtypes.npz")))
    for path in folder.glob("*.params"):
        assert relay.save_param_dict(relay.load_param_dict(path.read_bytes())) == path.read_bytes()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    relay.save_param_dict_to_file(ARRAYS, path := tmp_path / "weights.params")
    with pytest.raises(BatonError, match="parameter 'w' holds str"):
        relay.save_param_dict_to_file({"w": "text"}, path)
    assert_same(relay.load_param_dict_from_file(path), ARRAYS)
