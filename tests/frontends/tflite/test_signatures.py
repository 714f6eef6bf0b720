"""A file with several functions."""

import numpy as np
import pytest
from frontends.tflite.building import Op, T, build, edited, schema, with_subgraphs

import baton
from baton.base import errors

X = np.float32([3, -2])


@pytest.fixture
def saved(tmp_path):
    def with_signatures(**operators):
        def sign(model):
            model.signatureDefs = [schema.SignatureDefT([], [], key, number) for number, key in enumerate(operators)]

        graphs = [build(Op(name, [T((2,), name=f"{key}_x:0")], [T(name="y")])) for key, name in operators.items()]
        (path := tmp_path / "model.tflite").write_bytes(edited(with_subgraphs(*graphs), sign))
        return path

    return with_signatures


def test_the_default_runs_unless_another_is_named(saved):
    path = saved(train="FlexSave", square="SQUARE", serving_default="NEG")
    np.testing.assert_equal(baton.compile(path).run({"serving_default_x:0": X}), {"y": -X})
    np.testing.assert_equal(baton.compile(path, signature="square").run({"square_x:0": X}), {"y": X * X})
    with pytest.raises(errors.UnsupportedError, match="FlexSave"):
        baton.load(path, signature="train")


def test_without_a_default_the_others_are_named(saved):
    with pytest.warns(UserWarning, match="'encode', 'decode'; none is named"):
        model = baton.compile(saved(encode="ABS", decode="NEG"))
    np.testing.assert_equal(model.run({"encode_x:0": X}), {"y": abs(X)})


def test_a_signature_that_is_not_there_is_refused(saved):
    path = saved(serving_default="NEG", other="ABS")
    with pytest.raises(errors.InputError, match="no signature 'infer'; it has 'serving_default', 'other'"):
        baton.load(path, signature="infer")
    with pytest.raises(errors.InputError, match="only a TFLite file has signatures"):
        baton.compile(baton.load(path), signature="other")
