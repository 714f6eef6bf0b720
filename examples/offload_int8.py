"""Partition a small network, calibrate it, compile it for the accelerator in int8_backend.py, save it and load it."""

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
y = relay.nn.relu(relay.nn.conv2d(y, weight(8, 3, 3, 3), padding=1))
y = relay.nn.relu(relay.nn.conv2d(y, weight(16, 8, 3, 3), strides=2, padding=1))
y = relay.nn.dense(relay.nn.batch_flatten(y), weight(10, 16 * 8 * 8))
module = baton.IRModule.from_expr(y)  # Or baton.load("model.onnx").

baton.register_backend(Int8Accelerator())  # A package does this with an entry point in the group "baton.backends".
parts = baton.partition(module, ["int8sim"])
calibration = baton.calibrate(parts, (sample() for _ in range(32)))
for name, boundary in calibration.subgraphs.items():
    print(f"{name} takes values from {boundary.inputs[0].min:.2f} to {boundary.inputs[0].max:.2f}")
model = baton.compile(parts, calibration=calibration)

inputs = sample()
[exact], [quantized] = baton.compile(module).run(inputs).values(), model.run(inputs).values()
print(f"error against float32: {np.linalg.norm(quantized - exact) / np.linalg.norm(exact):.2%}")

with tempfile.TemporaryDirectory() as folder:
    model.save(path := Path(folder, "model.baton"))
    [again] = baton.load_compiled(path).run(inputs).values()
print(f"the same after saving and loading: {np.array_equal(again, quantized)}")
