"""Quantizing for back ends: in their arithmetic, and inside their subgraphs."""

import math

import numpy as np
import pytest
from transforms.quantization.networks import calls, convolutional, error, images, interpreted_error, weight_types

import baton
from baton import ir
from baton.ops import interpreter
from baton.relay.dataflow_pattern import is_constant, is_op, wildcard


class Shifter(baton.Backend):
    name = "shifter"
    operators = ("nn.conv2d", "add", "right_shift", "clip", "cast")
    arithmetic = baton.Arithmetic(shifts=True, per_channel=False, tolerance=math.inf)

    def objection(self, call):
        is_float = call.args[0].checked_type.dtype == "float32"
        return super().objection(call) or ("it has no floats" if is_float else None)


def test_a_back_end_with_shifts_gets_plain_integer_operators():
    module = baton.load(convolutional())
    quantized = baton.quantize(module, images(16), backend=Shifter())
    main = quantized["main"]
    assert weight_types(main) == ["float32", "int8", "int8"] and "qnn." not in str(quantized)
    for shift in (shifts := calls(main, "right_shift")):
        (sums, bias), count = shift.args[0].args, shift.args[1]
        assert [arg.checked_type.dtype for arg in sums.args] == ["int8"] * 2 and sums.op.name == "nn.conv2d"
        assert bias.value.dtype == count.value.dtype == np.int32 and count.value.ndim == 0
    scales = [call.args[1].value for call in calls(main, "multiply") if isinstance(call.args[1], ir.Constant)]
    assert len(shifts) == 2 and scales and all(np.log2(scale) % 1 == 0 for scale in scales)
    assert interpreted_error(quantized, module, next(images(1, seed=2, batch=20))) < 0.05
    assert not calls(baton.partition(quantized, [Shifter()])["main"], "nn.conv2d")


def test_a_back_end_with_shifts_may_take_its_layers_by_pattern():
    backend, sums = Shifter(), is_op("add")(is_op("nn.conv2d")(wildcard(), is_constant()), is_constant())
    backend.operators, backend.patterns = (), lambda: [("shifter.layer", is_op("right_shift")(sums, is_constant()))]
    assert weight_types(baton.quantize(convolutional(), images(2), backend=backend)["main"]) == [
        "float32",
        "int8",
        "int8",
    ]


def test_of_a_partitioned_module_only_the_subgraphs_are_quantized():
    module = baton.load(convolutional())
    parts = baton.partition(module, ["onnxruntime"], withhold=["head"])
    quantized = baton.quantize(parts, images(16))
    assert (weight_types(quantized["onnxruntime_0"]), weight_types(quantized["main"])) == (["int8"] * 2, ["float32"])
    [inputs] = images(1, seed=2, batch=20)
    assert 0 < error(baton.compile(quantized).run(inputs)["logits"], interpreter.run(module, inputs)["logits"]) < 0.02


def test_a_back_end_that_takes_no_int8_is_warned_of():
    class Floats(baton.Backend):
        name, operators = "floats", ("nn.conv2d",)

    parts = baton.partition(baton.load(convolutional()), [Floats()], withhold=["stem"])
    with pytest.warns(UserWarning, match=r"floats may not be able to run floats_0 any more \(qnn.quantize is not"):
        quantized = baton.quantize(parts, images(4), every_layer=True, keep_float="stem")
    assert weight_types(quantized["main"]) == ["float32", "int8"]
