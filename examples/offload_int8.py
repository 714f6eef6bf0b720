"""Quantize a small network for the accelerator in int8_backend.py, partition it, compile it, save it and load it."""

import tempfile
from pathlib import Path

import numpy as np
from int8_backend import Int8Accelerator

import baton
from baton import relay

rng = np.random.default_rng(0)


def weight(*shape):
    return relay.const(rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])), "float32")


def sample():
    return {"image": rng.standard_normal((1, 3, 16, 16), np.float32)}


y = relay.var("image", shape=(1, 3, 16, 16))
y = relay.nn.max_pool2d(relay.nn.relu(relay.nn.conv2d(y, weight(8, 3, 3, 3), padding=1)), 2, strides=2)
y = relay.nn.relu(y + relay.nn.conv2d(y, weight(8, 8, 3, 3), padding=1))
y = relay.nn.softmax(relay.nn.dense(relay.nn.batch_flatten(y), weight(10, 8 * 8 * 8)))
module = baton.IRModule.from_expr(y)  # Or baton.load("model.onnx").

baton.register_backend(Int8Accelerator())  # A package does this with an entry point in the group "baton.backends".
small = baton.quantize(module, (sample() for _ in range(32)), backend="int8sim")
parts = baton.partition(small, ["int8sim"])
for name, function in parts.functions.items():
    print(
        f"{name.name_hint} takes {function.params[0].checked_type.dtype} and gives {function.body.checked_type.dtype}"
    )
model = baton.compile(parts)

inputs = sample()
[exact], [quantized] = baton.compile(module).run(inputs).values(), model.run(inputs).values()
print(f"error against float32: {np.linalg.norm(quantized - exact) / np.linalg.norm(exact):.2%}")

with tempfile.TemporaryDirectory() as folder:
    model.save(path := Path(folder, "model.baton"))
    [again] = baton.load_compiled(path).run(inputs).values()
print(f"the same after saving and loading: {np.array_equal(again, quantized)}")
